#include "rag/chunker.h"

#include <algorithm>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr int kMinWindow = 32;
constexpr int kMaxChunkTokens =
    256;  // in a wider window too: one vector says less about each part of a longer text
constexpr size_t kMaxBytesPerToken =
    16;  // white space and unknown words cost few tokens, however long

int count_tokens(const Tokenizer& tokenizer, std::string_view text, bool whole_input = false) {
  return static_cast<int>(tokenizer.encode(text, {.add_bos = whole_input}).size());
}

// The bytes of a start of `text` that has at most `most` tokens: whole characters, and at least
// one.
size_t fitting_bytes(const Tokenizer& tokenizer, std::string_view text, int most,
                     bool whole_input = false) {
  const auto whole = [&](size_t size) {
    while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
    return size;
  };
  size_t size = whole(std::min(text.size(), std::max(most, 1) * kMaxBytesPerToken));
  const size_t least = text.empty() ? 0 : first_char(text).size;
  for (int count = 0; size > least && (count = count_tokens(tokenizer, text.substr(0, size),
                                                            whole_input)) > most;) {
    size = whole(size * std::max(most, 0) / count);
  }
  return std::max(size, least);
}

// Where to cut a line that is too long, at or before `limit`.
std::pair<size_t, Break> find_cut(std::string_view text, size_t limit) {
  const std::string_view start = text.substr(0, limit);
  size_t sentence = 0;
  for (const std::string_view end : {". ", "! ", "? ", "\u3002"}) {
    if (const size_t at = start.rfind(end); at != std::string_view::npos)
      sentence = std::max(sentence, at + end.size());
  }
  if (sentence > 0) return {sentence, Break::kSentence};
  const size_t space = start.find_last_of(" \t");
  return {space != std::string_view::npos && space > limit / 2 ? space + 1 : limit, Break::kWord};
}

class Chunker {
 public:
  Chunker(const Document& document, std::string_view name, const Encoder& encoder)
      : document_(document),
        name_(name),
        encoder_(encoder),
        size_(std::min(encoder.window, kMaxChunkTokens)) {
    for (const Line& line : document.lines) add_pieces(line);
  }

  std::vector<Chunk> chunks() const {
    std::vector<Chunk> chunks;
    for (size_t begin = 0, end = 0; begin < pieces_.size(); begin = end) {
      const std::string title = title_at(begin);
      const std::string head = encoder_.document_prefix + shortened(title) + "\n";
      end = find_end(begin, size_ - count_tokens(encoder_.tokenizer, head, true));
      // Counts do not quite add up under every tokenizer.
      while (end > begin + 1 &&
             count_tokens(encoder_.tokenizer, head + join(begin, end), true) > encoder_.window)
        --end;
      const std::string text = join(begin, end);
      if (trimmed(text).empty()) continue;
      const int first = pieces_[begin].line->first;
      chunks.push_back({title, text, first, std::max(first, pieces_[end - 1].line->last),
                        encoder_.fitted(head + text)});
    }
    return chunks;
  }

 private:
  struct Piece {  // a line, or part of a long one
    const Line* line;
    std::string_view text;
    Break before;
    int tokens;
  };

  void add_pieces(const Line& line) {
    Break before = line.before;
    for (std::string_view rest = line.text; !rest.empty();) {
      const size_t fitting = fitting_bytes(encoder_.tokenizer, rest, size_ / 3);
      const auto [size, after] =
          fitting == rest.size() ? std::pair(fitting, Break::kLine) : find_cut(rest, fitting);
      const int tokens = count_tokens(encoder_.tokenizer, rest.substr(0, size));
      pieces_.push_back({&line, rest.substr(0, size), before,
                         std::max(tokens, static_cast<int>(size / kMaxBytesPerToken))});
      rest.remove_prefix(size);
      before = after;
    }
  }

  // Of headings that follow one another, the last says most.
  std::string title_at(size_t index) const {
    constexpr size_t kMaxHeadings = 8;
    const size_t end = std::min(pieces_.size(), index + kMaxHeadings);
    while (index + 1 < end && pieces_[index].line->is_heading &&
           pieces_[index + 1].line->is_heading)
      ++index;
    const std::string& title = document_.titles[pieces_[index].line->title];
    return title.empty() ? std::string(name_) : title;
  }

  // To a quarter of a chunk, by dropping outer headings first.
  std::string shortened(std::string_view title) const {
    const auto fitting = [&] { return fitting_bytes(encoder_.tokenizer, title, size_ / 4); };
    while (fitting() < title.size() && title.find(" > ") != std::string_view::npos)
      title.remove_prefix(title.find(" > ") + 3);
    return std::string(title.substr(0, fitting()));
  }

  size_t find_end(size_t begin, int room) const {
    int tokens = pieces_[begin].tokens;
    size_t best = begin;
    bool has_body = !pieces_[begin].line->is_heading;
    for (size_t end = begin + 1; end < pieces_.size(); ++end) {
      const Piece& next = pieces_[end];
      const bool may_end = tokens >= room / 3 && !pieces_[end - 1].line->is_heading;
      if ((next.before == Break::kHeading && has_body) ||
          (next.before == Break::kDefinition && may_end))
        return end;
      if (may_end && (best == begin || next.before >= pieces_[best].before)) best = end;
      tokens += std::max(next.tokens, 1);
      if (tokens > room) return best > begin ? best : end;
      has_body = has_body || !next.line->is_heading;
    }
    return pieces_.size();
  }

  std::string join(size_t begin, size_t end) const {
    std::string text(pieces_[begin].text);
    for (size_t i = begin + 1; i < end; ++i) {
      if (pieces_[i].line != pieces_[i - 1].line)
        text += pieces_[i].before >= Break::kParagraph ? "\n\n" : "\n";
      text += pieces_[i].text;
    }
    return text;
  }

  const Document& document_;
  const std::string_view name_;
  const Encoder& encoder_;
  const int size_;  // of a chunk in tokens, with its title
  std::vector<Piece> pieces_;
};

}  // namespace

std::string Encoder::fitted(std::string_view text) const {
  const bool modest = text.size() <= 4 * kMaxBytesPerToken * window;
  if (modest && count_tokens(tokenizer, text, true) <= window) return std::string(text);
  return std::string(text.substr(0, fitting_bytes(tokenizer, text, window, true)));
}

std::vector<Chunk> make_chunks(const Document& document, std::string_view name,
                               const Encoder& encoder) {
  if (encoder.window < kMinWindow) {
    fail(ErrorCode::kUsage, "the encoder's window is {} tokens; indexing needs {}", encoder.window,
         kMinWindow);
  }
  return Chunker(document, name, encoder).chunks();
}

}  // namespace onebit::rag

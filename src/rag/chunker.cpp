#include "rag/chunker.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace onebit::rag {
namespace {

// The most tokens in a chunk, even if the encoder's maximum sequence length is greater, since one
// vector for a long text says little about each part of it.
constexpr int kMaxChunkTokens = 256;
constexpr size_t kMaxChunks = 200'000;  // per file

// The tokens that a chunk may have, with its title.
int chunk_tokens(const Encoder& encoder) { return std::min(encoder.window, kMaxChunkTokens); }

// Shortens a title, a path of headings such as "Install > From source", to a quarter of a chunk's
// tokens. The outer headings are dropped first.
std::string_view shortened_title(const Encoder& encoder, std::string_view title) {
  constexpr std::string_view kSeparator = " > ";
  for (;;) {
    const size_t fitting = fitting_bytes(encoder.tokenizer, title, chunk_tokens(encoder) / 4);
    const size_t separator = title.find(kSeparator);
    if (fitting == title.size() || separator == std::string_view::npos)
      return title.substr(0, fitting);
    title.remove_prefix(separator + kSeparator.size());
  }
}

// Where to cut a line that is too long, at or before byte `limit`, and the kind of break there.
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
      : document_(document), name_(name), encoder_(encoder), size_(chunk_tokens(encoder)) {
    for (const Line& line : document.lines) add_pieces(line);
  }

  std::vector<Chunk> chunks() const {
    std::vector<Chunk> chunks;
    for (size_t begin = 0, end = 0; begin < pieces_.size(); begin = end) {
      const std::string title = title_at(begin);
      const std::string head = encoder_input(encoder_, title, "");
      end = find_end(begin, size_ - count_tokens(encoder_.tokenizer, head, true));
      // With some tokenizers the joined text has more tokens than the sum of its pieces, so drop
      // pieces until it fits.
      while (end > begin + 1 &&
             count_tokens(encoder_.tokenizer, head + join(begin, end), true) > encoder_.window)
        --end;
      const std::string text = join(begin, end);
      if (trimmed(text).empty()) continue;
      const int first = pieces_[begin].line->first;
      if (chunks.size() == kMaxChunks)
        fail(ErrorCode::kUnsupported, "it makes more than {} chunks", kMaxChunks);
      chunks.push_back({title, text, first, std::max(first, pieces_[end - 1].line->last)});
    }
    return chunks;
  }

 private:
  // A line, or a part of a long one. It has at most a third of a chunk's tokens.
  struct Piece {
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

  // The title of a chunk that begins at pieces_[index]. If the chunk begins with several headings,
  // it gets the last one's title, which includes the headings that enclose it.
  std::string title_at(size_t index) const {
    constexpr size_t kMaxHeadings = 8;
    const size_t end = std::min(pieces_.size(), index + kMaxHeadings);
    while (index + 1 < end && pieces_[index].line->is_heading &&
           pieces_[index + 1].line->is_heading)
      ++index;
    const std::string& title = document_.titles[pieces_[index].line->title];
    return title.empty() ? std::string(name_) : title;
  }

  // Returns the index in pieces_ just past the chunk that begins at pieces_[begin] and may have
  // `room` tokens of text.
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
      // `best` is the strongest break so far, and the latest of equally strong ones.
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
  // The token budget of a chunk, title and special tokens included. Pieces are counted separately,
  // so the joined text may exceed it; that is checked against encoder_.window.
  const int size_;
  std::vector<Piece> pieces_;
};

}  // namespace

std::string encoder_input(const Encoder& encoder, std::string_view title, std::string_view text) {
  return fmt::format("{}{}\n{}", encoder.document_prefix, shortened_title(encoder, title), text);
}

std::vector<Chunk> make_chunks(const Document& document, std::string_view name,
                               const Encoder& encoder) {
  return Chunker(document, name, encoder).chunks();
}

}  // namespace onebit::rag

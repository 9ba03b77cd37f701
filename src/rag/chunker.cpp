#include "rag/chunker.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/fail.h"

namespace onebit::rag {
namespace {

// The most tokens in a chunk, even if the encoder's maximum sequence length is greater, since one
// vector for a long text says little about each part of it.
constexpr int kMaxChunkTokens = 256;
// For one file.
constexpr size_t kMaxChunks = 200'000;
constexpr size_t kMaxPieces = 4'000'000;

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

// The cells of a table's row. "\|" is a bar within a cell, and a bar at the start is a border.
std::vector<std::string_view> cells_of(std::string_view row) {
  row = trimmed(row);
  if (row.starts_with('|')) row.remove_prefix(1);
  std::vector<std::string_view> cells;
  for (size_t at = 0, begin = 0; at <= row.size(); ++at) {
    if (at < row.size() && (row[at] != '|' || (at > 0 && row[at - 1] == '\\'))) continue;
    cells.push_back(trimmed(row.substr(begin, at - begin)));
    begin = at + 1;
  }
  return cells;
}

class Chunker {
 public:
  Chunker(const Document& document, std::string_view name, const Encoder& encoder)
      : document_(document), name_(name), encoder_(encoder), size_(chunk_tokens(encoder)) {
    for (const Line& line : document.lines)
      line.header < 0 ? add_pieces({&line, line.text, line.before}) : add_row(line);
  }

  std::vector<Chunk> chunks() const {
    std::vector<Chunk> chunks;
    for (size_t begin = 0, end = 0; begin < pieces_.size(); begin = end) {
      const std::string title = title_at(begin);
      const std::string head = encoder_input(encoder_, title, "");
      const std::string lead = lead_of(pieces_[begin]);
      end = find_end(begin, size_ - count_tokens(encoder_.tokenizer, head + lead, true));
      // With some tokenizers the joined text has more tokens than the sum of its pieces, so drop
      // pieces until it fits.
      while (end > begin + 1 && count_tokens(encoder_.tokenizer, head + lead + join(begin, end),
                                             true) > encoder_.window)
        --end;
      const std::string text = lead + join(begin, end);
      if (trimmed(text).empty()) continue;
      Place place = document_.sections[pieces_[begin].line->section];
      place.first = pieces_[begin].line->first;
      place.last = std::max(place.first, pieces_[end - 1].line->last);
      if (chunks.size() == kMaxChunks)
        fail(ErrorCode::kUnsupported, "it makes more than {} chunks", kMaxChunks);
      chunks.push_back({title, text, std::move(place)});
    }
    return chunks;
  }

 private:
  // A row that fits a chunk, or a line or a part of one with at most a third of a chunk's tokens.
  struct Piece {
    const Line* line;
    std::string_view text;
    Break before;
    int tokens = 0;
    // What a chunk repeats if it begins here: a table's header; or in a labelled row its first
    // cell, and the label of the cell that this piece continues.
    std::string_view header;
    std::string_view key;
    std::string_view label;
  };

  static std::string lead_of(const Piece& piece) {
    if (!piece.header.empty()) return fmt::format("{}\n", piece.header);
    return fmt::format("{}{}{}{}", piece.key, piece.key.empty() ? "" : " | ", piece.label,
                       piece.label.empty() ? "" : ": ");
  }

  std::string_view shortened(std::string_view text, int tokens) const {
    return text.substr(0, fitting_bytes(encoder_.tokenizer, text, tokens));
  }

  // The tokens of a text, or more than a chunk has if its size shows that.
  int tokens_of(std::string_view text) const {
    const auto least = static_cast<int>(text.size() / kMaxBytesPerToken);
    return least > size_ ? least : std::max(count_tokens(encoder_.tokenizer, text), least);
  }

  void push(Piece piece, int tokens) {
    if (pieces_.size() == kMaxPieces)
      fail(ErrorCode::kUnsupported, "it has more than {} lines and cells", kMaxPieces);
    piece.tokens = tokens;
    pieces_.push_back(piece);
  }

  // Adds a text in parts that are short enough. Those after the first get `label`.
  void add_pieces(Piece piece, std::string_view label = {}) {
    for (std::string_view rest = piece.text; !rest.empty();) {
      const size_t fitting = fitting_bytes(encoder_.tokenizer, rest, size_ / 3);
      const auto [size, after] =
          fitting == rest.size() ? std::pair(fitting, Break::kLine) : find_cut(rest, fitting);
      piece.text = rest.substr(0, size);
      push(piece, tokens_of(piece.text));
      rest.remove_prefix(size);
      piece.before = after;
      piece.label = label;
    }
  }

  void add_row(const Line& line) {
    constexpr int kSpecialTokens = 4;
    const int room = size_ - size_ / 4 - kSpecialTokens;  // beside the longest title
    const Line& header = document_.lines[line.header];
    const int tokens = tokens_of(line.text);
    Piece piece{&line, line.text, line.before};
    if (&line == &header) {
      header_tokens_ = tokens;
      labels_.clear();
      for (const std::string_view cell : cells_of(line.text))
        labels_.push_back(shortened(cell, size_ / 8));
      return tokens <= room ? push(piece, tokens) : add_pieces(piece);
    }
    if (header_tokens_ + tokens > room) return add_labelled_row(line);
    piece.header = header.text;
    push(piece, tokens);
  }

  // Writes a row as "Name: Ada | Desk: 4", so that it can be cut anywhere.
  void add_labelled_row(const Line& line) {
    Piece piece{&line, {}, std::max(line.before, Break::kParagraph)};
    const std::vector<std::string_view> cells = cells_of(line.text);
    const auto last = std::ranges::find_if(cells.rbegin(), cells.rend(), &std::string_view::size);
    for (size_t i = 0; i < cells.size(); ++i) {
      if (cells[i].empty()) continue;
      const std::string_view label = i < labels_.size() ? labels_[i] : "";
      std::string& text =
          labelled_.emplace_back(fmt::format("{}{}{}", label, label.empty() ? "" : ": ", cells[i]));
      const size_t size = text.size();
      if (&cells[i] != &*last) text += " | ";
      piece.text = text;
      add_pieces(piece, label);
      if (piece.key.empty()) piece.key = shortened(piece.text.substr(0, size), size_ / 8);
      piece.before = Break::kLine;
    }
  }

  // The title of a chunk that begins at pieces_[index]. If the chunk begins with several headings,
  // it gets the last one's title, which includes the headings that enclose it.
  std::string title_at(size_t index) const {
    constexpr size_t kMaxHeadings = 8;
    const size_t end = std::min(pieces_.size(), index + kMaxHeadings);
    while (index + 1 < end && pieces_[index].line->depth > 0 &&
           pieces_[index + 1].line->depth > 0 &&
           pieces_[index].line->section == pieces_[index + 1].line->section)
      ++index;
    const std::string& title = document_.titles[pieces_[index].line->title];
    if (title.empty()) return std::string(name_);
    return document_.titled_by_name ? fmt::format("{} > {}", name_, title) : title;
  }

  // Returns the index in pieces_ just past the chunk that begins at pieces_[begin] and may have
  // `room` tokens of text.
  size_t find_end(size_t begin, int room) const {
    int tokens = pieces_[begin].tokens;
    size_t best = begin;
    bool has_body = pieces_[begin].line->depth == 0;
    std::string_view header = pieces_[begin].header;  // the one that this chunk has
    for (size_t end = begin + 1; end < pieces_.size(); ++end) {
      const Piece& next = pieces_[end];
      const Piece& previous = pieces_[end - 1];
      const bool after_header = previous.line->header >= 0 &&
                                &document_.lines[previous.line->header] == previous.line &&
                                previous.text.size() == previous.line->text.size();
      if (after_header) header = previous.text;
      if (next.line->section != previous.line->section ||
          (!next.header.empty() && next.header != header))
        return end;
      const bool may_end = tokens >= room / 3 && previous.line->depth == 0 && !after_header;
      if ((next.before == Break::kHeading && has_body) ||
          (next.before == Break::kDefinition && may_end))
        return end;
      // `best` is the strongest break so far, and the latest of equally strong ones.
      if (may_end && (best == begin || next.before >= pieces_[best].before)) best = end;
      tokens += std::max(next.tokens, 1);
      if (tokens > room) return best > begin ? best : end;
      has_body = has_body || next.line->depth == 0;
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
  std::deque<std::string> labelled_;  // the cells of labelled rows, which pieces point into
  // Of the latest table: its header's tokens, and the names of its columns.
  int header_tokens_ = 0;
  std::vector<std::string_view> labels_;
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

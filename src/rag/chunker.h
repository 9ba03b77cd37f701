#pragma once

// Cuts a Document into chunks, the passages that are embedded and searched.

#include <string>
#include <string_view>
#include <vector>

#include "rag/document.h"
#include "rag/encoder.h"

namespace onebit::rag {

// The smallest Encoder::window (maximum sequence length, in tokens) that leaves room for a title
// and some text.
constexpr int kMinWindow = 32;

struct Chunk {
  std::string title;  // the headings above it, or else the file's name
  std::string text;
  Place place;

  bool operator==(const Chunk&) const = default;
};

// Splits a document into chunks that do not overlap; only a long line is ever divided. A chunk ends
// before a heading, before a definition (such as a function) once it is a third full, and otherwise
// at the strongest Break that leaves it at least a third full. A chunk that begins inside a table
// begins with its header row, and a row that does not fit beside that has each cell labelled with
// its column instead. `name`, the file's name, is the title of chunks under no heading. Throws
// kUnsupported for too many chunks.
std::vector<Chunk> make_chunks(const Document& document, std::string_view name,
                               const Encoder& encoder);

// The text that is embedded for a chunk: the encoder's document prefix, the title (shortened to a
// quarter of a chunk's tokens), a newline and the chunk's text.
std::string encoder_input(const Encoder& encoder, std::string_view title, std::string_view text);

}  // namespace onebit::rag

#pragma once

#include <functional>
#include <span>

#include "rag/document.h"
#include "tokenizer/tokenizer.h"

namespace onebit::rag {

using Vector = std::vector<float>;

// An embedding model, wherever it runs.
struct Encoder {
  std::string name;  // a MODEL argument that finds it again
  Tokenizer tokenizer;
  int window = 0;
  std::string query_prefix;
  std::string document_prefix;
  std::function<std::vector<Vector>(std::span<const std::string>)>
      embed;  // texts that fit, to vectors of unit length

  // The longest start of `text` that fits the window.
  std::string fitted(std::string_view text) const;
};

struct Chunk {
  std::string title;  // the headings above it, or else the file's name
  std::string text;
  int first = 0;  // lines, or pages
  int last = 0;
  std::string
      input;  // what the encoder reads: the prefix, the title and the text. It fits the window
};

// Every line goes to one chunk. A chunk ends at a heading, at a definition once it is a third full,
// and otherwise at the best break that leaves it a third full.
std::vector<Chunk> make_chunks(const Document& document, std::string_view name,
                               const Encoder& encoder);

}  // namespace onebit::rag

#pragma once

#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace onebit {

// BERT's tokenizer: it cleans the text, cuts it at white space and around punctuation and Chinese
// characters, and spells each word with the longest pieces, from the left. A piece that begins a
// word begins with a space in `vocabulary`.
class WordPiece {
 public:
  // `vocabulary` must outlive it.
  WordPiece(const Metadata& metadata, const Vocabulary& vocabulary, Token unknown);

  void encode(std::string_view text, std::vector<Token>& tokens) const;

 private:
  struct Word {
    std::string bytes = " ";
    size_t characters = 0;
  };

  void add(int32_t code, Word& word, std::vector<Token>& tokens) const;
  void flush(Word& word, std::vector<Token>& tokens) const;

  const Vocabulary& vocabulary_;
  Token unknown_;
  bool lowercase_;
  bool strip_accents_;
};

}  // namespace onebit

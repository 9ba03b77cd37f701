#pragma once

// BERT's WordPiece model: it splits a text at spaces and around punctuation, then tokenizes each
// word by greedy longest match from the left.

#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace onebit {

// The vocabulary follows GGUF's convention: a piece that begins a word has a leading space, and
// continuation pieces have no "##".
class WordPiece {
 public:
  // `vocabulary` must outlive this object.
  WordPiece(const Vocabulary& vocabulary, Token unknown)
      : vocabulary_(vocabulary), unknown_(unknown) {}

  // Appends the tokens of a normalized text.
  void encode(std::string_view text, std::vector<Token>& tokens) const;

 private:
  void encode_word(std::string_view word, std::vector<Token>& tokens) const;

  const Vocabulary& vocabulary_;
  Token unknown_;
};

}  // namespace onebit

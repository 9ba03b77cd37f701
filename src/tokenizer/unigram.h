#pragma once

// SentencePiece's Unigram model: the Viterbi algorithm finds the segmentation of a word whose token
// scores have the greatest sum.

#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace onebit {

class Unigram {
 public:
  // `vocabulary` must outlive this object.
  Unigram(const Metadata& metadata, const Vocabulary& vocabulary, Token unknown);

  // Appends the word's tokens. A run of characters that no token covers gives one unknown token.
  void encode(std::string_view word, std::vector<Token>& tokens) const;

 private:
  // The best segmentation of the bytes up to one position: its total score and its last token.
  struct Path {
    double score = 0;
    uint32_t token_begin = 0;
    Token token = kNoToken;
  };

  std::vector<Path> best_paths(std::string_view text) const;

  const Vocabulary& vocabulary_;
  Token unknown_;
  std::vector<float> scores_;
  double unknown_score_ = 0;
};

}  // namespace onebit

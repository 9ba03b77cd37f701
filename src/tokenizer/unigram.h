#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace onebit {

// SentencePiece's Unigram model: of all the ways to spell a word, the one whose scores have the
// greatest sum.
class Unigram {
 public:
  // `vocabulary` must outlive it.
  Unigram(const Metadata& metadata, const Vocabulary& vocabulary, Token unknown);

  void encode(std::string_view word, std::vector<Token>& tokens) const;

 private:
  const Vocabulary& vocabulary_;
  Token unknown_;
  std::vector<float> scores_;
  double unknown_score_ = 0;
};

// SentencePiece's compiled normalisation rules: a double-array trie from byte strings to their
// replacements.
class CharacterMap {
 public:
  explicit CharacterMap(const MetaValue::Integers& bytes);

  // As the `tokenizers` library applies them: to each short grapheme if a rule begins it, and else
  // to each character.
  std::string apply(std::string_view text) const;

 private:
  const char* find(
      std::string_view text) const;  // the replacement of its shortest prefix that has one, or null
  void apply_to_grapheme(std::string_view grapheme, std::string& out) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // each ends with a zero
};

}  // namespace onebit

#pragma once

#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace onebit {

// Byte-pair encoding: joins the best pair of neighbours, the leftmost of equals, until none can be
// joined. A pair is ranked by the list of merges or, in a SentencePiece vocabulary without one, by
// the score of the joined token.
class Merger {
 public:
  struct Symbol {
    Token token;     // kNoToken for a character that the vocabulary lacks
    uint32_t begin;  // in the word
    uint32_t previous;
    uint32_t next;
    uint32_t rank;  // of joining it with the next
    Token joined;
  };

  // What one text's words share.
  struct Work {
    std::vector<Token> tokens;  // the result so far
    size_t dropped = 0;         // bytes for which the vocabulary has no token
    std::vector<Symbol> symbols;
    std::vector<uint64_t> heap;  // rank, then symbol
  };

  // `vocabulary` must outlive it.
  Merger(const Metadata& metadata, const Vocabulary& vocabulary);

  // Appends the word's tokens to work.tokens, in time n log n.
  void encode(std::string_view word, Work& work) const;

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Merge {
    Token left = kNoToken;
    Token right = kNoToken;
    uint32_t rank = kNone;
    Token joined = kNoToken;
  };

  void read_merges(const MetaValue::Strings& merges);
  void read_scores(const Metadata& metadata);
  size_t slot_of(Token left, Token right) const;
  void start(std::string_view word, Work& work) const;
  void rank_pair(std::string_view word, uint32_t index, Work& work) const;
  void emit_unknown(std::string_view character, Work& work) const;

  const Vocabulary& vocabulary_;
  std::vector<Merge> merges_;    // a hash table by pair; its size is a power of two
  std::vector<uint32_t> ranks_;  // by token, from the scores; empty if merges_ is used
  std::optional<Token> unknown_;
};

}  // namespace onebit

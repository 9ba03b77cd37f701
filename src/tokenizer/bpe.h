#pragma once

// Byte-pair encoding of one word.

#include <optional>
#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace onebit {

// Repeatedly merges the best-ranked pair of adjacent symbols (the leftmost on a tie) until no pair
// can be merged. Ranks come from the list of merges or, in a SentencePiece vocabulary without one,
// from the score of the merged token.
class Bpe {
 public:
  // One symbol of the word being merged, in a doubly linked list.
  struct Symbol {
    Token token;     // kNoToken for a character that the vocabulary lacks
    uint32_t begin;  // its first byte in the word
    uint32_t previous;
    uint32_t next;
    uint32_t rank;  // the rank of the merge with the next symbol, or kNone
    Token joined;   // the token that merging with the next symbol gives
  };

  // The output and scratch memory for the words of one text.
  struct Workspace {
    std::vector<Token> tokens;  // the result so far
    size_t dropped = 0;         // bytes for which the vocabulary has no token
    std::vector<Symbol> symbols;
    std::vector<uint64_t> heap;  // a min-heap of rank << 32 | symbol
  };

  // `vocabulary` must outlive this object.
  Bpe(const Metadata& metadata, const Vocabulary& vocabulary);

  // Appends the word's tokens to work.tokens. A long word is merged in windows, in linear time and
  // bounded memory, unless the windows disagree at a boundary; it is then merged whole.
  void encode(std::string_view word, Workspace& work) const;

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
  void init_symbols(std::string_view word, Workspace& work) const;
  void rank_pair(std::string_view word, uint32_t index, Workspace& work) const;
  void merge(std::string_view word, Workspace& work) const;
  void emit(std::string_view word, uint32_t end_byte, Workspace& work) const;
  bool encode_in_windows(std::string_view word, Workspace& work) const;
  void emit_unknown(std::string_view character, Workspace& work) const;

  const Vocabulary& vocabulary_;
  std::vector<Merge> merges_;    // a hash table by pair; its size is a power of two
  std::vector<uint32_t> ranks_;  // by token, from the scores; empty if merges_ is used
  std::optional<Token> unknown_;
};

}  // namespace onebit

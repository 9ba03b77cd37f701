#pragma once

// The runtime takes text and gives text. In the tokenizer that it is given, each special token is
// spelled by a secret word and its id, so a user's text cannot spell one, and the runtime finds no
// tag in a reply to act on.

#include <unordered_map>

#include "engine/core/model.h"

namespace onebit::npu {

class Speller {
 public:
  Speller(const Model& model, const std::string& secret);

  std::string respell(Token token) const;

  // Throws unless the runtime will make these very tokens of the text.
  std::string write(std::span<const Token> prompt) const;

  // For a piece of a reply, which is usually one token's.
  std::vector<Token> read(std::string_view text) const;

 private:
  const Tokenizer& tokenizer_;
  const std::string opening_;
  const std::vector<bool> special_;
  std::unordered_map<std::string_view, Token> by_piece_;
};

}  // namespace onebit::npu

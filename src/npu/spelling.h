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

  // The secret spelling of a special token.
  std::string respell(Token token) const;

  // The prompt as text. Throws unless the runtime will tokenize it to these very tokens.
  std::string write(std::span<const Token> prompt) const;

  // The tokens of one streamed piece of a reply; usually there is one.
  std::vector<Token> read(std::string_view text) const;

 private:
  const Tokenizer& tokenizer_;
  const std::string opening_;
  const std::vector<bool> special_;
  std::unordered_map<std::string_view, Token> by_piece_;
};

}  // namespace onebit::npu

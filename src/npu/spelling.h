#pragma once

// Conversion between our token ids and the text that the NPU's runtime takes and returns.
//
// The runtime gets a tokenizer in which each special token is renamed to a random secret and its
// id. So a user's text cannot spell a special token, and the runtime sees no tag in a reply, such
// as <tool_call>, that it would act on.

#include <unordered_map>

#include "engine/core/model.h"

namespace onebit::npu {

class Speller {
 public:
  Speller(const Model& model, const std::string& secret);

  // Returns a special token's text in the tokenizer that the NPU's runtime gets: "[SECRET-ID]".
  std::string respell(Token token) const;

  // Returns the prompt as text. Throws unless the runtime will tokenize that back to the same ids.
  std::string write(std::span<const Token> prompt) const;

  // Returns the tokens of one streamed piece of a reply. Usually there is one.
  std::vector<Token> read(std::string_view text) const;

 private:
  const Tokenizer& tokenizer_;
  const std::string opening_;
  const std::vector<bool> special_;
  std::unordered_map<std::string_view, Token> by_piece_;
};

}  // namespace onebit::npu

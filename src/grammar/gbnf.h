#pragma once

#include <string_view>

#include "grammar/builder.h"

namespace onebit::grammar {

// Adds the rules of a grammar in llama.cpp's notation, and gives the rule `root`. Throws kBadInput,
// with the line, for one that is malformed. `tokenizer` resolves <token> and <[id]>; without it
// they are errors.
NodeId add_gbnf(Builder& builder, std::string_view source, const Tokenizer* tokenizer);

}  // namespace onebit::grammar

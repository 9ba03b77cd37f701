#pragma once

// Compiles GBNF, llama.cpp's grammar notation.

#include <string_view>

#include "grammar/builder.h"

namespace onebit::grammar {

// Adds the grammar's rules to `builder`, and returns the rule `root`. Throws kBadInput, with the
// line number, for a malformed grammar. `tokenizer` resolves <token> and <[id]>, which are errors
// if it is null.
NodeId add_gbnf(Builder& builder, std::string_view source, const Tokenizer* tokenizer);

}  // namespace onebit::grammar

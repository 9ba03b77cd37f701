#pragma once

// vLLM's restrictions on which tokens may be sampled: allowed_token_ids, bad_words and min_tokens.

#include <memory>
#include <vector>

#include "sampling/constraint.h"

namespace onebit::server {

struct TokenRules {
  std::vector<Token> allowed;  // empty allows every token
  // Token sequences, none empty, that the generated text must not complete.
  std::vector<std::vector<Token>> banned_sequences;
  int min_tokens = 0;  // `end_tokens` are banned until this many tokens have been generated
  std::vector<Token> end_tokens;
  int vocabulary_size = 0;
};

// A constraint that allows only what both `rules` and `inner` allow. `inner` may be null, and is
// returned as it is if there are no rules. `rules` must outlive the result.
std::unique_ptr<Constraint> filter_tokens(const TokenRules& rules,
                                          std::unique_ptr<Constraint> inner);

}  // namespace onebit::server

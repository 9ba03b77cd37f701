#pragma once

// Argmax, top-k and softmax over one row of logits. Among equal logits the lowest index comes
// first, and sums have one fixed order, so only the logarithms (std::log) can vary by platform.

#include <cstdint>
#include <span>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace onebit {

struct TokenLogit {
  float logit = 0;
  Token token = 0;
};

// Orders tokens by falling logit, with the lower id first on a tie.
inline bool is_likelier(const TokenLogit& a, const TokenLogit& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

// Returns the `count` (at least 1) largest logits above minus infinity with their indices, largest
// first. Throws if a logit is NaN or plus infinity, or if all are minus infinity.
std::vector<TokenLogit> top_logits(std::span<const float> logits, size_t count);

// The index of the largest logit. Throws as top_logits does.
Token argmax(std::span<const float> logits);

// The sum of exp(logit - max_logit). Each term is also written to `terms` unless that is null.
double sum_exp(std::span<const float> logits, float max_logit, float* terms);

// log(sum(exp(logits))): a token's log-probability is its logit minus this.
double log_sum_exp(std::span<const float> logits);

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;
};

// The `count` likeliest tokens under the softmax of the logits, likeliest first.
std::vector<TokenLogprob> top_logprobs(std::span<const float> logits, int32_t count);

}  // namespace onebit

#pragma once

// The candidate tokens that the sampler chain narrows down (llama.cpp's llama_token_data_array).

#include <cstddef>
#include <span>
#include <vector>

#include "sampling/logits.h"

namespace onebit {

// `tokens` and `logits` are parallel arrays, so that softmax and top-k run over contiguous logits.
struct Candidates {
  std::vector<Token> tokens;
  std::vector<float> logits;
  // weights[i] is exp(logits[i] - the largest logit), and total_weight is their sum. softmax() sets
  // both, and any later change makes them stale.
  std::vector<float> weights;
  double total_weight = 0;

  size_t size() const { return tokens.size(); }
  TokenLogit at(size_t index) const { return {logits[index], tokens[index]}; }
  double probability(size_t index) const { return weights[index] / total_weight; }

  // Takes as candidates all tokens whose logit in `row` [vocabulary size] is above minus infinity,
  // in order of id. Throws if there is none, or if a logit is NaN or plus infinity.
  void assign_all(std::span<const float> row);
  void assign(std::span<const TokenLogit> entries);

  void softmax();

  // Keeps the `count` (at least 1) likeliest candidates, sorted by falling logit.
  void keep_top_k(size_t count);

  // Keeps, in their order, the candidates whose index satisfies `keeps`. The predicate may read
  // the arrays only at the index that it is given.
  template <class Predicate>
  void keep_if(Predicate keeps) {
    size_t kept = 0;
    for (size_t i = 0; i < size(); ++i) {
      if (!keeps(i)) continue;
      tokens[kept] = tokens[i];
      logits[kept++] = logits[i];
    }
    tokens.resize(kept);
    logits.resize(kept);
  }

  // Draws a candidate, and returns its index: the one at which the cumulative probability passes
  // `uniform`, a random number in [0, 1). Calls softmax().
  size_t draw(double uniform);
};

}  // namespace onebit

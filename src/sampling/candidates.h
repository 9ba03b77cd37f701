#pragma once

// The tokens that are still in the running as the sampler chain narrows them down.

#include <cstddef>
#include <span>
#include <vector>

#include "sampling/logits.h"

namespace onebit {

// Parallel arrays, so that softmax and top-k run over contiguous logits.
struct Candidates {
  std::vector<Token> tokens;
  std::vector<float> logits;
  // Set by softmax(), and stale after any change: exp(logit - the largest), and the sum of those.
  std::vector<float> weights;
  double total_weight = 0;

  size_t size() const { return tokens.size(); }
  TokenLogit at(size_t index) const { return {logits[index], tokens[index]}; }
  double probability(size_t index) const { return weights[index] / total_weight; }

  // Becomes the entries of `row` above minus infinity, in order of id. Throws as top_logits does.
  void assign_all(std::span<const float> row);
  void assign(std::span<const TokenLogit> entries);

  void softmax();

  // Keeps the `count` >= 1 likeliest, and sorts them likeliest first.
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

  // The index at which the cumulative probability passes `uniform`, in [0, 1). Calls softmax().
  size_t draw(double uniform);
};

}  // namespace onebit

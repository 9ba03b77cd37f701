#pragma once

// Mirostat and adaptive-p: the samplers that draw the token themselves, and adjust their state by
// its probability. In each draw(), `uniform` is a random number in [0, 1) and the result is an
// index into the candidates.

#include <cstddef>
#include <cstdint>

#include "sampling/candidates.h"
#include "sampling/options.h"

namespace onebit {

// Mirostat cuts off the unlikely tokens so as to hold the mean surprise at tau bits. Version 1
// finds the cut by fitting Zipf's law, and version 2 from each token's own surprise.
class Mirostat {
 public:
  Mirostat(const SamplingOptions& options, int32_t vocabulary_size);

  size_t draw(Candidates& candidates, double uniform);

 private:
  size_t zipf_top_k(const Candidates& candidates) const;

  int32_t version_;
  double tau_;
  double eta_;
  int32_t vocabulary_size_;
  double max_surprise_;  // Mirostat's mu: the surprise at which to cut off, in bits
};

// Adaptive-p favours tokens whose probability is near a target. The target shifts so that the
// moving average of the drawn tokens' probabilities stays at the one asked for.
class AdaptiveP {
 public:
  explicit AdaptiveP(const SamplingOptions& options);

  size_t draw(Candidates& candidates, double uniform);

 private:
  double target_;
  double decay_;
  double average_;
};

}  // namespace onebit

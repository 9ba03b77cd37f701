#pragma once

// Places the activations of a step in one arena, reusing memory by lifetime.

#include <cstddef>
#include <span>
#include <vector>

namespace onebit {

// A buffer that is in use from stage `first` to stage `last`, both included. Stages number a step's
// work in the order of execution.
struct Lifetime {
  size_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ScratchPlan {
  std::vector<size_t> offsets;  // one for each lifetime, a multiple of 256
  size_t bytes = 0;
};

// Places the buffers in one arena so that two overlap only if they are never in use at the same
// stage.
ScratchPlan plan_scratch(std::span<const Lifetime> lifetimes);

}  // namespace onebit

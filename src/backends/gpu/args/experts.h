#pragma once

// The arguments of the kernels that choose experts, sort jobs by part, and add up their results.

#include "backends/gpu/args/matmul.h"

namespace onebit::gpu {

constexpr int kMaxParts = 1024;

struct RouteArgs {
  const int* count;
  Floats logits;
  int experts;
  const float* bias;  // either may be null
  const float* expert_scales;
  int used;
  bool softmax;
  bool normalise;
  float scale;
  int groups;
  int groups_used;
  int group_merit;
  Floats out;
};

struct GroupArgs {
  Jobs jobs;
  int tile_rows;
  int tiles;  // the length of `groups`
  Group* groups;
  int* places;
};

// With routes, out = residual + the weighted sum of a row's results. Without, the results side by
// side.
struct MixArgs {
  Jobs jobs;
  const int* places;  // if null, a result's row is its job's number
  Floats results;
  int width;        // of `out`
  Floats residual;  // may be null
  Floats out;
};

}  // namespace onebit::gpu

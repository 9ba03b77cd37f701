#pragma once

// Arguments of the mixture-of-experts kernels: routing, sorting tokens by expert, and summing the
// experts' outputs. args/matmul.h defines jobs and parts.

#include "backends/gpu/args/matmul.h"

namespace onebit::gpu {

constexpr int kMaxParts = 1024;

struct RouteArgs {
  const int* count;
  Floats logits;
  int experts;
  const float* bias;  // added to the scores for selection only; may be null
  // A factor for each expert's routing weight; may be null.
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

// With routes, out = residual + the weighted sum of a token's expert outputs. Without routes (a
// per-head matmul), the heads' outputs are concatenated.
struct MixArgs {
  Jobs jobs;
  const int* places;  // each job's row in `results`; if null, the job's own index
  Floats results;
  int width;        // columns of `out`
  Floats residual;  // may be null
  Floats out;
};

}  // namespace onebit::gpu

#pragma once

// Arguments of the mixture-of-experts kernels: routing, sorting tokens by expert, and summing the
// experts' outputs. A part is one expert's (or head's) matrix, and a job is one (token, part) pair.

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

// For the kernel that sorts (token, expert) pairs by expert into GEMM tiles of `tile_rows` rows. It
// describes each tile in `groups`, and writes each pair's sorted row, or -1, to `places`.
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
  // For each (token, expert or head) pair, its row in `results`; null if they are unsorted.
  const int* places;
  Floats results;
  int width;        // columns of `out`
  Floats residual;  // may be null
  Floats out;
};

}  // namespace onebit::gpu

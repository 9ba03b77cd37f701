#pragma once

// Arguments of the small kernels: weight repacking, row-wise ops, argmax and top-k.

#include "backends/gpu/kernels.h"

namespace onebit::gpu {

constexpr int kWidestWarpNorm = 512;  // a wider norm group takes a thread block, not a warp
constexpr int kCandidateThreads = 1024;
constexpr int kCandidateKeys = 8 * kCandidateThreads;  // logits per top-k block

struct RepackArgs {
  FileRows file;
  uint8_t* tiles;
};

// For the kernel that measures memory bandwidth. It may write to `sink`, so that its loads are not
// optimised away.
struct ReadArgs {
  const void* data;
  size_t vectors;  // the length of `data` in 16-byte vectors
  uint32_t* sink;
};

struct EmbedArgs {
  const int* count;
  const RowInfo* rows;
  int index_at;  // the offset in a RowInfo of the token, position or segment to look up
  int last_row;
  const uint8_t* tiles;
  Layout layout;
  int columns;
  float scale;
  Floats out;
};

// out = combine(other, norm(in) + bias)
struct NormArgs {
  const int* count;
  Floats in;
  NormWeights norm;
  int width;
  int group;
  Floats out;
  bool centred;       // subtract the mean first (LayerNorm)
  const float* bias;  // may be null
  Combine combine;
  Floats other;
  // If not null, the source column in `in` and `other` for each column of `out`. It must permute
  // whole groups.
  const float* order;
  const float* column_weights;  // if not null, a further factor for each column of the norm
};

// out[r] = combine(a[r], b[r]), or with kNone a[selected[r]].
struct ElementwiseArgs {
  const int* count;
  const int* selected;
  Combine combine;
  int width;
  Floats a;
  Floats b;
  Floats out;
};

// out = out_scale * activation(in_scale * in) * weights + bias
struct MapArgs {
  const int* count;
  int width;
  Floats in;
  Floats out;
  Combine activation = Combine::kIdentity;
  float in_scale = 1;
  float out_scale = 1;
  const float* weights;  // may be null, as may `bias`
  const float* bias;
};

struct GatherArgs {
  const int* count;
  int width;
  const float* columns;
  Floats a;
  int a_width;
  Floats b;
  Floats out;
};

struct RotateArgs {
  const int* count;
  int width;
  Rotation rotation;
  bool inverse;
  Floats in;
  Floats out;
};

struct ArgmaxArgs {
  const int* count;
  Floats logits;
  int width;
  unsigned long long* best;  // the running maximum of each row; zero between launches
  int* counters;             // blocks finished for each row; zero between launches
  int32_t* out;              // in pinned host memory
};

// Aligned so that it is written by one store, since the host may be watching.
struct alignas(8) TokenLogit {
  int32_t token;
  float logit;
};

struct CandidateArgs {
  const StepCounts* counts;
  Floats logits;
  int width;
  unsigned long long* finalists;  // [row][block][candidate]
  int* counters;                  // blocks finished for each row; zero between launches
  TokenLogit* out;                // in pinned host memory
};

}  // namespace onebit::gpu

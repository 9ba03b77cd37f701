#pragma once

// The arguments of the kernels that load weights, work on one row at a time, or pick tokens.

#include "backends/gpu/kernels.h"

namespace onebit::gpu {

constexpr int kWidestWarpNorm = 512;  // a wider group takes a whole block
constexpr int kCandidateThreads = 1024;
constexpr int kCandidateKeys = 8 * kCandidateThreads;  // the most that one block chooses from

struct RepackArgs {
  FileRows file;
  uint8_t* tiles;
};

struct ReadArgs {
  const void* data;
  size_t vectors;  // of 16 bytes
  uint32_t* sink;
};

struct EmbedArgs {
  const int* count;
  const int* indices;  // a field of the first RowInfo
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
  bool centred;       // the mean is taken off first
  const float* bias;  // may be null
  Combine combine;
  Floats other;
  const float* order;  // if not null, the column of `in` and `other` for each of `out`; it moves
                       // whole groups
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
  const float* weights;  // either may be null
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
  unsigned long long* best;  // one for each row, zero between launches
  int* counters;             // likewise
  int32_t* out;              // in the host's memory
};

struct TokenLogit {
  int32_t token;
  float logit;
};

struct CandidateArgs {
  const StepCounts* counts;
  Floats logits;
  int width;
  unsigned long long* finalists;  // [row][block][candidate]
  int* counters;                  // zero between launches
  TokenLogit* out;                // in the host's memory
};

}  // namespace onebit::gpu

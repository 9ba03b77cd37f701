#pragma once

// The arguments of the kernels that keep a state for each sequence. In all of them blockIdx.y is
// the sequence.

#include "backends/gpu/args/matmul.h"

namespace onebit::gpu {

constexpr int kConvolveTaps = 8;  // at most
constexpr int kDeltaThreads = 128;
constexpr int kDeltaValues = 32;  // columns of a head's state in one block
constexpr int kMaxDeltaKeys = 256;
constexpr int kScanLanes = 16;  // for each channel
constexpr int kMaxScanState = 256;

// What the kernel for a whole delta net takes.
constexpr int kDeltaNetThreads = 256;
constexpr int kDeltaNetSize = 128;  // of keys and of values
constexpr int kDeltaNetTaps = 4;
constexpr int kDeltaNetRows = 4;  // of a sequence, at most

struct Slots {
  const SequenceInfo* sequences;  // those past the batch's have no rows
  const RowInfo* rows;
  Floats states;  // a row for each slot
};

struct ConvolveArgs {
  Slots slots;
  Floats in;
  int channels;
  int taps;
  const float* weights;
  const float* bias;  // may be null
  Combine activation;
  Floats out;
};

struct DeltaArgs {
  Slots slots;
  Floats qkv;
  Floats alpha;
  Floats beta;
  const float* decay;
  const float* alpha_bias;
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
  float epsilon;
  Floats out;
};

// Convolution and SiLU, the delta rule, and the norm of each head times the SiLU of a gate.
struct DeltaNetArgs {
  ConvolveArgs convolve;
  DeltaArgs delta;
  NormWeights norm;
  Floats gate;
  const float* order;  // as in NormArgs
  Floats out;
  int* counters;   // zero between launches
  ThinArgs gates;  // if it has an input, the products that give alpha and beta, which it may start
                   // at once
};

// Its state is [channel][state_size].
struct ScanArgs {
  Slots slots;
  Floats x;
  Floats step;
  Floats b;
  Floats c;
  const float* decay;
  bool one_decay;          // for each head
  const float* step_bias;  // may be null
  const float* skip;
  int heads;
  int head_size;
  int groups;
  int state_size;
  float min_step;
  Floats out;
};

}  // namespace onebit::gpu

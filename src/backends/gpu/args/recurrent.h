#pragma once

// Arguments of the kernels with recurrent state: causal convolution, gated delta net and Mamba's
// scan. In all of them blockIdx.y is the sequence.

#include "backends/gpu/args/matmul.h"

namespace onebit::gpu {

constexpr int kConvolveTaps = 8;  // the most taps supported
constexpr int kDeltaThreads = 128;
constexpr int kDeltaValues = 32;  // columns of a head's state in one block
constexpr int kMaxDeltaKeys = 256;
constexpr int kScanLanes = 16;  // lanes per channel
constexpr int kMaxScanState = 256;

// Mamba-2's scan kernel.
constexpr int kHeadScanThreads = 256;
constexpr int kHeadScanChannels = 64;  // per block
constexpr int kMaxHeadScanState = 128;

// The only shapes that the fused delta net kernel supports.
constexpr int kDeltaNetThreads = 256;
constexpr int kDeltaNetSize = 128;  // head size of keys and values
constexpr int kDeltaNetTaps = 4;
constexpr int kDeltaNetRows = 4;  // the most tokens per sequence

// Where each sequence reads its recurrent state from, and where it saves it.
struct Slots {
  const SequenceInfo* sequences;  // padded to the grid's size with empty sequences
  const RowInfo* rows;
  Floats states;  // [state slot][floats]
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

// For the fused decode kernel: convolution and SiLU, the delta rule, then each head's RMS norm
// times SiLU(gate).
struct DeltaNetArgs {
  ConvolveArgs convolve;
  DeltaArgs delta;
  NormWeights norm;
  Floats gate;
  const float* order;  // the head permutation; see NormArgs::order
  Floats out;
  int* counters;  // arrivals for each key head; zero between launches
  // If `gates.input` has columns, the kernel also computes the alpha and beta projections, without
  // waiting for the previous kernel.
  SkinnyArgs gates;
};

// Mamba's selective scan. On the device its state is [channel][state_size].
struct ScanArgs {
  Slots slots;
  Floats x;
  Floats step;
  Floats b;
  Floats c;
  const float* decay;
  bool one_decay;          // one decay per head (Mamba-2), not one per state element
  const float* step_bias;  // may be null
  const float* skip;
  int heads;
  int head_size;
  int groups;
  int state_size;
  float min_step;
  Floats gate;  // if not null, the output is multiplied by SiLU(gate)
  Floats out;
};

}  // namespace onebit::gpu

#pragma once

// The contract between the host and the GPU kernels: the kernel list and the per-step data. Each
// kernel takes one struct, from args/. Pointers are device pointers. Strides count floats and are
// multiples of 4.

#include "backends/gpu/layout.h"

namespace onebit::gpu {

enum class Kernel {
  kRepack,
  kRead,
  kEmbed,
  kNorm,
  kElementwise,
  kMap,
  kGather,
  kRotate,
  kArgmax,
  kCandidates,
  // Each family of integer kernels is in the order base 3, 1, 2, 4 bits, sub-blocks;
  // kernel_for_bits relies on it.
  kMatvecBase3,
  kMatvecBit1,
  kMatvecBit2,
  kMatvecBit4,
  kMatvecSubBlock,
  kMatvecFp16,
  kQuantizeBase3,
  kQuantizeBit1,
  kQuantizeBit2,
  kQuantizeBit4,
  kQuantizeSubBlock,
  kPrequantizedMatvecBase3,
  kPrequantizedMatvecBit1,
  kPrequantizedMatvecBit2,
  kPrequantizedMatvecBit4,
  kTwoRunMatvecBase3,
  kTwoRunMatvecBit1,
  kTwoRunMatvecBit2,
  kTwoRunMatvecBit4,
  kConvertFp16,
  kAddSplitsAndConvert,
  kAddSplits,
  kGemm16,
  kGemm32,
  kGemm64,
  kGemm128,
  kSkinny,
  kRoute,
  kGroup,
  kMix,
  kPrepareHeads,
  kSplitAttention64,
  kSplitAttention128,
  kSplitAttentionAny,
  kTileAttention64,
  kTileAttention128,
  kTileAttentionAny,
  kWideAttention,
  kWideTileAttention64,
  kWideTileAttention80,
  kQuantizedWideTileAttention,
  kGroupAttention64,
  kGroupAttention128,
  kGroupAttention256,
  kConvolve,
  kDelta128,
  kDelta256,
  kDeltaNet,
  kScan,
  kHeadScan,
  kResident,
  kCount,
};

struct KernelTable {
  const void* entries[static_cast<int>(Kernel::kCount)] = {};
  const void*& operator[](Kernel kernel) { return entries[static_cast<int>(kernel)]; }
  const void* operator[](Kernel kernel) const { return entries[static_cast<int>(kernel)]; }
};

// CUDA kernels are built twice: tuned for the chosen architectures, and as sm_75 PTX that any card
// can run.
namespace native {
KernelTable kernel_table();
}
namespace portable {
KernelTable kernel_table();
}

constexpr int kRingBarrierBytes = 16;  // a full and an empty mbarrier for each pipeline stage
constexpr int kMaxRotation = 4096;     // columns in a block of the Hadamard transform

// The per-step data, which plan/step.cpp packs into one buffer.

struct StepCounts {
  int rows;
  int outputs;
  int split_rows;
  int tiles;
  int pages;
  int candidates;
};

// One token of the batch.
struct RowInfo {
  int token;
  int position;
  int first_page;  // where its sequence begins in the step's page table
  int end;         // the position after its sequence's last token in this step
  int segment;
  int slot;  // the slot that saves the recurrent state after this token, or -1
};

// Consecutive tokens of one sequence that one attention block handles.
struct RowRun {
  int row;
  int rows;
  int position;
  int first_page;
};

struct SequenceInfo {
  int row;
  int rows;
  int slot_in;
  int first_saved;  // the first of its rows, counted from 0, whose state is saved
};

// The page table has two entries for every 32 positions: the page in the full-attention pool, and
// the page in the sliding-window pool.
constexpr int kPools = 2;

// A row-major FP32 matrix in device memory, whose rows are `stride` floats apart.

struct Floats {
  float* data;
  int stride;
};

struct NormWeights {
  const float* weights;  // null for no norm
  float epsilon;
};

struct Rotation {
  const float* signs;  // may be null
  int block;           // 0 for no rotation
};

// An elementwise epilogue: none, a + b, or activation(a) * b. Matmuls can fuse only kAdd, kSilu,
// kReluSquared and kGeluTanh.
enum class Combine {
  kNone,
  kAdd,
  kSilu,
  kReluSquared,
  kGeluTanh,
  kGelu,
  kSigmoid,
  kTanh,
  kRelu,
  kIdentity
};

ONEBIT_ANYWHERE constexpr bool is_gated(Combine combine) { return combine > Combine::kAdd; }

}  // namespace onebit::gpu

#pragma once

// What the host and the kernels agree on: the kernels' names and the step's data. The one struct
// that each kernel takes is in args/. Pointers are the device's. Strides count floats and are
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
  // Those of each kind follow the order of integer_bits().
  kMatvecBase3,
  kMatvecBit1,
  kMatvecBit2,
  kMatvecBit4,
  kMatvecHalf,
  kRoundBase3,
  kRoundBit1,
  kRoundBit2,
  kRoundBit4,
  kRoundedMatvecBase3,
  kRoundedMatvecBit1,
  kRoundedMatvecBit2,
  kRoundedMatvecBit4,
  kNarrow,
  kGemm16,
  kGemm32,
  kGemm64,
  kCommonGemm64,
  kThin,
  kRoute,
  kGroup,
  kMix,
  kHeads,
  kSplitAttention64,
  kSplitAttention128,
  kSplitAttentionAny,
  kTileAttention64,
  kTileAttention128,
  kTileAttentionAny,
  kWideAttention,
  kRoundRows,
  kExpandPages,
  kConvolve,
  kDelta128,
  kDelta256,
  kDeltaNet,
  kScan,
  kCount,
};

struct KernelTable {
  const void* entries[static_cast<int>(Kernel::kCount)] = {};
  const void*& operator[](Kernel kernel) { return entries[static_cast<int>(kernel)]; }
  const void* operator[](Kernel kernel) const { return entries[static_cast<int>(kernel)]; }
};

// The kernels are built twice: for the chosen architectures, and as code for the oldest one that
// any card can run.
namespace native {
KernelTable kernel_table();
}
namespace portable {
KernelTable kernel_table();
}

constexpr int kRingBarrierBytes = 16;  // for each stage
constexpr int kMaxRotation = 4096;     // columns in a block of the Hadamard transform

// The step's data.

struct StepCounts {
  int rows;
  int outputs;
  int singles;
  int tiles;
  int pages;
  int candidates;
};

struct RowInfo {
  int token;
  int position;
  int first_page;  // where its sequence's pages begin in the list of pages
  int end;         // the position after its sequence's last row
  int segment;
  int slot;  // for the state after this row, or -1
};

// Consecutive rows of one sequence that attend together.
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
  int first_kept;  // the first of its rows, counted from 0, that has a slot
};

// The list of pages has, for each 32 positions, the page in the pool of full caches and that in the
// pool of windows.
constexpr int kPools = 2;

// What many kernels' arguments hold.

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

// Nothing, a + b, or an activation of a times b. Products can end with those up to kGeluTanh.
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

#pragma once

// What the host and the kernels agree on: the kernels' names, and the one struct that each takes.
// Pointers are the device's. Strides count floats and are multiples of 4.

#include "gpu/repack.h"

namespace onebit::gpu {

enum class Kernel {
  kRepack,
  kRead,
  kEmbed,
  kNorm,
  kElementwise,
  kArgmax,
  kMatvecBit1,
  kMatvecBit2,
  kMatvecBit4,
  kMatvecBase3,
  kMatvecHalf,
  kNarrow,
  kGemm16,
  kGemm32,
  kGemm64,
  kHeads,
  kSplitAttention64,
  kSplitAttention128,
  kSplitAttentionAny,
  kTileAttention64,
  kTileAttention128,
  kTileAttentionAny,
  kRoundRows,
  kExpandPages,
  kCount,
};

struct KernelTable {
  const void* entries[static_cast<int>(Kernel::kCount)] = {};
  const void*& operator[](Kernel kernel) { return entries[static_cast<int>(kernel)]; }
  const void* operator[](Kernel kernel) const { return entries[static_cast<int>(kernel)]; }
};

// The kernels are built twice: for the chosen architectures, and as code for the oldest one that any card can run.
namespace native {
KernelTable kernel_table();
}
namespace portable {
KernelTable kernel_table();
}

constexpr int kMaxHeadSize = 256;
constexpr int kMatvecRows = 4;  // the most rows of activations that the matvec kernels take
constexpr int kMatvecWarps = 8;
constexpr int kGemmWarps = 8;  // at most
constexpr int kAttentionWarps = 8;
constexpr int kAttentionTileRows = kAttentionWarps * 16;
constexpr int kSplitHeads = 8;     // the most query heads in one block of split attention
constexpr int kSplitTokens = 256;  // a context is split only into parts of about this length or more
constexpr int kCachePageTokens = 32;
constexpr int kMaxSegments = 3;
constexpr int kRingBarrierBytes = 16;  // for each stage
constexpr int kMatvecNoteBytes = 32;   // for each chunk of activations
constexpr int kMatvecSumBytes = 48;    // for each output: a float for each warp, and a gap against bank conflicts

// The step's data.

struct StepCounts {
  int rows;
  int outputs;
  int singles;
  int tiles;
  int pages;
};

struct RowInfo {
  int token;
  int position;
  int first_page;  // where its sequence's pages begin in the list of pages
};

// Consecutive rows of one sequence that attend together.
struct RowRun {
  int row;
  int rows;
  int position;
  int first_page;
};

// Row-wise kernels.

struct Floats {
  float* data;
  int stride;
};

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
  const RowInfo* rows;
  const uint8_t* tiles;
  Layout layout;
  int columns;
  float scale;
  Floats out;
};

struct NormWeights {
  const float* weights;  // null for no norm
  float epsilon;
};

struct NormArgs {
  const int* count;
  Floats in;
  NormWeights norm;
  int width;
  int group;
  Floats out;
};

enum class Combine { kNone, kAdd, kSilu, kReluSquared };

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

struct ArgmaxArgs {
  const int* count;
  Floats logits;
  int width;
  unsigned long long* best;  // one for each row, zero between launches
  int* counters;             // likewise
  int32_t* out;              // in the host's memory
};

// Products.

struct Segment {
  const uint8_t* tiles;
  const float* bias;  // may be null
  Floats out;
  Layout layout;
  int rows;
  int chunk_bytes;
  int tile_bytes;
  int first_block;
  float scale;
};

// Matrices that share an input. With a gated activation there are two, of one layout, and the first has the output.
struct ProductArgs {
  Segment segments[kMaxSegments];
  int segment_count;
  int chunks;
  int block_tiles;  // tiles for each block; those of a gate and of its partner count alike
  int depth;        // stages in the ring
  int span;         // chunks of each tile in a stage
  int span_bytes;   // the room for them
  int barriers_at;  // the offset of the ring's barriers in shared memory
  Combine combine;
  Floats residual;  // for kAdd
};

struct MatvecArgs {
  ProductArgs product;
  Floats in;
  NormWeights norm;
  int columns;
  int rows;
  bool refills;   // the ring cannot hold all of the block's tiles
  int window;     // stages on their way at a time while the previous kernel runs
  int inputs_at;  // offsets in shared memory, after the ring
  int notes_at;
  int sums_at;
  int squares_at;
};

// Rounds activations to half precision, each row scaled to fit, as [rows / tile_rows][half chunk][row][64 columns].
struct NarrowArgs {
  const int* count;
  Floats in;
  NormWeights norm;
  int columns;
  int tile_rows;
  uint8_t* halves;
  float* factors;  // for each row, what undoes its scaling and applies the norm's divisor
};

struct GemmArgs {
  ProductArgs product;
  const int* count;
  const uint8_t* halves;
  const float* factors;
  float* partials;  // when the columns are split between blocks
  int* counters;    // zero between launches
};

// Attention.

struct HeadSource {
  Floats in;
  int heads;  // 0 if there is nothing to do
  NormWeights norm;
};

struct RopeArgs {
  const float* frequencies;
  int pairs;  // 0 for no rotation
  bool halves;
  float magnitude;
};

// Norms and turns queries into `out` and keys into the cache, and copies values into the cache.
struct HeadsArgs {
  const int* count;
  const RowInfo* rows;
  const int* pages;
  HeadSource queries;
  HeadSource keys;
  HeadSource values;
  RopeArgs rope;
  int head_size;
  Floats out;
  uint8_t* cache;
};

// The bytes of 16 tokens of one head in an 8-bit cache.
ONEBIT_ANYWHERE constexpr int byte_group_bytes(int head_size) {
  return 2 * 16 * (head_size + 2 * ((head_size + 31) / 32));
}

struct ByteCacheArgs {
  HeadsArgs heads;  // its cache is the stage of halves
  int kv_heads;
  const int* page_count;
  uint8_t* bytes;
};

struct AttentionArgs {
  HeadsArgs heads;  // the queries, the cache and the output; if `fused`, also the work of the heads kernel
  const RowRun* runs;
  int kv_heads;
  float scale;  // times log2(e)
  bool fused;
  int block_heads;  // split attention: query heads in a block
  float* partials;
  int* counters;
  int depth;  // tile attention: pages in the ring
};

}  // namespace onebit::gpu

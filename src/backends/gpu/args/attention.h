#pragma once

// Arguments of the kernels that write the KV cache and compute attention.

#include "backends/gpu/args/kv_layout.h"
#include "backends/gpu/kernels.h"

namespace onebit::gpu {

constexpr int kMaxHeadSize = 256;       // the limit of split (decode) and tile (prefill) attention
constexpr int kMaxWideHead = 640;       // the limit of wide (MLA) attention
constexpr int kMaxWideTileValue = 512;  // the largest value size in MLA prefill attention
constexpr int kAttentionWarps = 8;
constexpr int kAttentionTileRows = kAttentionWarps * 16;
constexpr int kSplitHeads = 8;  // the most query heads in one block of split or wide attention
// Decode attention splits a context between thread blocks, at most one for this many KV tokens.
constexpr int kSplitTokens = 256;
// The KV pages that are worth a thread block of their own in wide (MLA) attention.
constexpr int kWideSplitPages = 2;

// Prefill attention on warpgroup MMA: two warpgroups multiply and one copies.
constexpr int kGroupAttentionThreads = 3 * 4 * kLanes;
constexpr int kGroupAttentionTokens = 64;  // of the context, in a pipeline stage

ONEBIT_ANYWHERE constexpr int group_attention_depth(int head_size) {
  return head_size <= 128 ? 3 : 2;
}

// The pipeline stages, the queries and barriers.
ONEBIT_ANYWHERE constexpr int group_attention_shared_bytes(int head_size) {
  return group_attention_depth(head_size) * kGroupAttentionTokens * head_size * 4 +
         kAttentionTileRows * head_size * 2 + 128;
}

// Where a kernel finds its query, key, value or gate heads, and the RMS norm to apply to each.
struct HeadSource {
  Floats in;
  int heads;  // 0 if this source is absent
  int step;   // floats from one head to the next
  NormWeights norm;
  int rotation;  // the block of a Hadamard rotation after RoPE, for a 4-bit KV cache; or 0
};

struct RopeArgs {
  const float* frequencies;
  int pairs;  // dimension pairs that RoPE rotates; 0 for no RoPE
  // If true, dimension d pairs with d + pairs (GPT-NeoX); otherwise with d ^ 1.
  bool neox;
  float magnitude;
};

// For the kernel that applies per-head norms and RoPE. It writes queries to `out`, and keys and
// values to the KV cache.
struct HeadsArgs {
  const int* count;
  const RowInfo* rows;
  const int* pages;  // the step's page table, offset to this cache's pool; stride kPools
  HeadSource queries;
  HeadSource keys;
  HeadSource values;
  // If present, what is written to `out` is multiplied by sigmoid(gate). Wide attention has no
  // gate.
  HeadSource gate;
  RopeArgs rope;
  int head_size;
  int planes;  // 2 for keys and values; 1 for an MLA latent cache
  Floats out;
  uint8_t* cache;
  KvFormat format;
};

// The shared memory of a block of wide_tile_attention.cu. Each query takes its FP16 vector, its
// softmax weights for 128 tokens, a maximum score for each warp, and its softmax denominator.
ONEBIT_ANYWHERE constexpr int wide_tile_shared_bytes(int queries, int head_size) {
  return queries * (2 * head_size + 2 * 16 * kAttentionWarps + 4 * kAttentionWarps + 4);
}

struct AttentionArgs {
  // The queries, KV cache and output. If `fused`, also the keys and values to write.
  HeadsArgs heads;
  const RowRun* runs;  // the tokens of each blockIdx.y; if null, blockIdx.y is the token's row
  int kv_heads;
  int value_size;
  int window;  // sliding window in tokens; 0 for none
  bool causal;
  float scale;  // the softmax scale times log2(e)
  // The logit soft cap times log2(e), or 0. The kernels specialised for head sizes 64 and 128
  // ignore it.
  float cap;
  // If true, the decode attention kernel also does the head norms, RoPE and KV cache write.
  bool fused;
  int block_heads;  // decode attention: query heads in a thread block
  float* partials;
  int* counters;
  int depth;  // prefill attention: KV pages buffered in shared memory
};

}  // namespace onebit::gpu

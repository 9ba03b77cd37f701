#pragma once

// The arguments of the kernels that fill caches and attend over them.

#include "backends/gpu/kernels.h"

namespace onebit::gpu {

constexpr int kMaxHeadSize = 256;  // in split and tile attention
constexpr int kMaxWideHead = 640;  // in wide attention
constexpr int kAttentionWarps = 8;
constexpr int kAttentionTileRows = kAttentionWarps * 16;
constexpr int kSplitHeads = 8;  // the most query heads in one block of split or wide attention
constexpr int kSplitTokens =
    256;  // a context is split only into parts of about this length or more
constexpr int kWideSplitPages = 2;
constexpr int kCachePageTokens = 32;

struct HeadSource {
  Floats in;
  int heads;  // 0 if there is nothing to do
  int step;   // floats from one head to the next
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
  const int* pages;  // every kPools-th is of this cache's pool
  HeadSource queries;
  HeadSource keys;
  HeadSource values;
  RopeArgs rope;
  int head_size;
  int planes;  // in the cache: keys and values, or 1 if it is latent
  Floats out;
  uint8_t* cache;
};

constexpr int kStepBytes = kLanes * 16;  // of 16 dimensions of 16 tokens in a cache of halves

// The offset of a half among those of 16 tokens of one head. attention.cuh describes the layout.
ONEBIT_ANYWHERE constexpr int element_at(int head_size, bool is_value, unsigned token,
                                         unsigned dimension) {
  const unsigned outer = is_value ? dimension % 16 : token;
  const unsigned inner = is_value ? token : dimension % 16;
  return static_cast<int>(((is_value ? head_size : 0) + dimension) / 16 * kStepBytes +
                          (outer % 8 * 4 + inner % 8 / 2) * 16 + outer / 8 * 8 + inner / 8 * 4 +
                          inner % 2 * 2);
}

// The bytes of 16 tokens of one head in an 8-bit cache.
ONEBIT_ANYWHERE constexpr int byte_group_bytes(int head_size, int planes) {
  return planes * 16 * (head_size + 2 * ((head_size + 31) / 32));
}

struct ByteCacheArgs {
  HeadsArgs heads;  // its cache is the stage of halves
  int kv_heads;
  const int* page_count;
  uint8_t* bytes;
};

struct AttentionArgs {
  HeadsArgs heads;  // the queries, the cache and the output; if `fused`, also the work of the heads
                    // kernel
  const RowRun* runs;
  int kv_heads;
  int value_size;
  int window;  // 0 for none
  bool causal;
  float scale;      // times log2(e)
  float cap;        // likewise, or 0 for none; only kernels for any size of head apply it
  HeadSource gate;  // if it has heads, their sigmoids multiply the output; not in wide attention
  bool fused;
  int block_heads;  // split attention: query heads in a block
  float* partials;
  int* counters;
  int depth;  // tile attention: pages in the ring
};

}  // namespace onebit::gpu

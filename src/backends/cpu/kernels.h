#pragma once

// The table of kernels that each instruction set provides. Every kernel computes a token's result
// by one fixed sequence of roundings, however many tokens come with it, so results depend on
// neither the batch nor the thread count.

#include <cstddef>
#include <cstdint>

#include "graph/backend.h"

namespace onebit::cpu {

// Weights are repacked in row panels of this many rows. The last panel is padded with zeros.
constexpr int kPanelRows = 64;
constexpr int kTileRows = 128;    // the most weight rows in one call of a matmul kernel
constexpr int kTileTokens = 128;  // the most tokens in one call of a matmul kernel

// How a matmul kernel wants each token's activations: quantized, as lookup tables, or as floats. A
// NaN or an infinity among the activations must make the result non-finite.
struct InputFormat {
  size_t (*bytes)(int columns);
  void (*prepare)(const float* values, int columns, uint8_t* out);  // `out` is aligned to 64 bytes

  // If not 0, the kernel takes a tile's tokens in blocks of this many, which divides kTileTokens,
  // and reads different parts of the format for those and for the tokens left over. These write
  // only the one part, for a caller that knows which a token is.
  int block_tokens = 0;
  decltype(prepare) prepare_in_block = nullptr;
  decltype(prepare) prepare_left_over = nullptr;
};

// The weights that a matvec prefetches as it runs: `bytes` from `first` on, and then from `second`
// on.
struct PrefetchRange {
  // Bytes between the weights being multiplied and those being prefetched. With memory saturated, 4
  // KiB was a fifth slower and 32 KiB a tenth.
  static constexpr int kDistance = 16384;
  // The `pace` at which one byte is prefetched for each byte multiplied.
  static constexpr int kFullPace = 256;

  const uint8_t* first = nullptr;
  size_t bytes = SIZE_MAX;
  const uint8_t* second = nullptr;
  int pace = kFullPace;
};

// One call of a matmul kernel: up to kTileRows weight rows times up to kTileTokens tokens.
struct MatmulTile {
  const Matrix* source;
  const uint8_t* panels;  // the row panel of `first_row`, followed by the later ones
  int first_row;
  int rows;
  int columns;
  const uint8_t* inputs;  // one for each token, in the kernel's InputFormat
  size_t input_stride;
  int tokens;
  // Output: [tokens][kTileRows], aligned. Kernels that repack weights do not apply tensor_scale().
  float* sums;
  float* work;  // scratch for `columns` floats
  PrefetchRange ahead;
};

// The matmul for one tensor type, with the functions for its weight layout. If `pack` is null, the
// kernel reads the file's own bytes.
struct MatmulKernel {
  const char* name;
  const InputFormat* input;
  void (*multiply)(const MatmulTile& tile);
  size_t (*panel_bytes)(int columns);
  // Repacks up to kPanelRows rows into one panel. Returns whether any weight has the two-bit code
  // for +2, which is valid but occurs in no ternary model.
  bool (*pack)(const Matrix& matrix, int first_row, int rows, uint8_t* zeroed_panel);
  void (*unpack_row)(const uint8_t* panel, int columns, int row, float* out);
  // Replaces `input` if pack() found a weight of +2 in the model. It has the same size, twice the
  // range and half the precision.
  const InputFormat* input_for_twos = nullptr;
  // An AMX version that takes the same panels and gives bit-identical results.
  const MatmulKernel* with_amx = nullptr;

  const InputFormat* input_format(bool twos) const {
    return twos && input_for_twos != nullptr ? input_for_twos : input;
  }
};

// How one KV head is stored.
struct HeadFormat {
  int size;
  int latent;    // if not 0, a value is the first `latent` elements of its key (MLA)
  int rotation;  // kv_rotation_block()
  KvCacheTypes types;
};

// One call of the attention kernel: queries of one sequence that share a KV head.
struct AttentionTile {
  static constexpr int kMaxQueries = 128;
  // The softmax runs over blocks of this many positions. Changing it changes the results' bits.
  static constexpr int kBlockTokens = 256;

  struct Query {
    const float* vector;
    float* out;
    int start;  // it attends to positions [start, end); both ascend from query to query
    int end;
  };
  const Query* queries;
  int count;
  HeadFormat format;
  float scale;
  float soft_cap;
  const uint8_t* head;  // this KV head's part of page 0
  size_t page_stride;
  const int32_t* pages;
  // If not null, only block number `block` is computed, and each query's partial result goes here,
  // for AttentionKernels::merge.
  float* partials;
  int block;
  float* work;  // aligned scratch of work_floats() floats

  static constexpr size_t partial_floats(size_t value_size) {
    return (value_size + 31) / 32 * 32 + 16;
  }
  // The reference needs a score for each position. The others need two copies of a block in 16
  // bits, and for each query itself and its partial result.
  static constexpr size_t work_floats(size_t longest, size_t head_size) {
    return longest + (2 * kBlockTokens + 2 * kMaxQueries + 64) * (head_size + 96);
  }
};

struct AttentionKernels {
  void (*attend)(const AttentionTile& tile);
  // Combines one query's partial results of `count` consecutive blocks, `stride` floats apart, and
  // overwrites the first. Null if attend() cannot compute single blocks.
  void (*merge)(const HeadFormat& format, float* partials, size_t stride, int count, float* out);
  // The queries in a tile beyond which attend() gets little faster. Smaller tiles balance better.
  int ample_queries = 48;
};

// The kernels that write and read the KV cache. A `head_page` is one KV head's part of one page,
// and `work` is aligned scratch of AttentionTile::work_floats() floats.
struct CacheKernels {
  bool quantizes;  // if false, both types must be FP16
  size_t (*head_page_bytes)(const HeadFormat& format);
  // Stores one token's key and value at position `slot` of a page. `value` is null for a latent
  // (MLA) cache, which stores only keys.
  void (*write_head)(const HeadFormat& format, const float* key, const float* value, int slot,
                     uint8_t* head_page, float* work);
  // Convert to and from the FP16 form of Executor::read_page.
  void (*read_page)(const HeadFormat& format, const uint8_t* head_page, uint16_t* fp16,
                    float* work);
  void (*write_page)(const HeadFormat& format, const uint16_t* fp16, uint8_t* head_page,
                     float* work);
};

// One step of the gated delta rule (Gated DeltaNet), for one head and one token. The query and key
// are already scaled. `from` and `to` are the state before and after, [key_size][value_size], and
// may alias.
struct DeltaStep {
  int key_size;
  int value_size;
  float decay;
  float beta;
  const float* query;
  const float* key;
  const float* value;
  const float* from;
  float* to;
  float* out;
  bool prefetches;  // whether to prefetch the next head's state, which follows `from`
};

struct Kernels {
  const char* name;
  const MatmulKernel* (*matmul)(Type type);
  // out = activation(gate) * up. `up` may be null.
  void (*gated)(Activation activation, const float* gate, const float* up, int count, float* out);
  const CacheKernels* cache;
  const AttentionKernels* attention;

  // Reads every byte as fast as possible, to measure memory bandwidth, and returns a checksum.
  // `bytes` is a multiple of 256.
  uint64_t (*read)(const uint8_t* data, size_t bytes);

  void (*exponentials)(float* values, int count);
  void (*hadamard)(float* values, int count);  // orthonormal; `count` is a power of two
  void (*delta)(const DeltaStep& step);
};

extern const InputFormat kFloatInput;
extern const Kernels kReferenceKernels;

}  // namespace onebit::cpu

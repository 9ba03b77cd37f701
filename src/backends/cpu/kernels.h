#pragma once

// What an instruction set provides. Every kernel computes a token's result by one fixed sequence of
// roundings, however many tokens come with it, so results depend on neither the batch nor the
// threads.

#include <cstddef>
#include <cstdint>

#include "graph/backend.h"

namespace onebit::cpu {

constexpr int kStripRows =
    64;  // matrices are packed in strips of this many rows, the last padded with zeros
constexpr int kTileRows = 128;    // one call of a product covers at most this many rows
constexpr int kTileTokens = 128;  // and this many tokens

// The form in which a product wants each token's activations. A NaN or an infinity among them
// spoils the result.
struct InputFormat {
  size_t (*bytes)(int columns);
  void (*prepare)(const float* values, int columns, uint8_t* out);  // `out` is aligned to 64 bytes
};

// The weights that a product with one token asks for as it goes: `bytes` from `first` on, and then
// from `second` on.
struct Ahead {
  static constexpr int kDistance =
      16384;  // with memory busy, 4 KiB was a fifth slower and 32 KiB a tenth
  static constexpr int kFullPace = 256;  // a byte for each byte multiplied

  const uint8_t* first = nullptr;
  size_t bytes = SIZE_MAX;
  const uint8_t* second = nullptr;
  int pace = kFullPace;
};

struct ProductTile {
  const Matrix* source;
  const uint8_t* strips;  // the packed strip of `first_row` and those after it
  int first_row;
  int rows;
  int columns;
  const uint8_t* inputs;  // prepared, one for each token
  size_t input_stride;
  int tokens;
  float* sums;  // out: [tokens][kTileRows], aligned; a packed product leaves out the tensor's scale
  float* work;  // `columns` floats
  Ahead ahead;
};

// With no `pack`, the product reads the file's own bytes.
struct ProductKernel {
  const char* name;
  const InputFormat* input;
  void (*multiply)(const ProductTile& tile);
  size_t (*strip_bytes)(int columns);
  // Says whether it met the two-bit code for +2, which ternary models never hold.
  bool (*pack)(const Matrix& matrix, int first_row, int rows, uint8_t* zeroed_strip);
  void (*unpack_row)(const uint8_t* strip, int columns, int row, float* out);
  const InputFormat* input_for_twos =
      nullptr;  // needed if so: as large as `input`, with half its precision
  const ProductKernel* with_amx = nullptr;  // the same bits from the same strips and inputs

  const InputFormat* input_format(bool twos) const {
    return twos && input_for_twos != nullptr ? input_for_twos : input;
  }
};

// Up to six queries that read the same key head of the same sequence.
struct AttentionTile {
  static constexpr int kMaxQueries = 6;
  int count;
  const float* queries[kMaxQueries];
  float* outputs[kMaxQueries];
  int starts[kMaxQueries];  // each sees the positions from its start to before its end; both ascend
  int ends[kMaxQueries];
  int head_size;
  int latent;  // as in PagedCache
  float scale;
  float soft_cap;
  const uint8_t* head;  // this head's part of page 0
  size_t page_stride;
  const int32_t* pages;
  float* work;  // aligned

  static constexpr size_t work_floats(size_t longest, size_t head_size) {
    return kMaxQueries * (longest + kPageTokens) + (kMaxQueries + kPageTokens) * (head_size + 16);
  }
};

struct CacheKernels {
  size_t (*head_page_bytes)(int head_size, bool has_values);  // one head's part of one page
  // `value` is null for a latent cache.
  void (*write_head)(const float* key, const float* value, int head_size, int slot,
                     uint8_t* head_page);
  void (*attend)(const AttentionTile& tile);

  // A whole head of a page, as in Executor::read_page. `work` is as for attend().
  void (*read_page)(const uint8_t* head_page, int head_size, bool has_values, uint16_t* halves,
                    float* work);
  void (*write_page)(const uint16_t* halves, int head_size, bool has_values, uint8_t* head_page,
                     float* work);
};

// One head and one token of GatedDelta, with the query and key already scaled. `from` may be `to`.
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
};

struct Kernels {
  const char* name;
  const ProductKernel* (*product)(Type type);
  void (*gated)(Activation activation, const float* gate, const float* up, int count,
                float* out);                       // `up` may be null
  const CacheKernels* (*cache)(KvCacheType type);  // null if there is none

  // Reads every byte, as fast as this instruction set can. `bytes` is a multiple of 256.
  uint64_t (*read)(const uint8_t* data, size_t bytes);

  void (*exponentials)(float* values, int count);
  void (*hadamard)(float* values, int count);  // normalised; `count` is a power of two
  void (*delta)(const DeltaStep& step);
};

extern const InputFormat kFloatInput;
extern const Kernels kReferenceKernels;

}  // namespace onebit::cpu

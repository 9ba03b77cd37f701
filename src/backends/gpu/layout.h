#pragma once

// The layout of repacked weight matrices in device memory. The host and the kernels share it.
//
// A matrix is a list of tiles of 16 rows, and a tile is a list of chunks of 128 columns:
//
//   chunk = [slots] [half] [half] [tail]
//   half  = [low plane] [high plane] [slots]     (64 columns)
//
// A slot holds 16 bits of scale data for each of the 16 rows. A plane holds the low or high bits of
// the quantized codes, in the order in which a warp feeds its tensor cores: in each step of 16
// columns, lane 4g + t has columns 4t to 4t + 3 of rows g and g + 8. Those four codes of one row
// are a field, and take the same bits in each of the four bytes of one word. In the 4-bit layouts
// with a table of values, a field is instead the four nibbles of half a word.

#include <cstddef>
#include <cstdint>

#include "quant/fields.h"

namespace onebit::gpu {

constexpr int kLanes = 32;
constexpr int kTileRows = 16;
constexpr int kChunkColumns = 128;
constexpr int kHalfColumns = 64;
constexpr int kSlotBytes = 32;

// The device layouts of weights. Each comment says what scale data is stored once per chunk (128
// columns) and once per half (64 columns). As in GGUF, d is an FP16 scale and dmin the scale of the
// minimums.
enum class Layout {
  kBit1,       // chunk: d
  kBit2By64,   // half: d
  kBit2By128,  // chunk: d
  kBit2Plain,  // no scales
  // Ternary weights. A chunk has the scale d, then each lane's 16 fields (runs of four weights) as
  // base-3 digits: one byte with the last field, and three words of five. It has no halves.
  kBase3,
  kQ4,  // half: d for each 32 columns
  kQ5,
  kQ8,
  kQ4K,  // chunk: d, dmin, a byte for each half. With the half's slot, that byte holds 2 scales and
         // 2 minimums.
  kQ5K,
  kQ6K,  // chunk: d; half: a byte for each 16 columns, the scale plus 128
  kF16,
  kBF16,
  kF32,
  kQ4Min,  // half: d for each 32 columns, then the minimum for each
  kQ5Min,
  kQ2K,    // chunk: d, dmin; half: a byte for each 16 columns, the scale and above it the minimum
  kQ3K,    // chunk: d, the upper 2 bits of each scale; half: their lower 4 bits
  kIQ4NL,  // half: d for each 32 columns
  kIQ4XS,  // chunk: d; half: a byte for each 32 columns, the scale plus 128
  kMXFP4,  // half: a byte for each 32 columns, the exponent
  kIQ1S,   // codebook_layout.h describes the layouts from here to kIQ3S
  kIQ1M,
  kIQ2XXS,
  kIQ2XS,
  kIQ2S,
  kIQ3XXS,
  kIQ3S,
};

ONEBIT_ANYWHERE constexpr bool is_codebook(Layout layout) { return layout >= Layout::kIQ1S; }

// Whether the layout's codes are indices into a table of 16 values.
ONEBIT_ANYWHERE constexpr bool is_tabulated(Layout layout) {
  return layout >= Layout::kIQ4NL && layout <= Layout::kMXFP4;
}

// The sizes from which a layout's offsets follow: bits per weight in the low and high bit planes,
// and the number of slots (16 bits of scale data for each row of a tile) per chunk and per half.
struct Format {
  int low_bits = 0;
  int high_bits = 0;
  int chunk_slots = 0;
  int half_slots = 0;
  int zero = 0;  // the code that stands for 0
  int tail_bytes = 0;

  ONEBIT_ANYWHERE constexpr int half_bytes() const {
    return 128 * (low_bits + high_bits) + kSlotBytes * half_slots;
  }
  ONEBIT_ANYWHERE constexpr int chunk_bytes() const { return half_at(2) + tail_bytes; }

  // Offsets within a chunk.
  ONEBIT_ANYWHERE constexpr int half_at(int half) const {
    return kSlotBytes * chunk_slots + half * half_bytes();
  }
  ONEBIT_ANYWHERE constexpr int high_at(int half) const { return half_at(half) + 128 * low_bits; }
  ONEBIT_ANYWHERE constexpr int slots_at(int half) const { return high_at(half) + 128 * high_bits; }

  // The size of a tile (16 rows). It may end with half a chunk (64 columns). Kernels then read on
  // into the next tile, and multiply what they find by zero activations.
  ONEBIT_ANYWHERE constexpr int tile_bytes(int columns) const {
    return (columns + kHalfColumns - 1) / kHalfColumns * (chunk_bytes() / 2);
  }
};

ONEBIT_ANYWHERE constexpr Format format_of(Layout layout) {
  switch (layout) {
    case Layout::kBit1: return {1, 0, 1, 0, 0};
    case Layout::kBit2By64: return {2, 0, 0, 1, 1};
    case Layout::kBit2By128: return {2, 0, 1, 0, 1};
    case Layout::kBit2Plain: return {2, 0, 0, 0, 1};
    case Layout::kBase3: return {0, 0, 14, 0, 1};
    case Layout::kQ4: return {4, 0, 0, 2, 8};
    case Layout::kQ5: return {4, 1, 0, 2, 16};
    case Layout::kQ8: return {8, 0, 0, 2, 128};
    case Layout::kQ4K: return {4, 0, 3, 1, 0};
    case Layout::kQ5K: return {4, 1, 3, 1, 0};
    case Layout::kQ6K: return {4, 2, 1, 2, 32};
    case Layout::kF16:
    case Layout::kBF16: return {16, 0, 0, 0, 0};
    case Layout::kF32: return {32, 0, 0, 0, 0};
    case Layout::kQ4Min: return {4, 0, 0, 4, 0};
    case Layout::kQ5Min: return {4, 1, 0, 4, 0};
    case Layout::kQ2K: return {2, 0, 2, 2, 0};
    case Layout::kQ3K: return {2, 1, 2, 1, 4};
    case Layout::kIQ4NL: return {4, 0, 0, 2, 0};
    case Layout::kIQ4XS: return {4, 0, 1, 1, 0};
    case Layout::kMXFP4: return {4, 0, 0, 1, 0};
    case Layout::kIQ1S: return {1, 0, 1, 2, 0};
    case Layout::kIQ1M: return {1, 0, 2, 2, 0, kTileRows};
    case Layout::kIQ2XXS: return {1, 1, 1, 0, 0};
    case Layout::kIQ2XS: return {1, 1, 1, 1, 0};
    case Layout::kIQ2S: return {1, 1, 1, 2, 0};
    case Layout::kIQ3XXS: return {2, 1, 1, 0, 0};
    case Layout::kIQ3S: return {2, 1, 2, 1, 0};
  }
  return {};
}

ONEBIT_ANYWHERE constexpr Layout layout_of(Type type) {
  switch (type) {
    case Type::kF32: return Layout::kF32;
    case Type::kF16: return Layout::kF16;
    case Type::kBF16: return Layout::kBF16;
    case Type::kQ8_0: return Layout::kQ8;
    case Type::kQ4_0: return Layout::kQ4;
    case Type::kQ5_0: return Layout::kQ5;
    case Type::kQ4_K: return Layout::kQ4K;
    case Type::kQ5_K: return Layout::kQ5K;
    case Type::kQ6_K: return Layout::kQ6K;
    case Type::kQ1_0: return Layout::kBit1;
    case Type::kQ2_0: return Layout::kBit2By64;
    case Type::kQ2_0_128:
    case Type::kPQ2_0:
    case Type::kTQ2_0: return Layout::kBit2By128;
    case Type::kPTQ1_0:
    case Type::kTQ1_0: return Layout::kBase3;
    case Type::kI2_S: return Layout::kBit2Plain;
    case Type::kQ4_1: return Layout::kQ4Min;
    case Type::kQ5_1: return Layout::kQ5Min;
    case Type::kQ2_K: return Layout::kQ2K;
    case Type::kQ3_K: return Layout::kQ3K;
    case Type::kIQ4_NL: return Layout::kIQ4NL;
    case Type::kIQ4_XS: return Layout::kIQ4XS;
    case Type::kMXFP4: return Layout::kMXFP4;
    case Type::kIQ1_S: return Layout::kIQ1S;
    case Type::kIQ1_M: return Layout::kIQ1M;
    case Type::kIQ2_XXS: return Layout::kIQ2XXS;
    case Type::kIQ2_XS: return Layout::kIQ2XS;
    case Type::kIQ2_S: return Layout::kIQ2S;
    case Type::kIQ3_XXS: return Layout::kIQ3XXS;
    case Type::kIQ3_S: return Layout::kIQ3S;
  }
  return Layout::kF32;
}

constexpr int kBase3Bits = 0;  // stands for base 3, whose digits are unpacked to whole bytes
constexpr int kSubBlockBits = 8;
constexpr int kNotInteger = -1;

// The code width with which decode multiplies this layout on int8 tensor cores: 1, 2, kBase3Bits,
// or kSubBlockBits for all layouts with a scale for each 16 or 32 columns. kNotInteger for floats.
ONEBIT_ANYWHERE constexpr int integer_bits(Layout layout) {
  switch (layout) {
    case Layout::kBase3: return kBase3Bits;
    case Layout::kBit1: return 1;
    case Layout::kBit2By64:
    case Layout::kBit2By128:
    case Layout::kBit2Plain: return 2;
    case Layout::kF16:
    case Layout::kBF16:
    case Layout::kF32: return kNotInteger;
    default: return kSubBlockBits;
  }
}

// The offset of a lane's word in a plane of `bits` bits a weight, where each lane has `bits` words.
ONEBIT_ANYWHERE constexpr int word_at(int bits, int lane, int word) {
  return bits <= 4 ? (lane * bits + word) * 4 : word / 4 * 512 + lane * 16 + word % 4 * 4;
}

// The byte offset of a row's 16 bits in a slot of scale data. Rows g and g + 8 share a word.
ONEBIT_ANYWHERE constexpr int slot_entry_at(int row) { return row % 8 * 4 + row / 8 * 2; }

// The offsets in a base-3 chunk of a lane's single byte and of its three words.
ONEBIT_ANYWHERE constexpr int base3_byte_at(int lane) { return kSlotBytes + lane; }
ONEBIT_ANYWHERE constexpr int base3_word_at(int lane, int word) {
  return 2 * kSlotBytes + word * 128 + lane * 4;
}

// The byte offset of a float weight in its half chunk (16 rows by 64 columns). Each run of four
// columns is stored in the order 0, 2, 1, 3, as the tensor cores take it.
ONEBIT_ANYWHERE constexpr int float_at(int bits, int row, int column) {
  const int pair = column / 16 * 4 + column % 2 * 2 + row / 8;
  const int byte = (pair * 2 + column / 2 % 2) * bits / 8;
  return word_at(bits, row % 8 * 4 + column / 4 % 4, byte / 4) + byte % 4;
}

// Rows of a weight matrix in the model file's own block format.
struct FileRows {
  const uint8_t* data;
  Type type;
  int rows;
  int columns;
  int row_bytes;
  int block_shift;  // log2 of the weights in a block
  int block_bytes;

  ONEBIT_ANYWHERE bool has(int row, int column) const { return row < rows && column < columns; }
  ONEBIT_ANYWHERE const uint8_t* block(int row, int column) const {
    return data + static_cast<size_t>(row) * row_bytes + (column >> block_shift) * block_bytes;
  }
};

}  // namespace onebit::gpu

#pragma once

// How matrices lie in the device's memory. Shared by the host and the kernels.
//
// A matrix is a list of tiles of 16 rows, and a tile is a list of chunks of 128 columns:
//
//   chunk = [slots] [half] [half]        half (64 columns) = [low plane] [high plane] [slots]
//
// A slot holds 16 bits of scales for each row. The planes hold codes in the order in which the 32 lanes of a warp feed
// tensor cores: in each step of 16 columns, lane 4g + t has columns 4t to 4t + 3 of rows g and g + 8. Those four codes
// of one row are a field, and take the same bits of the four bytes of one word.

#include <cstddef>
#include <cstdint>

#if defined(__CUDACC__) || defined(__HIP__)
#define ONEBIT_ANYWHERE __host__ __device__ inline
#else
#define ONEBIT_ANYWHERE inline
#endif

namespace onebit::gpu {

constexpr int kLanes = 32;
constexpr int kTileRows = 16;
constexpr int kChunkColumns = 128;
constexpr int kHalfColumns = 64;
constexpr int kSlotBytes = 32;

enum class Layout {
  kBit1,       // chunk: d
  kBit2By64,   // half: d
  kBit2By128,  // chunk: d
  kBit2Plain,  // no scales
  kBase3,      // chunk: d; a byte a lane with its last field; three words a lane of five fields each. No halves.
  kQ4,         // half: d for each 32 columns
  kQ5,
  kQ8,
  kQ4K,  // chunk: d, dmin, a byte for each half. With the half's slot, that byte holds 2 scales and 2 minimums.
  kQ5K,
  kQ6K,  // chunk: d; half: a byte for each 16 columns, the scale plus 128
  kF16,
  kBF16,
  kF32,
};

struct Format {
  int low_bits = 0;
  int high_bits = 0;
  int chunk_slots = 0;
  int half_slots = 0;
  int zero = 0;  // the code that stands for 0

  ONEBIT_ANYWHERE constexpr int half_bytes() const { return 128 * (low_bits + high_bits) + kSlotBytes * half_slots; }
  ONEBIT_ANYWHERE constexpr int chunk_bytes() const { return half_at(2); }

  // Offsets within a chunk.
  ONEBIT_ANYWHERE constexpr int half_at(int half) const { return kSlotBytes * chunk_slots + half * half_bytes(); }
  ONEBIT_ANYWHERE constexpr int high_at(int half) const { return half_at(half) + 128 * low_bits; }
  ONEBIT_ANYWHERE constexpr int slots_at(int half) const { return high_at(half) + 128 * high_bits; }

  // A tile may end with half a chunk. Kernels read on into the next tile, and multiply that by zeros.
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
  }
  return {};
}

constexpr int kBase3Bits = 0;  // its digits become whole bytes, which are not shifted
constexpr int kNotInteger = -1;

// The IntegerMethod of the matvec kernels that takes this layout, if one does.
ONEBIT_ANYWHERE constexpr int integer_bits(Layout layout) {
  switch (layout) {
    case Layout::kBase3: return kBase3Bits;
    case Layout::kBit1: return 1;
    case Layout::kBit2By64:
    case Layout::kBit2By128:
    case Layout::kBit2Plain: return 2;
    case Layout::kQ4:
    case Layout::kQ4K: return 4;
    default: return kNotInteger;
  }
}

// The offset of a lane's word in a plane of `bits` bits a weight, where each lane has `bits` words.
ONEBIT_ANYWHERE constexpr int word_at(int bits, int lane, int word) {
  return bits <= 4 ? (lane * bits + word) * 4 : word / 4 * 512 + lane * 16 + word % 4 * 4;
}

// The offset of a row's 16 bits in a slot: rows g and g + 8 share a word.
ONEBIT_ANYWHERE constexpr int slot_entry_at(int row) { return row % 8 * 4 + row / 8 * 2; }

// The offsets in a base-3 chunk of a lane's odd byte and of its words.
ONEBIT_ANYWHERE constexpr int base3_byte_at(int lane) { return kSlotBytes + lane; }
ONEBIT_ANYWHERE constexpr int base3_word_at(int lane, int word) { return 2 * kSlotBytes + word * 128 + lane * 4; }

// The offset of a float weight in its half. Tensor cores take a field's columns in the order 0, 2, 1, 3.
ONEBIT_ANYWHERE constexpr int float_at(int bits, int row, int column) {
  const int pair = column / 16 * 4 + column % 2 * 2 + row / 8;
  const int byte = (pair * 2 + column / 2 % 2) * bits / 8;
  return word_at(bits, row % 8 * 4 + column / 4 % 4, byte / 4) + byte % 4;
}

}  // namespace onebit::gpu

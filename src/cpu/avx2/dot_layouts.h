#pragma once

// The layouts that dot_product.cpp multiplies. Each interleaves the file blocks of eight rows word by word, so that a
// vector's 32-bit lane is a row, and is exactly as large as the file's type. A layout has:
//
//   Shape                      how its codes are summed
//   kColumns, kFileBytes       the size of one file block
//   pack(from, block, lane)    copies one row's file block in
//   codes(block, k)            columns 4k to 4k + 3, a byte each
//   scale(block, g), offset(block, g)    in group g, weight = scale * code + offset

#include "base/half.h"
#include "cpu/avx2/vectors.h"

namespace onebit::cpu::avx2 {

// Weights and activations share one scale for each group of columns. `kRun` vectors of products can be summed in 16
// bits, which takes kRun * 2 * 127 * the greatest code <= 32767.
template <int kGroupColumns, int kRunVectors, bool kSignedCodes = false>
struct DotShape {
  static constexpr int kGroup = kGroupColumns;
  static constexpr int kVectors = kGroupColumns / 4;
  static constexpr int kRun = kRunVectors;
  static constexpr bool kSigned = kSignedCodes;  // such a layout has no offset
};

template <int kWords, int kHalves>
struct Interleaved {
  uint32_t words[kWords][8];
  uint16_t halves[kHalves][8];

  ONEBIT_INLINE Ints word(int index) const { return load_ints(words[index]); }
  ONEBIT_INLINE Floats half(int index) const { return load_halves(halves[index]); }
  ONEBIT_INLINE void set_words(const uint8_t* from, int lane, int count = kWords) {
    for (int i = 0; i < count; ++i) words[i][lane] = load_unaligned<uint32_t>(from + 4 * i);
  }
  ONEBIT_INLINE void set_half(const uint8_t* from, int lane, int index = 0) {
    halves[index][lane] = load_unaligned<uint16_t>(from);
  }
};

// Exchanges the bits under `mask` with those `distance` above them.
ONEBIT_INLINE uint32_t swap_bits(uint32_t word, uint32_t mask, int distance) {
  const uint32_t differing = (word >> distance ^ word) & mask;
  return word ^ differing ^ differing << distance;
}

// A layout with one scale a block, in which code kZero stands for zero.
template <int kWords, int kZero, int kHalves = 1>
struct Centred {
  using Block = Interleaved<kWords, kHalves>;
  ONEBIT_INLINE static Floats scale(const Block& block, int /*group*/) { return block.half(0); }
  ONEBIT_INLINE static Floats offset(const Block& block, int /*group*/) { return block.half(0) * splat(-kZero); }
};

struct Q8Layout : Centred<8, 0> {
  using Shape = DotShape<32, 1, true>;
  static constexpr int kColumns = 32, kFileBytes = 34;
  static void pack(const uint8_t* from, Block& block, int lane) {
    block.set_half(from, lane);
    block.set_words(from + 2, lane);
  }
  ONEBIT_INLINE static Ints codes(const Block& block, int k) { return block.word(k); }
};

struct Q4Layout : Centred<4, 8> {
  using Shape = DotShape<32, 8>;
  static constexpr int kColumns = 32, kFileBytes = 18;
  static void pack(const uint8_t* from, Block& block, int lane) {
    block.set_half(from, lane);
    block.set_words(from + 2, lane);
  }
  ONEBIT_INLINE static Ints codes(const Block& block, int k) { return bits(block.word(k % 4), k / 4 * 4, 0x0F); }
};

// The fifth bit of column 4k + b moves to bit k of byte b of the last word.
struct Q5Layout : Centred<5, 16> {
  using Shape = DotShape<32, 4>;
  static constexpr int kColumns = 32, kFileBytes = 22;
  static void pack(const uint8_t* from, Block& block, int lane) {
    block.set_half(from, lane);
    block.set_words(from + 6, lane, 4);
    const auto fifth = load_unaligned<uint32_t>(from + 2);
    uint32_t moved = 0;
    for (int k = 0; k < 8; ++k) moved |= ((fifth >> 4 * k & 15) * 0x00204081U & 0x01010101U) << k;
    block.words[4][lane] = moved;
  }
  ONEBIT_INLINE static Ints codes(const Block& block, int k) {
    return bits(block.word(k % 4), k / 4 * 4, 0x0F) | bits(block.word(4), k - 4, 0x10);
  }
};

// Q4_K and Q5_K, in the file's order: three words of scales and minimums, eight of fifth bits if any, 32 of nibbles.
template <bool kFiveBits>
struct KLayout {
  static constexpr int kFirstNibbles = kFiveBits ? 11 : 3;
  using Block = Interleaved<kFirstNibbles + 32, 2>;
  using Shape = DotShape<32, kFiveBits ? 4 : 8>;
  static constexpr int kColumns = 256, kFileBytes = sizeof(Block) / 8;
  static void pack(const uint8_t* from, Block& block, int lane) {
    block.set_half(from, lane, 0);
    block.set_half(from + 2, lane, 1);
    block.set_words(from + 4, lane);
  }
  ONEBIT_INLINE static Ints codes(const Block& block, int k) {
    const Ints low = bits(block.word(kFirstNibbles + k / 16 * 8 + k % 8), k / 8 % 2 * 4, 0x0F);
    return kFiveBits ? low | bits(block.word(3 + k % 8), k / 8 - 4, 0x10) : low;
  }
  // `which` is 0 for the scale and 1 for the minimum.
  ONEBIT_INLINE static Floats six_bits(const Block& block, int which, int g) {
    const Ints four =
        g < 4 ? block.word(which) : bits(block.word(2), 4 * which, 0x0F) | bits(block.word(which), 2, 0x30);
    return _mm256_cvtepi32_ps(_mm256_srli_epi32(four, g % 4 * 8) & _mm256_set1_epi32(63));
  }
  ONEBIT_INLINE static Floats scale(const Block& block, int g) { return block.half(0) * six_bits(block, 0, g); }
  ONEBIT_INLINE static Floats offset(const Block& block, int g) { return -block.half(1) * six_bits(block, 1, g); }
};

// In the file's order: 32 words of nibbles, 16 of upper bit pairs, four of signed scales.
struct Q6KLayout {
  using Block = Interleaved<52, 1>;
  using Shape = DotShape<16, 2>;
  static constexpr int kColumns = 256, kFileBytes = 210;
  static void pack(const uint8_t* from, Block& block, int lane) {
    block.set_words(from, lane);
    block.set_half(from + 208, lane);
  }
  ONEBIT_INLINE static Ints codes(const Block& block, int k) {
    return bits(block.word(k / 32 * 16 + k % 16), k % 32 / 16 * 4, 0x0F) |
           bits(block.word(32 + k / 32 * 8 + k % 8), k % 32 / 8 * 2 - 4, 0x30);
  }
  ONEBIT_INLINE static Floats scale(const Block& block, int g) {
    const Ints signed_byte = _mm256_srai_epi32(_mm256_slli_epi32(block.word(48 + g / 4), 24 - g % 4 * 8), 24);
    return block.half(0) * _mm256_cvtepi32_ps(signed_byte);
  }
  ONEBIT_INLINE static Floats offset(const Block& block, int g) { return scale(block, g) * splat(-32); }
};

// Every ternary layout sums alike, so the same weights give the same bits whichever way they were packed.
using TernaryShape = DotShape<64, 16>;

// Two-bit codes: a word is 16 columns, with column 4s + b at bits 2s of byte b.
struct TwoBitCodes {
  using Shape = TernaryShape;
  template <class Block>
  ONEBIT_INLINE static Ints codes(const Block& block, int k) {
    return bits(load_ints(block.words[k / 4]), k % 4 * 2, 0x03);
  }
  // Word `index` from runs of 32 bytes that hold 128 columns, a quarter of them at each shift.
  ONEBIT_INLINE static uint32_t gather(const uint8_t* from, int index, bool high_bits_first) {
    const int quarter = high_bits_first ? 3 - index % 8 / 2 : index % 8 / 2;
    from += index / 8 * 32 + index % 2 * 16;
    uint32_t word = 0;
    for (int s = 0; s < 4; ++s) word |= (load_unaligned<uint32_t>(from + 4 * s) >> 2 * quarter & 0x03030303U) << 2 * s;
    return word;
  }
};

// Both Q2_0s and PQ2_0.
template <int kWeights>
struct Q2Layout : TwoBitCodes, Centred<kWeights / 16, 1> {
  static constexpr int kColumns = kWeights, kFileBytes = 2 + kWeights / 4;
  static void pack(const uint8_t* from, Interleaved<kWeights / 16, 1>& block, int lane) {
    block.set_half(from, lane);
    for (int i = 0; i < kWeights / 16; ++i) {
      const auto word = load_unaligned<uint32_t>(from + 2 + 4 * i);
      block.words[i][lane] = swap_bits(swap_bits(word, 0x00CC00CCU, 6), 0x0000F0F0U, 12);
    }
  }
};

struct TQ2Layout : TwoBitCodes, Centred<16, 1> {
  static constexpr int kColumns = 256, kFileBytes = 66;
  static void pack(const uint8_t* from, Block& block, int lane) {
    block.set_half(from + 64, lane);
    ONEBIT_UNROLL
    for (int i = 0; i < 16; ++i) block.words[i][lane] = gather(from, i, false);
  }
};

struct I2SLayout : TwoBitCodes {
  struct Block {
    uint32_t words[8][8];
  };
  static constexpr int kColumns = 128, kFileBytes = 32;
  static void pack(const uint8_t* from, Block& block, int lane) {
    ONEBIT_UNROLL
    for (int i = 0; i < 8; ++i) block.words[i][lane] = gather(from, i, true);
  }
  ONEBIT_INLINE static Floats scale(const Block& /*block*/, int /*group*/) { return splat(1); }
  ONEBIT_INLINE static Floats offset(const Block& /*block*/, int /*group*/) { return splat(-1); }
};

// Base 3. Tripling a byte brings its next digit to the top, which two comparisons then read. They compare signed bytes,
// so the top bit is flipped first; tripling keeps it flipped.
struct Base3Codes {
  using Shape = TernaryShape;
  ONEBIT_INLINE static Ints tripled(Ints v) { return _mm256_add_epi8(_mm256_add_epi8(v, v), v); }
  ONEBIT_INLINE static Ints digit(Ints v, int place) {
    v ^= _mm256_set1_epi8(-128);
    ONEBIT_UNROLL
    for (int i = 0; i < 4; ++i) v = i < place ? tripled(v) : v;
    return _mm256_abs_epi8(_mm256_add_epi8(_mm256_cmpgt_epi8(v, _mm256_set1_epi8(85 - 128)),
                                           _mm256_cmpgt_epi8(v, _mm256_set1_epi8(170 - 128))));
  }
};

struct TQ1Layout : Base3Codes, Centred<13, 1> {
  static constexpr int kColumns = 256, kFileBytes = 54;
  static void pack(const uint8_t* from, Block& block, int lane) {
    block.set_words(from, lane);
    block.set_half(from + 52, lane);
  }
  ONEBIT_INLINE static Ints codes(const Block& block, int k) {
    if (k < 40) return digit(block.word(k % 8), k / 8);
    return k < 60 ? digit(block.word(8 + k % 4), (k - 40) / 4) : digit(block.word(12), k - 60);
  }
};

// The two bytes of four digits are the second "half".
struct PTQ1Layout : Base3Codes, Centred<6, 1, 2> {
  static constexpr int kColumns = 128, kFileBytes = 28;
  static void pack(const uint8_t* from, Block& block, int lane) {
    block.set_words(from, lane);
    block.set_half(from + 24, lane, 1);
    block.set_half(from + 26, lane, 0);
  }
  ONEBIT_INLINE static Ints codes(const Block& block, int k) {
    if (k < 20) return digit(block.word(k % 4), k / 4);
    if (k < 30) return digit(block.word(4 + k % 2), (k - 20) / 2);
    const Ints pair = _mm256_cvtepu16_epi32(load_16_bytes(block.halves[1]));
    return digit(pair | _mm256_slli_epi32(tripled(pair), 16), (k - 30) * 2);
  }
};

}  // namespace onebit::cpu::avx2

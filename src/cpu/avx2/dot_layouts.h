#pragma once

// The layouts that dot_product.cpp multiplies. Each interleaves the file blocks of eight rows word by word, so that a
// vector's 32-bit lane is a row, and is exactly as large as the file's type. A layout has:
//
//   Shape                      how its codes are summed
//   kColumns, kFileBytes       the size of one file block
//   pack(from, block, lane)    copies one row's file block in
//   codes(block, k)            the k-th vector of codes: each lane holds the next columns of its row
//   scale(block, g), offset(block, g)    in group g, weight = scale * code + offset

#include "cpu/avx2/dot_input.h"

namespace onebit::cpu::avx2 {

// Weights and activations have one scale for each group of columns. `kRun` vectors of products can be summed in 16
// bits, which takes kRun * 2 * 127 * the greatest code <= 32767.
template <int kGroupColumns, int kRunVectors>
struct DotShape {
  using Group = ByteGroup<kGroupColumns>;
  static constexpr bool kWords = false;
  static constexpr int kGroup = kGroupColumns, kLaneColumns = 4, kVectors = kGroup / kLaneColumns, kRun = kRunVectors;
};

// Signed codes of 16 bits, and no offset.
struct WordShape {
  using Group = WordGroup;
  static constexpr bool kWords = true;
  static constexpr int kGroup = 32, kLaneColumns = 2, kVectors = kGroup / kLaneColumns, kRun = 1;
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

// A layout with one scale a block, in which code kZero stands for zero.
template <int kWords, int kZero>
struct Centred {
  using Block = Interleaved<kWords, 1>;
  ONEBIT_INLINE static Floats scale(const Block& block, int /*group*/) { return block.half(0); }
  ONEBIT_INLINE static Floats offset(const Block& block, int /*group*/) { return block.half(0) * splat(-kZero); }
};

// The middle bytes of each word change places, so that its low bytes are two neighbouring columns, and so are its high
// ones.
struct Q8Layout : Centred<8, 0> {
  using Shape = WordShape;
  static constexpr int kColumns = 32, kFileBytes = 34;
  static void pack(const uint8_t* from, Block& block, int lane) {
    block.set_half(from, lane);
    for (int i = 0; i < 8; ++i) {
      const auto word = load_unaligned<uint32_t>(from + 2 + 4 * i);
      block.words[i][lane] = (word & 0xFF0000FFU) | (word >> 8 & 0xFF00) | (word & 0xFF00) << 8;
    }
  }
  ONEBIT_INLINE static Ints codes(const Block& block, int k) {
    return _mm256_srai_epi16(k % 2 == 0 ? _mm256_slli_epi16(block.word(k / 2), 8) : block.word(k / 2), 8);
  }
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

}  // namespace onebit::cpu::avx2

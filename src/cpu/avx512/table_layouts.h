#pragma once

// The layouts that table_product.cpp multiplies. A vector's lane is one of a slab's 16 rows, and each layout is exactly
// as large as its file type.

#include "cpu/avx512/table_input.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kSlabs = kStripRows / kLanes;    // of a strip, which share each load of a table
constexpr uint32_t kTablePlaces = 0x30201000;  // each byte of a lane has its own table in the vector

// A run stores the indices of kParts parts of a strip. indices(slab, v) gives their v-th vector, ready for a byte
// permute. `fill` takes them from word(w), which has eight of each row's as nibbles.

template <class IndexKind>
struct NibbleRun {
  using Index = IndexKind;
  static constexpr int kParts = 1;
  Words words[kPartVectors / 2][kSlabs];

  ONEBIT_INLINE Words indices(int slab, int v) const { return bits(words[v / 2][slab], v % 2 * 4, 15) | kTablePlaces; }

  template <class Source>
  ONEBIT_INLINE void fill(int slab, const Source& word) {
    for (int w = 0; w < kPartVectors / 2; ++w) words[w][slab] = word(w);
  }
};

// Five digits in base 9 as a 16-bit fraction: multiplying by 9 pushes the next one out of the top. Four fractions, for
// the four bytes of a lane, make five vectors. The sixteenth vector is the four digits of one more.
struct BaseNineRun {
  using Index = BaseNineIndex;
  static constexpr int kParts = 2;
  Words fractions[3][kSlabs][2];  // for bytes 0 and 2, and for bytes 1 and 3
  uint16_t last[kSlabs][kLanes];

  ONEBIT_INLINE static Words times(Words pairs, uint32_t low, uint32_t high) {
    Words factors = Words{} + (low | high << 16);
    asm("" : "+v"(factors));  // or the compiler turns one multiplication into shifts and additions
    return low == 1 && high == 1 ? pairs : ONEBIT_BINARY(mullo_epi16, pairs, factors);
  }

  ONEBIT_INLINE Words indices(int slab, int v) const {
    constexpr uint32_t kPowers[] = {1, 9, 81, 729, 6561};
    Words digits[2];
    ONEBIT_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      const Words pairs =
          v < 15 ? times(fractions[v / 5][slab][odd], kPowers[v % 5], kPowers[v % 5])
                 : times(load_shorts(last[slab]) | load_shorts(last[slab]) << 16, kPowers[odd], kPowers[2 + odd]);
      digits[odd] = ONEBIT_BINARY(mulhi_epu16, pairs, Words{} + 0x00090009);
    }
    return digits[0] | digits[1] << 8 | kTablePlaces;
  }

  template <class Source>
  ONEBIT_INLINE void fill(int slab, const Source& word) {
    Words digits[kParts * kPartVectors];
    for (int w = 0; w < kPartVectors; ++w) {
      const Words codes = word(w);
      const Words nibbles = bits(codes, 0, 0x33) * 3 + bits(codes, 2, 0x33);
      digits[2 * w] = bits(nibbles, 0, 15);
      digits[2 * w + 1] = bits(nibbles, 4, 15);
    }
    for (int i = 0; i < 6; ++i) {
      Words numbers{};
      for (int v = i / 2 * 5; v < i / 2 * 5 + 5; ++v) numbers = numbers * 9 + (digits[v] >> i % 2 * 8 & 0x00FF00FF);
      fractions[i / 2][slab][i % 2] = fraction_of(numbers & 0xFFFF) | fraction_of(numbers >> 16) << 16;
    }
    Words number{};
    for (int byte = 0; byte < 4; ++byte) number = (number + (digits[15] >> 8 * byte & 255)) * 9;
    store(last[slab], _mm512_cvtepi32_epi16(as<Ints>(fraction_of(number))));
  }

  // The integer nearest the middle of [n, n + 1) * 65536 / 9^5, which is 1.11 wide and so holds it.
  ONEBIT_INLINE static Words fraction_of(Words number) {
    return as<Words>(_mm512_cvtps_epi32((to_floats(number) + 0.5F) * (65536.0F / 59049)));
  }
};

// A file type says where a block keeps its scale (kNoScale if it has none) and its codes. word(file, w) gives the
// block's w-th word of indices, where `file` has the words of the codes as they are in the file. Indices of two columns
// are their two-bit codes.

constexpr int kNoScale = -1;

struct Q1Type {
  using Run = NibbleRun<SignIndex>;
  static constexpr int kColumns = 128, kFileBytes = 18, kScaleAt = 0, kCodesAt = 2, kCodeWords = 4;
  ONEBIT_INLINE static Words word(const Words* file, int w) { return file[w]; }
};

// Both Q2_0s and PQ2_0.
template <int kWeights>
struct Q2Type : Q1Type {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = kWeights, kFileBytes = 2 + kWeights / 4, kCodeWords = kWeights / 16;
};

// The sixteen codes from column 16w on, where four(column) gives four of them, one a byte.
template <class Four>
ONEBIT_INLINE Words word_of_codes(int w, const Four& four) {
  Words word{};
  ONEBIT_UNROLL
  for (int byte = 0; byte < 4; ++byte) word |= four(16 * w + 4 * byte) * 0x01041040 >> 24 << 8 * byte;
  return word;
}

// Runs of 32 bytes that hold 128 columns, a quarter of them at each shift.
template <int kWeights, bool kHighBitsFirst>
struct QuarteredType {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = kWeights, kCodesAt = 0, kCodeWords = kWeights / 16;
  ONEBIT_INLINE static Words word(const Words* file, int w) {
    const int quarter = kHighBitsFirst ? 3 - w % 8 / 2 : w % 8 / 2;
    return word_of_codes(w, [&](int column) { return bits(file[column / 128 * 8 + column % 32 / 4], 2 * quarter, 3); });
  }
};

struct TQ2Type : QuarteredType<256, false> {
  static constexpr int kFileBytes = 66, kScaleAt = 64;
};

struct I2SType : QuarteredType<128, true> {
  static constexpr int kFileBytes = 32, kScaleAt = kNoScale;
};

// TQ1_0 and PTQ1_0: three ranges of bytes, each giving every byte's first digit, then every byte's second, and so on.
template <int kFirstRange>
struct Base3Type {
  using Run = BaseNineRun;
  static constexpr int kColumns = 8 * kFirstRange, kScaleAt = kFirstRange * 13 / 8, kFileBytes = kScaleAt + 2;
  static constexpr int kCodesAt = 0, kCodeWords = kFileBytes / 4;

  ONEBIT_INLINE static Words tripled(Words v) { return ONEBIT_BINARY(add_epi8, ONEBIT_BINARY(add_epi8, v, v), v); }

  ONEBIT_INLINE static Words digits(Words v, int place) {
    for (int i = 0; i < place; ++i) v = tripled(v);
    return ((v & 0x00FF00FF) * 3 >> 8 & 0x00030003) | ((v >> 8 & 0x00FF00FF) * 3 & 0x03000300);
  }

  static Words four(const Words* file, int column) {
    constexpr int kSecond = kFirstRange;
    constexpr int kThird = kSecond + kFirstRange / 2;
    if (column < 5 * kSecond) return digits(file[column % kFirstRange / 4], column / kFirstRange);
    if (const int j = column - 5 * kSecond; column < 5 * kThird) {
      return digits(file[(kSecond + j % (kFirstRange / 2)) / 4], j / (kFirstRange / 2));
    }
    const Words third = file[kThird / 4];  // four bytes, or two, which then give two digits each
    return digits(kFirstRange == 32 ? third : (third & 0xFFFF) | tripled(third) << 16,
                  (column - 5 * kThird) / (kFirstRange / 8));
  }

  ONEBIT_INLINE static Words word(const Words* file, int w) {
    return word_of_codes(w, [file](int column) { return four(file, column); });
  }
};

// One file block of every row of a strip, in the order in which it is read.
template <class Run, int kRuns, bool kScaled>
struct TableBlock {
  uint16_t scales[kStripRows];
  Run runs[kRuns];
  ONEBIT_INLINE Floats scale(int slab) const { return load_halves(scales + kLanes * slab); }
};

template <class Run, int kRuns>
struct TableBlock<Run, kRuns, false> {
  Run runs[kRuns];
  ONEBIT_INLINE static Floats scale(int /*slab*/) { return splat(1); }
};

}  // namespace onebit::cpu::ONEBIT_ISA

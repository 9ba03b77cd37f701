#pragma once

// The layouts that table_product.cpp multiplies. A vector's byte is one of a slab's 32 rows, and each layout is exactly
// as large as its file type.

#include "cpu/avx2/table_input.h"

namespace onebit::cpu::avx2 {

constexpr int kSlabRows = 32;
constexpr int kPair = kStripRows / kSlabRows;  // the slabs of a strip, which share each load of a table

// The order of bytes that two rounds of vector unpacking turn into the order of the rows.
constexpr int lane_of(int row) { return row % 8 / 4 * 16 + row / 8 * 4 + row % 4; }

// A run stores the indices of kParts parts. `fill` takes them from index(lookup).

template <class IndexKind>
struct NibbleRun {
  using Index = IndexKind;
  static constexpr int kParts = 1;
  uint8_t bytes[kPartLookups / 2][kSlabRows];

  ONEBIT_INLINE Ints indices(int lookup) const { return bits(load_ints(bytes[lookup / 2]), lookup % 2 * 4, 0x0F); }

  template <class Source>
  ONEBIT_INLINE void fill(const Source& index) {
    for (int i = 0; i < kPartLookups / 2; ++i) {
      _mm256_storeu_si256(reinterpret_cast<Ints*>(bytes[i]), index(2 * i) | _mm256_slli_epi16(index(2 * i + 1), 4));
    }
  }
};

// Five digits in base 9 as a 16-bit fraction: multiplying by 9 pushes the next one out of the top.
struct BaseNineRun {
  using Index = BaseNineIndex;
  static constexpr int kParts = 2, kWords = 13;
  uint16_t words[kWords][2][kSlabRows / 2];

  ONEBIT_INLINE Ints indices(int lookup) const {
    constexpr int16_t kPowers[] = {1, 9, 81, 729, 6561};
    Ints digits[2];
    ONEBIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      Ints fraction = load_ints(words[lookup / 5][half]);
      Ints power = _mm256_set1_epi16(kPowers[lookup % 5]);
      asm("" : "+x"(power));  // or the compiler turns one multiplication into shifts and additions
      if (lookup % 5 != 0) fraction = _mm256_mullo_epi16(fraction, power);
      digits[half] = _mm256_mulhi_epu16(fraction, _mm256_set1_epi16(9));
    }
    return _mm256_packus_epi16(digits[0], digits[1]);
  }

  template <class Source>
  ONEBIT_INLINE void fill(const Source& index) {
    for (int word = 0; word < kWords; ++word) {
      Ints numbers[2] = {};
      for (int lookup = 5 * word; lookup < 5 * word + 5; ++lookup) {
        const Ints digit = lookup < kParts * kPartLookups ? index(lookup) : Ints{};
        const Ints nine = _mm256_set1_epi16(9);
        numbers[0] = _mm256_add_epi16(_mm256_mullo_epi16(numbers[0], nine), _mm256_unpacklo_epi8(digit, Ints{}));
        numbers[1] = _mm256_add_epi16(_mm256_mullo_epi16(numbers[1], nine), _mm256_unpackhi_epi8(digit, Ints{}));
      }
      for (int half = 0; half < 2; ++half) {
        const Ints fractions = _mm256_packus_epi32(fraction_of(_mm256_unpacklo_epi16(numbers[half], Ints{})),
                                                   fraction_of(_mm256_unpackhi_epi16(numbers[half], Ints{})));
        _mm256_storeu_si256(reinterpret_cast<Ints*>(words[word][half]), fractions);
      }
    }
  }

  // The integer nearest the middle of [n, n + 1) * 65536 / 9^5, which is 1.11 wide and so holds it.
  ONEBIT_INLINE static Ints fraction_of(Ints number) {
    return _mm256_cvtps_epi32((_mm256_cvtepi32_ps(number) + splat(0.5F)) * splat(65536.0F / 59049));
  }
};

// A file type says where a block keeps its scale (kNoScale if it has none) and its codes, and reads one index from
// `bytes`, in which vector i holds byte i of the codes of every row.

constexpr int kNoScale = -1;

struct Q1Type {
  using Run = NibbleRun<SignIndex>;
  static constexpr int kColumns = 128, kFileBytes = 18, kScaleAt = 0, kCodesAt = 2, kCodeBytes = 16;
  ONEBIT_INLINE static Ints index(const Ints* bytes, int lookup) {
    return bits(bytes[lookup / 2], lookup % 2 * 4, 0x0F);
  }
};

// Both Q2_0s and PQ2_0.
template <int kWeights>
struct Q2Type : Q1Type {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = kWeights, kFileBytes = 2 + kWeights / 4, kCodeBytes = kWeights / 4;
};

// Runs of 32 bytes that hold 128 columns, a quarter of them at each shift.
ONEBIT_INLINE Ints quartered_index(const Ints* bytes, int lookup, bool high_bits_first) {
  const int quarter = high_bits_first ? 3 - lookup % 64 / 16 : lookup % 64 / 16;
  bytes += lookup / 64 * 32 + lookup % 16 * 2;
  return bits(bytes[0], 2 * quarter, 0x03) | _mm256_slli_epi16(bits(bytes[1], 2 * quarter, 0x03), 2);
}

struct TQ2Type {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = 256, kFileBytes = 66, kScaleAt = 64, kCodesAt = 0, kCodeBytes = 64;
  ONEBIT_INLINE static Ints index(const Ints* bytes, int lookup) { return quartered_index(bytes, lookup, false); }
};

struct I2SType {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = 128, kFileBytes = 32, kScaleAt = kNoScale, kCodesAt = 0, kCodeBytes = 32;
  ONEBIT_INLINE static Ints index(const Ints* bytes, int lookup) { return quartered_index(bytes, lookup, true); }
};

// TQ1_0 and PTQ1_0: three ranges of bytes, each giving every byte's first digit, then every byte's second, and so on.
template <int kFirstRange>
struct Base3Type {
  using Run = BaseNineRun;
  static constexpr int kColumns = 8 * kFirstRange, kCodeBytes = kFirstRange * 13 / 8;
  static constexpr int kFileBytes = kCodeBytes + 2, kScaleAt = kCodeBytes, kCodesAt = 0;

  ONEBIT_INLINE static Ints tripled(Ints v) { return _mm256_add_epi8(_mm256_add_epi8(v, v), v); }

  ONEBIT_INLINE static Ints digit(Ints v, int place) {
    for (int i = 0; i < place; ++i) v = tripled(v);
    v ^= _mm256_set1_epi8(-128);  // the comparisons are of signed bytes
    return _mm256_abs_epi8(_mm256_add_epi8(_mm256_cmpgt_epi8(v, _mm256_set1_epi8(85 - 128)),
                                           _mm256_cmpgt_epi8(v, _mm256_set1_epi8(170 - 128))));
  }

  ONEBIT_INLINE static Ints index(const Ints* bytes, int lookup) {
    const auto pair = [bytes](int first, int range, int column) {
      const Ints* at = bytes + first + column % range;
      return _mm256_add_epi8(tripled(digit(at[0], column / range)), digit(at[1], column / range));
    };
    constexpr int kSecond = kFirstRange;
    constexpr int kThird = kSecond + kFirstRange / 2;
    if (2 * lookup < 5 * kSecond) return pair(0, kFirstRange, 2 * lookup);
    if (2 * lookup < 5 * kThird) return pair(kSecond, kFirstRange / 2, 2 * lookup - 5 * kSecond);
    return pair(kThird, kFirstRange / 8, 2 * lookup - 5 * kThird);
  }
};

// One file block of every row of a strip, in the order in which it is read.
template <class Run, int kRuns, bool kScaled>
struct TableBlock {
  uint16_t scales[kStripRows];
  Run runs[kRuns][kPair];
  ONEBIT_INLINE Floats scale(int v) const { return load_halves(scales + 8 * v); }  // of rows 8v to 8v + 7
};

template <class Run, int kRuns>
struct TableBlock<Run, kRuns, false> {
  Run runs[kRuns][kPair];
  ONEBIT_INLINE static Floats scale(int /*v*/) { return splat(1); }
};

}  // namespace onebit::cpu::avx2

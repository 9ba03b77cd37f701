#pragma once

// Weight layouts for the LUT matmul, and how each file type is repacked into them. Each byte of a
// vector belongs to one row of a slab; lut_sums.h defines slabs and bands. Each layout is exactly
// as large as its file type.

#include "backends/cpu/simd/lut_sums.h"

namespace onebit::cpu::ONEBIT_ISA {

ONEBIT_INLINE Bytes byte_bits(Bytes v, int shift, uint8_t mask) {
  return as<Bytes>(bits(as<Words>(v), shift, mask));
}

// Returns each byte's low (0) or high (1) nibble. Arm can shift bytes, which saves the mask.
ONEBIT_INLINE Bytes nibbles(Bytes v, int which) {
  return kArm && which == 1 ? v >> 4 : byte_bits(v, 4 * which, 15);
}

// A Run type stores the 4-bit table indices of kBandRows weight rows, for kParts parts (32 lookups
// each), in the order in which they are read. indices(slab, lookup) returns one index for each row
// of a slab (half of those rows), and fill() packs a slab's from index(lookup). NibbleRun stores
// two indices in each byte.

template <class IndexKind>
struct NibbleRun {
  using Index = IndexKind;
  static constexpr int kParts = 1;
  uint8_t bytes[kPartLookups / 2][kPair][kSlabRows];

  ONEBIT_INLINE Bytes indices(int slab, int lookup) const {
    return nibbles(load<Bytes>(bytes[lookup / 2][slab]), lookup % 2);
  }

  template <class Source>
  ONEBIT_INLINE void fill(int slab, const Source& index) {
    for (int i = 0; i < kPartLookups / 2; ++i) {
      store(bytes[i][slab], index(2 * i) | as<Bytes>(as<Words>(index(2 * i + 1)) << 4));
    }
  }
};

// Has NibbleRun's interface, for TQ1_0 and PTQ1_0. A pair of ternary weights is a base-9 digit, and
// five digits form a 16-bit fraction. Multiplying by 9 shifts the next digit out of the top.
struct BaseNineRun {
  using Index = BaseNineIndex;
  static constexpr int kParts = 2, kWords = 13;
  uint16_t words[kWords][kPair][2][kSlabRows / 2];

  ONEBIT_INLINE Bytes indices(int slab, int lookup) const {
    constexpr uint16_t kPowers[] = {1, 9, 81, 729, 6561};
    Shorts digits[2];
    ONEBIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const auto fraction = load<Shorts>(words[lookup / 5][slab][half]);
      digits[half] = first_digit(
          lookup % 5 == 0 ? fraction : fraction * opaque(Shorts{} + kPowers[lookup % 5]));
    }
    return pack(digits[0], digits[1]);
  }

  // Returns the leading digit: the integer part of 9 times the fraction.
  ONEBIT_INLINE static Shorts first_digit(Shorts fraction) {
#if defined(__x86_64__)
    return as<Shorts>(ONEBIT_BINARY(mulhi_epu16, fraction, Shorts{} + 9));
#elif defined(__aarch64__)
    return vhaddq_u16(fraction, fraction >> 3) >> 12;
#else
    // The 1 is subtracted because the average below rounds up.
    const auto eighth = ONEBIT_BINARY(u16x8_sub_sat, fraction >> 3, Shorts{} + 1);
    return as<Shorts>(ONEBIT_BINARY(u16x8_avgr, fraction, eighth)) >> 12;
#endif
  }

  template <class Source>
  ONEBIT_INLINE void fill(int slab, const Source& index) {
    for (int word = 0; word < kWords; ++word) {
      Shorts numbers[2] = {};
      for (int lookup = 5 * word; lookup < 5 * word + 5; ++lookup) {
        const Bytes digit = lookup < kParts * kPartLookups ? index(lookup) : Bytes{};
        numbers[0] = numbers[0] * 9 + as<Shorts>(zip<0>(digit, Bytes{}));
        numbers[1] = numbers[1] * 9 + as<Shorts>(zip<1>(digit, Bytes{}));
      }
      for (int half = 0; half < 2; ++half) {
        const Words first = fraction_of(as<Words>(zip<0>(numbers[half], Shorts{})));
        const Words second = fraction_of(as<Words>(zip<1>(numbers[half], Shorts{})));
        store(words[word][slab][half],
              // The bias of 0x8000 is needed because pack() takes signed values.
              pack(first - 0x8000, second - 0x8000) ^ 0x8000);
      }
    }
  }

  // Encodes a five-digit number n as the integer nearest the middle of [n, n + 1) * 65536 / 9^5.
  // That interval is 1.11 wide, so the integer lies within it.
  ONEBIT_INLINE static Words fraction_of(Words number) {
    return rounded((to_floats(number) + 0.5F) * (65536.0F / 59049));
  }
};

// Each *Type struct below describes a file block: the byte offsets of its scale (kNoScale if it has
// none) and its codes. index(bytes, lookup) extracts one index for every row, where bytes[i] holds
// byte i of every row's codes.

constexpr int kNoScale = -1;

struct Q1Type {
  using Run = NibbleRun<SignIndex>;
  static constexpr int kColumns = 128, kFileBytes = 18, kScaleAt = 0, kCodesAt = 2, kCodeBytes = 16;
  ONEBIT_INLINE static Bytes index(const Bytes* bytes, int lookup) {
    return nibbles(bytes[lookup / 2], lookup % 2);
  }
};

// Q2_0 with 64 or 128 weights in a block, and PQ2_0.
template <int kWeights>
struct Q2Type : Q1Type {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = kWeights, kFileBytes = 2 + kWeights / 4,
                       kCodeBytes = kWeights / 4;
};

// Extracts an index for TQ2_0 and I2_S, where each 32 bytes hold 128 columns, 32 of them at each
// 2-bit position.
ONEBIT_INLINE Bytes quartered_index(const Bytes* bytes, int lookup, bool high_bits_first) {
  const int quarter = high_bits_first ? 3 - lookup % 64 / 16 : lookup % 64 / 16;
  bytes += lookup / 64 * 32 + lookup % 16 * 2;
  return byte_bits(bytes[0], 2 * quarter, 0x03) | byte_bits(bytes[1], 2 * quarter - 2, 0x0C);
}

struct TQ2Type {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = 256, kFileBytes = 66, kScaleAt = 64, kCodesAt = 0,
                       kCodeBytes = 64;
  ONEBIT_INLINE static Bytes index(const Bytes* bytes, int lookup) {
    return quartered_index(bytes, lookup, false);
  }
};

struct I2SType {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = 128, kFileBytes = 32, kScaleAt = kNoScale, kCodesAt = 0,
                       kCodeBytes = 32;
  ONEBIT_INLINE static Bytes index(const Bytes* bytes, int lookup) {
    return quartered_index(bytes, lookup, true);
  }
};

// TQ1_0 and PTQ1_0: three ranges of base-3 bytes. A range's columns are every byte's first digit,
// then every byte's second, and so on.
template <int kFirstRange>
struct Base3Type {
  using Run = BaseNineRun;
  static constexpr int kColumns = 8 * kFirstRange, kCodeBytes = kFirstRange * 13 / 8;
  static constexpr int kFileBytes = kCodeBytes + 2, kScaleAt = kCodeBytes, kCodesAt = 0;

  ONEBIT_INLINE static Bytes tripled(Bytes v) { return v + v + v; }

  ONEBIT_INLINE static Bytes digit(Bytes v, int place) {
    for (int i = 0; i < place; ++i) v = tripled(v);
    return -as<Bytes>((v > 85) + (v > 170));
  }

  ONEBIT_INLINE static Bytes index(const Bytes* bytes, int lookup) {
    const auto pair = [bytes](int first, int range, int column) {
      const Bytes* at = bytes + first + column % range;
      return tripled(digit(at[0], column / range)) + digit(at[1], column / range);
    };
    constexpr int kSecond = kFirstRange;
    constexpr int kThird = kSecond + kFirstRange / 2;
    if (2 * lookup < 5 * kSecond) return pair(0, kFirstRange, 2 * lookup);
    if (2 * lookup < 5 * kThird) return pair(kSecond, kFirstRange / 2, 2 * lookup - 5 * kSecond);
    return pair(kThird, kFirstRange / 8, 2 * lookup - 5 * kThird);
  }
};

// One file block of each of kBandRows weight rows, in the order in which the kernel reads it.
template <class Run, int kRuns, bool kScaled>
struct LutBlock {
  uint16_t scales[kBandRows];
  Run runs[kRuns];
  ONEBIT_INLINE Floats scale(int v) const { return load_fp16_fast(scales + kLanes * v); }
};

template <class Run, int kRuns>
struct LutBlock<Run, kRuns, false> {
  Run runs[kRuns];
  ONEBIT_INLINE static Floats scale(int /*v*/) { return splat(1); }
};

}  // namespace onebit::cpu::ONEBIT_ISA

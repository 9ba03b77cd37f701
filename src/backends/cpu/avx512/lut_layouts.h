#pragma once

// Weight layouts for the AVX-512 LUT matmul, and how each file type is repacked into them. A row
// panel is four slabs of 16 rows, and each 32-bit lane of a vector holds four indices of one row.
// Each layout is exactly as large as its file type.

#include "backends/cpu/avx512/lut_input.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kSlabs = kPanelRows / kLanes;  // slabs (16 rows each) in a row panel
// Added to the four 4-bit table indices in a lane, so that each selects its own 16-byte lookup
// table within a 64-byte vector.
constexpr uint32_t kTablePlaces = 0x30201000;

// A Run type stores a row panel's 4-bit table indices for kParts parts (32 lookups each).
// indices(slab, v) returns index vector v of a slab (16 rows), ready for a byte permute. fill()
// packs them from word(w), which returns eight nibble indices for each row. NibbleRun stores those
// nibbles unchanged.

template <class IndexKind>
struct NibbleRun {
  using Index = IndexKind;
  static constexpr int kParts = 1;
  Words words[kPartVectors / 2][kSlabs];

  ONEBIT_INLINE Words indices(int slab, int v) const {
    return bits(words[v / 2][slab], v % 2 * 4, 15) | kTablePlaces;
  }

  template <class Source>
  ONEBIT_INLINE void fill(int slab, const Source& word) {
    for (int w = 0; w < kPartVectors / 2; ++w) words[w][slab] = word(w);
  }
};

// Has NibbleRun's interface, but stores five trits (ternary weights) in each byte. Two vectors of
// bytes decode to five of table indices, by lookups instead of multiplications. A byte is 28 * pair
// + rest, where `pair` is its first two trits. Its top six bits look up that pair's index.
// Subtracting the looked-up value leaves, in the low six bits, a number whose remainder by 27 is
// the other three trits. The sixteenth index vector is stored as nibbles.
struct TritRun {
  using Index = TwoBitIndex<1>;
  static constexpr int kParts = 2;
  Words bytes[3][2][kSlabs];
  uint32_t last[kSlabs][kLanes / 2];  // index vector 15; rows 0 to 7 are in the low nibbles

  static constexpr int index_of(int pair) { return pair / 3 * 4 + pair % 3; }
  static constexpr int pair_of(int index) { return (index / 4 * 3 + index % 4) % 9; }
  static constexpr int least_left(int pair) { return (28 * pair - index_of(pair)) & 15; }

  template <auto kEntry>
  ONEBIT_INLINE static Words look_up_64(Words at) {
    return ONEBIT_BINARY(permutexvar_epi8, at, constant_bytes<kEntry>());
  }

  // For each byte of five trits, returns the value to subtract to leave only the last three. The
  // value's low nibble is the table index of the first two.
  ONEBIT_INLINE static Words taken(Words packed) {
    return look_up_64<[](int top) { return 28 * (top / 7 % 9) - least_left(top / 7 % 9); }>(
        packed >> 2);
  }

  // For each byte of five trits, returns the table index of the third and fourth, with the fifth
  // trit at bit kShift.
  template <int kShift>
  ONEBIT_INLINE static Words others(Words packed) {
    return look_up_64<[](int left) { return index_of(left % 27 / 3) | left % 3 << kShift; }>(
        ONEBIT_BINARY(sub_epi8, packed, taken(packed)));
  }

  ONEBIT_INLINE Words nibbles(int slab, int v) const {
    if (v == 15) {
      const auto both = as<Words>(_mm512_broadcast_i64x4(load<HalfInts>(last[slab])));
      return both >> vector_of<Words>([](int lane) { return lane / 8 * 4; });
    }
    const Words first = bytes[v / 5][0][slab];
    const Words second = bytes[v / 5][1][slab];
    switch (v % 5) {
      case 0: return taken(first);
      case 1: return others<4>(first);
      case 2: return taken(second);
      case 3: return others<6>(second);
      default: return (others<4>(first) | others<6>(second)) >> 4;
    }
  }

  ONEBIT_INLINE Words indices(int slab, int v) const {
    return bits(nibbles(slab, v), 0, 15) | kTablePlaces;
  }

  ONEBIT_INLINE static Words pack(Words first, Words second, Words trit) {
    const Words start = look_up_64<[](int index) { return 28 * pair_of(index); }>(first);
    const Words least = look_up_64<[](int index) { return least_left(pair_of(index)); }>(first);
    const Words wanted =
        look_up_64<[](int index) { return 27 + 3 * pair_of(index); }>(second) + trit;
    return start + look_up_64<[](int rest) { return rest % 27; }>(wanted - least);
  }

  template <class Source>
  ONEBIT_INLINE void fill(int slab, const Source& word) {
    Words all[kParts * kPartVectors];
    for (int w = 0; w < kPartVectors; ++w) {
      const Words codes = word(w);
      all[2 * w] = bits(codes, 0, 15);
      all[2 * w + 1] = bits(codes, 4, 15);
    }
    for (int i = 0; i < 6; ++i) {
      const Words* five = all + i / 2 * 5;
      bytes[i / 2][i % 2][slab] =
          pack(five[i % 2 * 2], five[i % 2 * 2 + 1], bits(five[4], i % 2 * 2, 3));
    }
    for (int row = 0; row < kLanes / 2; ++row)
      last[slab][row] = all[15][row] | all[15][row + kLanes / 2] << 4;
  }
};

// Each *Type struct below describes a file block: the byte offsets of its scale (kNoScale if it has
// none) and its codes. word(file, w) returns the block's w-th word of indices, given the codes'
// words as the file stores them. An index of two columns is their two 2-bit codes.

constexpr int kNoScale = -1;

struct Q1Type {
  using Run = NibbleRun<SignIndex>;
  static constexpr int kColumns = 128, kFileBytes = 18, kScaleAt = 0, kCodesAt = 2, kCodeWords = 4;
  ONEBIT_INLINE static Words word(const Words* file, int w) { return file[w]; }
};

// Q2_0 with 64 or 128 weights in a block, and PQ2_0.
template <int kWeights>
struct Q2Type : Q1Type {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = kWeights, kFileBytes = 2 + kWeights / 4,
                       kCodeWords = kWeights / 16;
};

// Packs the sixteen 2-bit codes from column 16w on into a word. four(column) returns four codes,
// one in each byte.
template <class Four>
ONEBIT_INLINE Words word_of_codes(int w, const Four& four) {
  Words word{};
  ONEBIT_UNROLL
  for (int byte = 0; byte < 4; ++byte)
    word |= four(16 * w + 4 * byte) * 0x01041040 >> 24 << 8 * byte;
  return word;
}

// TQ2_0 and I2_S: each 32 bytes hold 128 columns, 32 of them at each 2-bit position.
template <int kWeights, bool kHighBitsFirst>
struct QuarteredType {
  using Run = NibbleRun<TwoBitIndex<1>>;
  static constexpr int kColumns = kWeights, kCodesAt = 0, kCodeWords = kWeights / 16;
  ONEBIT_INLINE static Words word(const Words* file, int w) {
    const int quarter = kHighBitsFirst ? 3 - w % 8 / 2 : w % 8 / 2;
    return word_of_codes(w, [&](int column) {
      return bits(file[column / 128 * 8 + column % 32 / 4], 2 * quarter, 3);
    });
  }
};

struct TQ2Type : QuarteredType<256, false> {
  static constexpr int kFileBytes = 66, kScaleAt = 64;
};

struct I2SType : QuarteredType<128, true> {
  static constexpr int kFileBytes = 32, kScaleAt = kNoScale;
};

// TQ1_0 and PTQ1_0: three ranges of base-3 bytes. A range's columns are every byte's first digit,
// then every byte's second, and so on.
template <int kFirstRange>
struct Base3Type {
  using Run = TritRun;
  static constexpr int kColumns = 8 * kFirstRange, kScaleAt = kFirstRange * 13 / 8,
                       kFileBytes = kScaleAt + 2;
  static constexpr int kCodesAt = 0, kCodeWords = kFileBytes / 4;

  ONEBIT_INLINE static Words tripled(Words v) {
    return ONEBIT_BINARY(add_epi8, ONEBIT_BINARY(add_epi8, v, v), v);
  }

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
    // The last range has four bytes, or two. With two, each supplies two of the four codes.
    const Words third = file[kThird / 4];
    return digits(kFirstRange == 32 ? third : (third & 0xFFFF) | tripled(third) << 16,
                  (column - 5 * kThird) / (kFirstRange / 8));
  }

  ONEBIT_INLINE static Words word(const Words* file, int w) {
    return word_of_codes(w, [file](int column) { return four(file, column); });
  }
};

// One file block of all the rows of a panel, in the order in which the kernel reads it.
template <class Run, int kRuns, bool kScaled>
struct LutBlock {
  uint16_t scales[kPanelRows];
  Run runs[kRuns];
  ONEBIT_INLINE Floats scale(int slab) const { return load_fp16(scales + kLanes * slab); }
};

template <class Run, int kRuns>
struct LutBlock<Run, kRuns, false> {
  Run runs[kRuns];
  ONEBIT_INLINE static Floats scale(int /*slab*/) { return splat(1); }
};

}  // namespace onebit::cpu::ONEBIT_ISA

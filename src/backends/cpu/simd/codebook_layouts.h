#pragma once

// Weight layouts for the codebook types, IQ1 to IQ3, with the interface of dot_layouts.h. For each
// span of 32 columns, the low bytes of the codebook indices are stored four to a word. The span's
// signs are one word, in which bit k of byte b is the sign of column 4k + b.

#include "backends/cpu/simd/dot_layouts.h"

namespace onebit::cpu::ONEBIT_ISA {

// Looks up four codebook entries for each weight row. Byte e of `low` and of `high` form the index
// of entry e. levels(k) returns columns 4k to 4k + 3, one in each byte, as indices into
// Book::kLevels.
template <class Book>
class Entries {
 public:
  static constexpr int kEntryQuads = Book::kColumns / 4;

#ifdef __AVX512F__
  // An entry is 16 bits, kept as two planes of bytes and looked up with byte permutes. Gathers take
  // 2 to 20 times as long.
  ONEBIT_INLINE Entries(Words low, Words high) {
    const Words first = look_up<Book::kSize>(kPlanes.bytes[0], low, high);
    const Words second = look_up<Book::kSize>(kPlanes.bytes[1], low, high);
    pairs_[0] = (first & 0x00FF00FF) | (second << 8 & 0xFF00FF00);
    pairs_[1] = (first >> 8 & 0x00FF00FF) | (second & 0xFF00FF00);
  }

  ONEBIT_INLINE Words levels(int k) const {
    constexpr auto kFirstBits = [](int i) { return i % 8 / 4 * 32 + i % 4 * kBits; };
    const int entry = k / kEntryQuads;
    const Words places =
        constant_bytes<kFirstBits>() + (entry / 2 * 16 + k % kEntryQuads * 8) * 0x01010101U;
    return bits(ONEBIT_BINARY(multishift_epi64_epi8, places, pairs_[entry % 2]), 0,
                kBits == 2 ? 3 : 7);
  }

 private:
  static constexpr int kBits = 16 / Book::kColumns;

  struct alignas(64) Planes {
    uint8_t bytes[2][Book::kSize];
  };
  static constexpr Planes kPlanes = [] {
    Planes planes{};
    for (int entry = 0; entry < Book::kSize; ++entry) {
      for (int column = 0; column < Book::kColumns; ++column) {
        planes.bytes[column * kBits / 8][entry] |= kQuads<Book>.level(entry, column)
                                                   << column * kBits % 8;
      }
    }
    return planes;
  }();

  template <int kSize>
  ONEBIT_INLINE static Words look_up(const uint8_t* plane, Words low, Words high) {
    if constexpr (kSize == 128) {
      return as<Words>(
          _mm512_permutex2var_epi8(load<Ints>(plane), as<Ints>(low), load<Ints>(plane + 64)));
    } else {
      const __mmask64 upper =
          kSize == 256 ? _mm512_movepi8_mask(as<Ints>(low))
                       : _mm512_test_epi8_mask(as<Ints>(high), _mm512_set1_epi8(kSize / 512));
      return as<Words>(
          _mm512_mask_blend_epi8(upper, as<Ints>(look_up<kSize / 2>(plane, low, high)),
                                 as<Ints>(look_up<kSize / 2>(plane + kSize / 2, low, high))));
    }
  }

  Words pairs_[2];  // entries 0 and 2, and entries 1 and 3
#else
  ONEBIT_INLINE Entries(Words low, Words high) {
    ONEBIT_UNROLL
    for (int e = 0; e < 4; ++e) {
      const Words index = (low >> 8 * e & 255) | (high >> 8 * e & (Book::kSize / 256 - 1)) << 8;
#ifdef __AVX2__
      found_[e] = as<Words>(_mm256_i32gather_epi32(kSpread.words, as<Ints>(index), 4));
#else
      found_[e] = vector_of<Words>([&](int lane) { return kSpread.words[index[lane]]; });
#endif
    }
  }

  ONEBIT_INLINE Words levels(int k) const {
    return kEntryQuads == 1 ? found_[k] : bits(found_[k / 2], k % 2 * 4, 15);
  }

 private:
  // The codebook with one word for each entry, for gathers. Column c is in byte c % 4; columns 4 to
  // 7 are in the high nibbles.
  struct Spread {
    int words[Book::kSize];
  };
  static constexpr Spread kSpread = [] {
    Spread spread{};
    for (int entry = 0; entry < Book::kSize; ++entry) {
      for (int c = 0; c < Book::kColumns; ++c)
        spread.words[entry] |= kQuads<Book>.level(entry, c) << (c % 4 * 8 + c / 4 * 4);
    }
    return spread;
  }();

  Words found_[4];
#endif
};

// Moves the four `width`-bit fields at the bottom of each lane to the bottom of its four bytes. The
// bytes' other bits are garbage.
ONEBIT_INLINE Words fields_to_bytes(Words fields, int width) {
  fields |= fields << (8 - width);
  return fields | fields << (16 - 2 * width);
}

// IQ2_XXS, IQ2_XS and IQ3_XXS store seven signs for eight weights, and imply the eighth by parity.
// The repacked layout stores all eight, with the eighth XORed with a spare bit of other data. Given
// a word of 32 such signs, returns its four spare bits, the e-th at bit 25 + 2e.
ONEBIT_INLINE Words spare_bits(Words stored) {
  stored ^= stored << 16;
  stored ^= stored << 8;
  return (stored ^ stored << 1) & 0xAA000000;
}

// A repacked block has these fields, in this order. Sizes are for each span:
//
//   low bytes of the indices  one or two words
//   signs                     one word; absent in IQ1
//   high bits of the indices  kHighBytes; in IQ1 two spans share a word, a nibble of each byte
//   scales                    as in the file
//   d                         once for the block; IQ1_M keeps it among its scales
//
// The spare bits hold the scale in IQ2_XXS, IQ3_XXS and IQ1_S, the indices' ninth bits in IQ2_XS,
// and the signs in IQ1_M. In IQ1 the spare bits are the top bits of those nibbles.
template <Type kType, class Book, int kFileBytes, int kMaxAbs, int kGroupColumns,
          int kHighBytes = 0>
struct CodebookLayout : Span<256, kFileBytes, 0>, TabulatedCodes<kMaxAbs> {
  using Block = Interleaved<kFileBytes>;
  using Found = Entries<Book>;
  using Span<256, kFileBytes, 0>::block, Span<256, kFileBytes, 0>::span;
  static constexpr int kGroup = kGroupColumns, kIndexWords = 8 / Book::kColumns;
  static constexpr bool kIQ1 = is_iq1(kType);
  static constexpr bool kSevenSigns =
      kType == Type::kIQ2_XXS || kType == Type::kIQ2_XS || kType == Type::kIQ3_XXS;
  static constexpr int kSignsAt = 32 * kIndexWords, kHighAt = kSignsAt + (kIQ1 ? 0 : 32);
  static constexpr int kScalesAt = kHighAt + 8 * kHighBytes, kDAt = kFileBytes - 2;

  static void pack_span(const uint8_t* from, Block& to, int lane, int s, uint32_t& high) {
    uint32_t low[kIndexWords] = {};
    uint32_t signs = 0;
    uint32_t spare = 0;
    const uint32_t scale = codebook_scale(kType, from, 2 * s);
    if (!kIQ1 || s % 2 == 0) high = 0;
    ONEBIT_UNROLL
    for (int e = 0; e < 4 * kIndexWords; ++e) {
      const uint32_t index = codebook_index(kType, from, 4 * kIndexWords * s + e);
      low[e / 4] |= (index & 255) << e % 4 * 8;
      high |= index >> 8 << (kIQ1 ? 8 * e + s % 2 * 4 : e * 2 / kIndexWords);
      if (e >= 4) continue;
      const uint32_t octet = codebook_signs(kType, from, 4 * s + e);
      signs |= spread_bits(octet, 2) << 2 * e;
      spare |= (kType == Type::kIQ2_XS ? index >> 8 : scale >> (e % 2 * 2 + e / 2) & 1)
               << (25 + 2 * e);
      if (kIQ1)
        high |= (kType == Type::kIQ1_M || e == 3 ? octet & 1 : scale >> e & 1)
                << (8 * e + s % 2 * 4 + 3);
    }
    for (int w = 0; w < kIndexWords; ++w) to.set(4 * (kIndexWords * s + w), lane, low[w]);
    if (!kIQ1) to.set(kSignsAt + 4 * s, lane, kSevenSigns ? signs ^ spare : signs);
    if (kIQ1) to.set(kHighAt + s / 2 * 4, lane, high);
    if (kHighBytes == 1) to.set(kHighAt + s, lane, static_cast<uint8_t>(high));
  }

  static void pack(const uint8_t* from, Block& to, int lane) {
    uint32_t high = 0;
    for (int s = 0; s < 8; ++s) pack_span(from, to, lane, s, high);
    if (kType == Type::kIQ1_M) return to.template copy<uint16_t>(from, lane, kScalesAt, kFileBytes);
    to.template copy<uint8_t>(from + 2, lane, kScalesAt, kDAt);
    to.set(kDAt, lane, load<uint16_t>(from));
  }

  ONEBIT_INLINE Words nibbles() const { return block.word(kHighAt + span / 2 * 4) >> span % 2 * 4; }

  ONEBIT_INLINE Words find_spare() const {
    if constexpr (kIQ1) return bits(nibbles(), 3, 1);
    return kSevenSigns ? spare_bits(block.word(kSignsAt + 4 * span)) : Words{};
  }

  ONEBIT_INLINE Words find_signs() const {
    if constexpr (kType == Type::kIQ1_S) return 0 - (spare >> 24);
    if constexpr (kType == Type::kIQ1_M) {
      const Words pairs = spare | spare >> 6;
      return ((pairs | pairs >> 12) & 0x55) * 0x03030303;
    }
    return block.word(kSignsAt + 4 * span) ^ spare;
  }

  ONEBIT_INLINE Found find_entries(int w) const {
    Words high{};
    if constexpr (kIQ1) high = nibbles();
    if constexpr (kType == Type::kIQ2_XS) high = fields_to_bytes(spare >> 25, 2);
    if constexpr (kType == Type::kIQ2_S) high = fields_to_bytes(block.byte(kHighAt + span), 2);
    if constexpr (kType == Type::kIQ3_S)
      high = fields_to_bytes(block.byte(kHighAt + span) >> 4 * w & 15, 1);
    return {block.word(4 * (kIndexWords * span + w)), high};
  }

  static constexpr int code_of(int nibble) {
    return codebook_value(kType, Book::kLevels, nibble % 8, nibble >= 8) +
           TabulatedCodes<kMaxAbs>::kZero;
  }

  ONEBIT_INLINE Words codes(int k) const {
    const Words levels = kIndexWords == 1 ? first.levels(k) : (k < 4 ? first : last).levels(k % 4);
    return look_up_nibbles<code_of>(levels | bits(signs, k - 3, 8));
  }

  ONEBIT_INLINE Words small_scale(int g) const {
    if constexpr (kType == Type::kIQ1_S) return (spare | spare >> 7 | spare >> 14) & 7;
    if constexpr (kType == Type::kIQ1_M)
      return block.two_bytes(kScalesAt + span / 2 * 2) >> (span % 2 * 6 + 3 * g) & 7;
    if constexpr (kType == Type::kIQ3_S)
      return block.byte(kScalesAt + span / 2) >> span % 2 * 4 & 15;
    if constexpr (kGroup == 16) return block.byte(kScalesAt + span) >> 4 * g & 15;
    return (spare >> 25 | spare >> 28) & 15;
  }

  ONEBIT_INLINE Floats d() const {
    if constexpr (kType != Type::kIQ1_M) return block.half(kDAt);
    using Fp16Vector = uint16_t __attribute__((vector_size(2 * kLanes)));
    Fp16Vector whole{};
    ONEBIT_UNROLL
    for (int i = 0; i < 4; ++i)
      whole |= load<Fp16Vector>(block.field(kScalesAt + 2 * i)) >> 12 << 4 * i;
    return load_fp16(&whole);
  }

  ONEBIT_INLINE Floats scale(int g) const {
    return d() * codebook_unit(kType) * to_floats(2 * small_scale(g) + 1);
  }

  ONEBIT_INLINE CodebookLayout(Span<256, kFileBytes, 0> place)
      : Span<256, kFileBytes, 0>(place),
        spare(find_spare()),
        signs(find_signs()),
        first(find_entries(0)),
        last(kIndexWords == 1 ? first : find_entries(1)) {}

  Words spare;
  Words signs;
  Found first;
  Found last;
};

using IQ1SLayout = CodebookLayout<Type::kIQ1_S, IQ1Book, 50, 9, 32, 2>;
using IQ1MLayout = CodebookLayout<Type::kIQ1_M, IQ1Book, 56, 9, 16, 2>;
using IQ2XXSLayout = CodebookLayout<Type::kIQ2_XXS, IQ2XXSBook, 66, 43, 32>;
using IQ2XSLayout = CodebookLayout<Type::kIQ2_XS, IQ2XSBook, 74, 43, 16>;
using IQ2SLayout = CodebookLayout<Type::kIQ2_S, IQ2SBook, 82, 43, 16, 1>;
using IQ3XXSLayout = CodebookLayout<Type::kIQ3_XXS, IQ3XXSBook, 98, 62, 32>;
using IQ3SLayout = CodebookLayout<Type::kIQ3_S, IQ3SBook, 110, 15, 32, 1>;

}  // namespace onebit::cpu::ONEBIT_ISA

#pragma once

// The device layouts of the codebook types, IQ1 to IQ3, and how a lane reads them. Kernels run this
// code, and so do host tests. layout.h defines planes, slots and fields.
//
// A codebook entry of 4 weights is one field of one lane. An entry of 8 is a field of each of a
// pair of lanes. The low plane has eight bytes for each such lane or pair: the low bits of its
// codebook indices. The high plane has a word of signs for each lane: see sign_bit.
//
// Where a file stores seven signs for eight weights, the plane has the eighth too, but XORed with a
// spare bit, which the parity of all eight recovers. This gives each pair of lanes a spare byte.
// Where that byte holds scales, the first pair of four lanes has row g's and the second row g +
// 8's.
//
//   layout   chunk's slots            half's slots                       spare byte
//   IQ1_S    d                        per pair: 3 high bits a field (*)  2 scales and signs
//   IQ1_M    d, 2 bits of each scale  per pair: 3 high bits a field (*)  a sign per field
//   IQ2_XXS  d                                                           2 scales
//   IQ2_XS   d                        4 scales                           a high bit per field
//   IQ2_S    d                        4 scales; per pair: 2 high bits a field
//   IQ3_XXS  d                                                           2 scales
//   IQ3_S    d, 4 scales              per lane: a high bit a field
//
// (*) The top byte of this word is the spare byte. IQ1_M's tail has a byte for each row, with the
// third bit of each of its scales.

#include "backends/gpu/layout.h"
#include "quant/codebooks.h"

namespace onebit::gpu {

template <Type kItsType, class ItsBook>
struct Codebook {
  static constexpr Type kType = kItsType;
  using Book = ItsBook;
};

template <Layout kLayout>
struct CodebookOf;
template <>
struct CodebookOf<Layout::kIQ1S> : Codebook<Type::kIQ1_S, IQ1Book> {};
template <>
struct CodebookOf<Layout::kIQ1M> : Codebook<Type::kIQ1_M, IQ1Book> {};
template <>
struct CodebookOf<Layout::kIQ2XXS> : Codebook<Type::kIQ2_XXS, IQ2XXSBook> {};
template <>
struct CodebookOf<Layout::kIQ2XS> : Codebook<Type::kIQ2_XS, IQ2XSBook> {};
template <>
struct CodebookOf<Layout::kIQ2S> : Codebook<Type::kIQ2_S, IQ2SBook> {};
template <>
struct CodebookOf<Layout::kIQ3XXS> : Codebook<Type::kIQ3_XXS, IQ3XXSBook> {};
template <>
struct CodebookOf<Layout::kIQ3S> : Codebook<Type::kIQ3_S, IQ3SBook> {};

ONEBIT_ANYWHERE constexpr bool is_iq2(Layout layout) {
  return layout >= Layout::kIQ2XXS && layout <= Layout::kIQ2S;
}

// The bit of a lane's word of signs that is set if weight i of `field` is negative. Kernels decode
// an IQ2 field as four nibbles, and an IQ3 field as four bytes.
ONEBIT_ANYWHERE constexpr int sign_bit(Layout layout, int field, int i) {
  return is_iq2(layout) ? field / 4 * 16 + 4 * i + field % 4 : 8 * i + field;
}

// The entries of a layout's codebook, or 0 if it has none.
ONEBIT_ANYWHERE constexpr int book_size(Layout layout) {
  switch (layout) {
    case Layout::kIQ1S:
    case Layout::kIQ1M: return IQ1Book::kSize;
    case Layout::kIQ2XXS: return IQ2XXSBook::kSize;
    case Layout::kIQ2XS: return IQ2XSBook::kSize;
    case Layout::kIQ2S: return IQ2SBook::kSize;
    case Layout::kIQ3XXS: return IQ3XXSBook::kSize;
    case Layout::kIQ3S: return IQ3SBook::kSize;
    default: return 0;
  }
}

// Looks up four weights' levels. The table is in global memory; at 8 KiB or less it stays in L1.
template <class Book>
ONEBIT_ANYWHERE uint32_t book_quad(uint32_t index) {
  static constexpr Quads<Book> kTable = kQuads<Book>;
  return kTable.quads[index];
}

// Consecutive words, aligned so that the device reads them with one load.
template <int kCount>
struct alignas(4 * kCount) WordRun {
  uint32_t words[kCount];
};

template <int kCount>
ONEBIT_ANYWHERE WordRun<kCount> words_at(const uint8_t* base, int index) {
  return reinterpret_cast<const WordRun<kCount>*>(base)[index];
}

// Decodes one lane's part of half a chunk (16 rows by 64 columns): eight fields of four weights.
// Lane 4g + t has rows g and g + 8. Where a result covers both, row g is in the low 16 bits.
template <Layout kLayout>
class CodebookHalf {
 public:
  using Book = typename CodebookOf<kLayout>::Book;
  static constexpr Type kType = CodebookOf<kLayout>::kType;

  ONEBIT_ANYWHERE CodebookHalf(const uint8_t* chunk, int half, int lane) : side_(lane % 2) {
    constexpr Format kFormat = format_of(kLayout);
    const uint8_t* slots = chunk + kFormat.slots_at(half);
    const auto slot = [lane](const uint8_t* at) { return words_at<1>(at, lane / 4).words[0]; };
    const bool second = lane % 4 >= 2;
    low_ = words_at<2>(chunk + kFormat.half_at(half), Book::kColumns == 8 ? lane / 2 : lane);
    if constexpr (is_iq1(kType)) {
      const WordRun<2> quad = words_at<2>(slots, lane / 4);
      high_ = second ? quad.words[1] : quad.words[0];
      scales_ = quad.words[0] >> 24 | quad.words[1] >> 24 << 16;
    } else if constexpr (kLayout == Layout::kIQ2S || kLayout == Layout::kIQ3S) {
      signs_ = words_at<1>(chunk + kFormat.high_at(half), lane).words[0];
      high_ =
          kLayout == Layout::kIQ2S ? slot(slots + kSlotBytes) >> (second ? 16 : 0) : slots[lane];
      scales_ = kLayout == Layout::kIQ2S ? slot(slots) : slot(chunk + kSlotBytes) >> 8 * half;
    } else if constexpr (kLayout == Layout::kIQ2XS) {
      const WordRun<2> pair = words_at<2>(chunk + kFormat.high_at(half), lane / 2);
      high_ = pair.words[0] ^ pair.words[1];
      high_ ^= high_ << 8;
      high_ ^= high_ << 4;
      signs_ = side_ == 0 ? pair.words[0] : pair.words[1] ^ (high_ & 0xF000F000);
      scales_ = slot(slots);
    } else {
      const WordRun<4> quad = words_at<4>(chunk + kFormat.high_at(half), lane / 4);
      const uint32_t first = quad.words[0] ^ quad.words[1];
      const uint32_t last = quad.words[2] ^ quad.words[3];
      signs_ = words_at<1>(chunk + kFormat.high_at(half), lane).words[0];
      if constexpr (kLayout == Layout::kIQ2XXS) {
        const uint32_t both = permute(first, last, 0x6420) ^ permute(first, last, 0x7531);
        scales_ = both ^ both << 4;  // in the upper nibble of each byte
        signs_ ^= permute(scales_, 0, second ? 0x3322 : 0x1100) & side_ * 0xF000F000;
      } else {
        const uint32_t both = permute(first, last, 0x5410) ^ permute(first, last, 0x7632);
        scales_ = both ^ both >> 8;
        signs_ ^= scales_ << (second ? 8 : 24) & side_ * 0xFF000000;
      }
    }
    if constexpr (kLayout == Layout::kIQ1M) {
      const uint32_t thirds = read16(chunk + kFormat.half_at(2) + lane / 4 * 2);
      scales_ = slot(chunk + kSlotBytes) >> 8 * half & 0x00FF00FF;
      scales_ |= (((thirds & 255) | thirds >> 8 << 16) >> 4 * half & 0x000F000F) << 8;
    }
  }

  // A field is four adjacent weights of one row. Its codebook index has byte `field % 4` of
  // low_word(field) as its low 8 bits, and high_bits(field) above them.
  ONEBIT_ANYWHERE uint32_t low_word(int field) const {
    return field < 4 ? low_.words[0] : low_.words[1];
  }

  ONEBIT_ANYWHERE uint32_t high_bits(int field) const {
    constexpr int kHighBits = Book::kSize == 2048 ? 3 : Book::kSize / 512;
    const int first = kLayout == Layout::kIQ2XS ? sign_bit(kLayout, field, 3) : field * kHighBits;
    return high_ >> first & ((1 << kHighBits) - 1);
  }

  // Returns a word whose nibble i is the index in Book::kLevels of the field's weight i.
  ONEBIT_ANYWHERE uint32_t quad(int field) const {
    const uint32_t index = (low_word(field) >> field % 4 * 8 & 255) | high_bits(field) << 8;
    return book_quad<Book>(Book::kColumns == 8 ? 2 * index + side_ : index);
  }

  // See sign_bit. Not for IQ1.
  ONEBIT_ANYWHERE uint32_t signs() const { return signs_; }

  // For IQ1, which shifts a field's four weights together: 1 if each is its codebook level minus 1,
  // and 0 if it is its level plus 1.
  ONEBIT_ANYWHERE uint32_t lowered(int field) const {
    return (kLayout == Layout::kIQ1M ? high_ >> (24 + field)
                                     : scales_ >> (field % 2 * 16 + field / 4 * 4 + 3)) &
           1;
  }

  // The integer scales of both rows for one step of 16 columns.
  ONEBIT_ANYWHERE uint32_t scales(int step) const {
    if constexpr (kLayout == Layout::kIQ1M)
      return (scales_ >> 2 * step & 0x00030003) | (scales_ >> (6 + step) & 0x00040004);
    if constexpr (kLayout == Layout::kIQ2XS || kLayout == Layout::kIQ2S)
      return scales_ >> 4 * step & 0x000F000F;
    if constexpr (kLayout == Layout::kIQ2XXS) return scales_ >> (step / 2 * 8 + 4) & 0x000F000F;
    return scales_ >> step / 2 * 4 & (kLayout == Layout::kIQ1S ? 0x00070007 : 0x000F000F);
  }

  // Weight i of the four in `field`, divided by the block's FP16 scale d.
  ONEBIT_ANYWHERE float value(int field, int i) const {
    const uint32_t minus =
        is_iq1(kType) ? lowered(field) : signs() >> sign_bit(kLayout, field, i) & 1;
    return codebook_unit(kType) * (2 * (scales(field / 2) >> field % 2 * 16 & 15) + 1) *
           codebook_value(kType, Book::kLevels, quad(field) >> 4 * i & 15, minus != 0);
  }

 private:
  // Byte i of the result is byte n of `low` and then `high`, where n is nibble i of `choices`.
  static ONEBIT_ANYWHERE uint32_t permute(uint32_t low, uint32_t high, uint32_t choices) {
#ifdef __CUDA_ARCH__
    return __byte_perm(low, high, choices);
#else
    uint32_t result = 0;
    for (int i = 0; i < 4; ++i, choices >>= 4)
      result |= (((choices & 4) == 0 ? low : high) >> 8 * (choices & 3) & 255) << 8 * i;
    return result;
#endif
  }

  uint32_t side_;
  WordRun<2> low_;
  uint32_t high_ = 0;
  uint32_t signs_ = 0;
  uint32_t scales_ = 0;
};

// One weight of a chunk (16 rows by 128 columns), divided by the block's FP16 scale d.
ONEBIT_ANYWHERE float codebook_weight(Layout layout, const uint8_t* chunk, int row, int column) {
  const int half = column / kHalfColumns;
  const int lane = row % 8 * 4 + column / 4 % 4;
  const int field = column / 16 % 4 * 2 + row / 8;
  switch (layout) {
    case Layout::kIQ1S:
      return CodebookHalf<Layout::kIQ1S>(chunk, half, lane).value(field, column % 4);
    case Layout::kIQ1M:
      return CodebookHalf<Layout::kIQ1M>(chunk, half, lane).value(field, column % 4);
    case Layout::kIQ2XXS:
      return CodebookHalf<Layout::kIQ2XXS>(chunk, half, lane).value(field, column % 4);
    case Layout::kIQ2XS:
      return CodebookHalf<Layout::kIQ2XS>(chunk, half, lane).value(field, column % 4);
    case Layout::kIQ2S:
      return CodebookHalf<Layout::kIQ2S>(chunk, half, lane).value(field, column % 4);
    case Layout::kIQ3XXS:
      return CodebookHalf<Layout::kIQ3XXS>(chunk, half, lane).value(field, column % 4);
    default: return CodebookHalf<Layout::kIQ3S>(chunk, half, lane).value(field, column % 4);
  }
}

}  // namespace onebit::gpu

#pragma once

// Reads the integer codes and the scales of quantized weights (see layout.h). A weight is
// scale * Codes::kUnit * (code - Codes::kZero) - minimum. Matvec multiplies the codes as they are,
// and GEMM converts them to FP16.

#include "backends/gpu/codebook_layout.h"
#include "backends/gpu/cuda_hip/common.cuh"
#include "backends/gpu/cuda_hip/vendor/bytes.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// This lane's two 16-bit entries in a slot of scale data: lane 4g + t gets rows g and g + 8.
ONEBIT_DEVICE uint32_t slot_word(const uint8_t* slot) {
  return at<uint32_t>(slot + lane_index() / 4 * 4);
}

template <int kBits>
ONEBIT_DEVICE void load_plane(const uint8_t* plane, uint32_t (&words)[kBits]) {
  const int lane = lane_index();
  if constexpr (kBits == 1) {
    words[0] = at<uint32_t>(plane + word_at(1, lane, 0));
  } else if constexpr (kBits == 2) {
    const uint2 v = at<uint2>(plane + word_at(2, lane, 0));
    words[0] = v.x, words[1] = v.y;
  } else {
#pragma unroll
    for (int i = 0; i < kBits; i += 4) {
      const uint4 v = at<uint4>(plane + word_at(kBits, lane, i));
      words[i] = v.x, words[i + 1] = v.y, words[i + 2] = v.z, words[i + 3] = v.w;
    }
  }
}

// Converts the `bits`-bit integers at bit `place` of each 16-bit half of `word` to FP16, minus
// `zero`. The bits are not shifted: they become the mantissa of a number whose exponent makes their
// lowest bit worth 1.
ONEBIT_DEVICE half2 small_integers(uint32_t word, int place, int bits, int zero) {
  const uint32_t base = ((25 - place) << 10) * 0x10001;
  const uint32_t biased = mask_and_flip(word, (((1 << bits) - 1) << place) * 0x10001, base);
  return __hsub2(bits_as<half2>(biased), bits_as<half2>(base + (zero << place) * 0x10001));
}

ONEBIT_ANYWHERE constexpr bool has_minimums(Layout layout) {
  return layout == Layout::kQ4K || layout == Layout::kQ5K || layout == Layout::kQ2K ||
         layout == Layout::kQ4Min || layout == Layout::kQ5Min;
}

// Whether each 16 columns have their own scale. Otherwise at least 32 share one.
ONEBIT_ANYWHERE constexpr bool scales_each_step(Layout layout) {
  return layout == Layout::kQ2K || layout == Layout::kQ3K || layout == Layout::kQ6K ||
         layout == Layout::kIQ1M || layout == Layout::kIQ2XS || layout == Layout::kIQ2S;
}

// Each is for a lane's two weight rows.
struct Scales {
  half2 scale;
  half2 minimum;  // only if has_minimums()
};

// The scales of one step (16 columns, 0 to 3) of half a chunk. Lanes may ask for different ones.
template <Layout kLayout>
ONEBIT_DEVICE Scales load_scales(const uint8_t* chunk, int half, int step) {
  constexpr Format kFormat = format_of(kLayout);
  const uint8_t* slots = chunk + kFormat.slots_at(half);
  const uint8_t* own_slot = slots + step / 2 * kSlotBytes;  // if each 32 columns have one
  const auto times_d = [&](half2 x) { return __hmul2(bits_as<half2>(slot_word(chunk)), x); };
  const auto times_dmin = [&](half2 x) {
    return __hmul2(bits_as<half2>(slot_word(chunk + kSlotBytes)), x);
  };
  if constexpr (kLayout == Layout::kQ4K || kLayout == Layout::kQ5K) {
    const uint32_t low = slot_word(slots);
    const uint32_t high = slot_word(chunk + 2 * kSlotBytes) >> half * 8;
    const uint32_t both = step < 2 ? low : (low >> 12 & 0x000F000F) | (high << 4 & ~0x000F000F);
    return {times_d(small_integers(both, 0, 6, 0)), times_dmin(small_integers(both >> 6, 0, 6, 0))};
  } else if constexpr (kLayout == Layout::kQ6K) {
    return {times_d(small_integers(slot_word(own_slot) >> step % 2 * 8, 0, 8, 128))};
  } else if constexpr (kLayout == Layout::kQ2K) {
    const uint32_t both = slot_word(own_slot) >> step % 2 * 8;
    return {times_d(small_integers(both, 0, 4, 0)), times_dmin(small_integers(both, 4, 4, 0))};
  } else if constexpr (kLayout == Layout::kQ3K) {
    const uint32_t upper = slot_word(chunk + kSlotBytes) >> (half * 8 + 2 * step) << 4;
    const uint32_t whole = (slot_word(slots) >> 4 * step & 0x000F000F) | (upper & ~0x000F000F);
    return {times_d(small_integers(whole, 0, 6, 32))};
  } else if constexpr (kLayout == Layout::kIQ4XS) {
    return {times_d(small_integers(slot_word(slots) >> step / 2 * 8, 0, 8, 128))};
  } else if constexpr (kLayout == Layout::kMXFP4) {
    // The smallest exponents, which mxfp4_scale_bits treats specially, underflow FP16 anyway.
    const uint32_t exponents = slot_word(slots) >> step / 2 * 8;
    return {bits_as<half2>(pack_fp16(bits_as<float>((exponents & 255) << 23) / 2,
                                     bits_as<float>((exponents & 0x00FF0000) << 7) / 2))};
  } else if constexpr (is_codebook(kLayout)) {
    const CodebookHalf<kLayout> entries(chunk, half, lane_index());
    return {times_d(small_integers(2 * entries.scales(step) + 0x10001, 0, 5, 0))};
  } else if constexpr (has_minimums(kLayout)) {
    return {bits_as<half2>(slot_word(own_slot)),
            bits_as<half2>(slot_word(own_slot + 2 * kSlotBytes) ^ 0x80008000)};
  } else {
    constexpr int kSlots = kFormat.half_slots;
    return {bits_as<half2>(slot_word(kSlots == 0 ? chunk : kSlots == 1 ? slots : own_slot))};
  }
}

// A codebook as kernels read it. For IQ2 it has a nibble for each weight, the number of its level.
// Otherwise it has a byte: the level plus 128, and for IQ1 plus another 1.
template <class Book, int kFieldBytes>
struct alignas(8) BookTable {
  uint8_t bytes[Book::kSize * Book::kColumns / 4 * kFieldBytes] = {};

  constexpr BookTable() {
    constexpr int kBias = Book::kSize == IQ1Book::kSize ? 129 : 128;
    for (int i = 0; i < Book::kSize * Book::kColumns; ++i) {
      const int level = kQuads<Book>.quads[i / 4] >> i % 4 * 4 & 15;
      if (kFieldBytes == 2) bytes[i / 2] |= level << i % 2 * 4;
      if (kFieldBytes == 4) bytes[i] = static_cast<uint8_t>((Book::kLevels >> 8 * level) + kBias);
    }
  }
};

template <class Book, int kFieldBytes>
inline constexpr BookTable<Book, kFieldBytes> kBookTable;

template <class Book, int kFieldBytes>
ONEBIT_DEVICE const uint8_t* book_table() {
  static constexpr auto kTable = kBookTable<Book, kFieldBytes>;
  return kTable.bytes;
}

ONEBIT_ANYWHERE constexpr int book_field_bytes(Layout layout) { return is_iq2(layout) ? 2 : 4; }

// Where a BookTable is. Each entry may be repeated to fill `stride` bytes, so that lanes read
// different banks of shared memory.
struct BookCopy {
  const uint8_t* base = nullptr;
  uint32_t stride = 0;
  uint32_t own_field = 0;  // the offset from `base` of this lane's four weights of entry 0

  BookCopy() = default;

  ONEBIT_DEVICE BookCopy(Layout layout, const uint8_t* its_base, int offset, int its_stride)
      : base(its_base),
        stride(its_stride),
        own_field(offset + (lane_index() * book_field_bytes(layout) & (stride - 1))) {}
};

// The layout's codebook in global memory, if it has one.
template <Layout kLayout>
ONEBIT_DEVICE BookCopy book_of() {
  if constexpr (is_codebook(kLayout)) {
    using Book = typename CodebookOf<kLayout>::Book;
    constexpr int kFieldBytes = book_field_bytes(kLayout);
    return {kLayout, book_table<Book, kFieldBytes>(), 0, Book::kColumns / 4 * kFieldBytes};
  }
  return {};
}

// A lane's unsigned codes in half a chunk. Field 2 * step + row has four, one in each byte, from
// bit place(field) up. The bytes' other bits are arbitrary.
template <Layout kLayout>
class Codes {
 public:
  static constexpr bool kLooksUp = is_tabulated(kLayout) || is_codebook(kLayout);
  static constexpr int kLow = format_of(kLayout).low_bits;
  static constexpr int kHigh = format_of(kLayout).high_bits;
  static constexpr int kBits = kLooksUp ? 8 : kLow + kHigh;
  static constexpr int kZero = kLooksUp ? 128 : format_of(kLayout).zero;
  static constexpr float kUnit = [] {
    if constexpr (is_codebook(kLayout)) return codebook_unit(CodebookOf<kLayout>::kType);
    return 1.0F;
  }();

  static ONEBIT_ANYWHERE constexpr int place(int field) {
    return field * kLow % 8 + kBits > 8 ? 8 - kBits : field * kLow % 8;
  }

  ONEBIT_DEVICE Codes(const uint8_t* chunk, int half, BookCopy book) {
    if constexpr (is_codebook(kLayout)) {
      look_up_entries(CodebookHalf<kLayout>(chunk, half, lane_index()), book);
    } else {
      uint32_t low[kLow];
      load_plane(chunk + format_of(kLayout).half_at(half), low);
      if constexpr (kLayout == Layout::kMXFP4) {
        look_up_nibbles<FP4Values>(low);
      } else if constexpr (kLooksUp) {
        look_up_nibbles<IQ4Values>(low);
      } else {
#pragma unroll
        for (int field = 0; field < 8; ++field) fields[field] = low[field * kLow / 8];
        if constexpr (kHigh > 0) add_high_bits(chunk + format_of(kLayout).high_at(half));
      }
    }
  }

  uint32_t fields[8];

 private:
  // Shifts the word so that bit `from` becomes bit `to`.
  static ONEBIT_DEVICE uint32_t moved(uint32_t word, int from, int to) {
    return to > from ? word << (to - from) : word >> (from - to);
  }

  ONEBIT_DEVICE void add_high_bits(const uint8_t* plane) {
    uint32_t high[kHigh];
    load_plane(plane, high);
#pragma unroll
    for (int field = 0; field < 8; ++field) {
      const int to = place(field);
      const uint32_t low_mask = ((1 << kLow) - 1) * 0x01010101U << to;
      fields[field] = (moved(fields[field], field * kLow % 8, to) & low_mask) |
                      (moved(high[field * kHigh / 8], field * kHigh % 8, to + kLow) & ~low_mask);
    }
  }

  // The magnitudes of eight signed bytes that are all of one sign, or zero.
  static ONEBIT_DEVICE uint2 magnitudes(uint64_t values) {
    const uint64_t ones = values >> 7 & 0x0101010101010101;
    const uint64_t bytes = (values ^ ones * 255) + ones;
    return {in_register(static_cast<uint32_t>(bytes)), static_cast<uint32_t>(bytes >> 32)};
  }

  // Codes 0 to 7 have one sign and 8 to 15 the other, so a value is a difference of two lookups.
  template <class Values>
  ONEBIT_DEVICE void look_up_nibbles(const uint32_t (&words)[4]) {
    constexpr bool kLowIsNegative = Values::kLow >> 63;
    const auto look_up = [](uint32_t nibbles, uint32_t flipped) {
      const uint32_t low = pick_or_zero(magnitudes(Values::kLow), nibbles);
      const uint32_t high = pick_or_zero(magnitudes(Values::kHigh), flipped);
      return kLowIsNegative ? 0x80808080 + high - low : 0x80808080 + low - high;
    };
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const uint32_t flipped = words[step] ^ 0x88888888;
      fields[2 * step] = look_up(words[step], flipped);
      fields[2 * step + 1] = look_up(upper_half(words[step]), upper_half(flipped));
    }
  }

  template <class Half>
  ONEBIT_DEVICE void look_up_entries(const Half& entries, BookCopy book) {
#pragma unroll
    for (int field = 0; field < 8; ++field) {
      const uint32_t first = entries.high_bits(field) * (256 * book.stride) + book.own_field;
      const uint8_t* entry =
          book.base + byte_multiply_add(entries.low_word(field), field % 4, book.stride, first);
      if constexpr (is_iq1(Half::kType)) {
        fields[field] = at<uint32_t>(entry) - entries.lowered(field) * 0x02020202;
      } else if constexpr (is_iq2(kLayout)) {
        // With the sign above it, a level's number picks from the levels and their negatives.
        constexpr auto kLevels = static_cast<uint32_t>(Half::Book::kLevels);
        const uint32_t signs = field < 4 ? entries.signs() : upper_half(entries.signs());
        fields[field] =
            pick_bytes({in_register(0x808080 + kLevels), 0x808080 - kLevels},
                       mask_and_flip(moved(signs, field % 4, 2), 0x4444, at<uint16_t>(entry)));
      } else {
        const uint32_t levels = at<uint32_t>(entry);
        // 256 minus each byte. Like upper_half, a multiplication spares the busier pipeline.
        const uint32_t negated = levels * in_register(~0U) + 0x01010100;
        const uint32_t minus = spread_top_bits(entries.signs() << (7 - field));
        fields[field] = (negated & minus) | (levels & ~minus);
      }
    }
  }
};

}  // namespace onebit::gpu::ONEBIT_BUILD

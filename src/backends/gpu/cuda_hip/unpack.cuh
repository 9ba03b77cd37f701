#pragma once

// Dequantizes weight chunks of every layout (see layout.h) into FP16 tensor-core fragments, in
// registers. Small integers become FP16 by being placed in the mantissa of a constant, which is
// then subtracted.

#include "backends/gpu/codebook_layout.h"
#include "backends/gpu/cuda_hip/common.cuh"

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

// The MMA operands of half a chunk (64 columns) of one tile: [step of 16 columns][register].
using Fragments = uint32_t[4][4];

// Converts the `bits`-bit integers at bit `place` of each 16-bit half of `word` to FP16, minus
// `zero`. The bits are not shifted: they become the mantissa of a number whose exponent makes their
// lowest bit worth 1.
ONEBIT_DEVICE half2 small_integers(uint32_t word, int place, int bits, int zero) {
  const uint32_t base = ((25 - place) << 10) * 0x10001;
  const uint32_t biased = mask_and_flip(word, (((1 << bits) - 1) << place) * 0x10001, base);
  return __hsub2(bits_as<half2>(biased), bits_as<half2>(base + (zero << place) * 0x10001));
}

ONEBIT_DEVICE half2 for_row(half2 both, int row) {
  return row == 0 ? __low2half2(both) : __high2half2(both);
}

// Whether a weight is scale * code - minimum.
ONEBIT_ANYWHERE constexpr bool has_minimums(Layout layout) {
  return layout == Layout::kQ4K || layout == Layout::kQ5K || layout == Layout::kQ2K ||
         layout == Layout::kQ4Min || layout == Layout::kQ5Min;
}

// The scales and minimums of this lane's two weight rows, for each 16 columns of half a chunk.
template <Layout kLayout>
ONEBIT_DEVICE void load_scales(const uint8_t* chunk, int half, half2 (&scales)[4],
                               half2 (&minimums)[4]) {
  constexpr Format kFormat = format_of(kLayout);
  const uint8_t* slots = chunk + kFormat.slots_at(half);
#pragma unroll
  for (int step = 0; step < 4; step += 2) {
    if constexpr (kLayout == Layout::kQ4K || kLayout == Layout::kQ5K) {
      const uint32_t low = slot_word(slots);
      const uint32_t high = slot_word(chunk + 2 * kSlotBytes) >> half * 8;
      const uint32_t group = step == 0 ? low : (low >> 12 & 0x000F000F) | (high & 0x00FF00FF) << 4;
      scales[step] = __hmul2(bits_as<half2>(slot_word(chunk)), small_integers(group, 0, 6, 0));
      minimums[step] = __hmul2(bits_as<half2>(slot_word(chunk + kSlotBytes)),
                               small_integers(group >> 6, 0, 6, 0));
      scales[step + 1] = scales[step];
      minimums[step + 1] = minimums[step];
    } else if constexpr (kLayout == Layout::kQ6K) {
      const uint32_t bytes = slot_word(slots + step / 2 * kSlotBytes);
      scales[step] = __hmul2(bits_as<half2>(slot_word(chunk)), small_integers(bytes, 0, 8, 128));
      scales[step + 1] =
          __hmul2(bits_as<half2>(slot_word(chunk)), small_integers(bytes >> 8, 0, 8, 128));
    } else if constexpr (kLayout == Layout::kQ2K) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t both = slot_word(slots + step / 2 * kSlotBytes) >> 8 * i;
        scales[step + i] = __hmul2(bits_as<half2>(slot_word(chunk)), small_integers(both, 0, 4, 0));
        minimums[step + i] =
            __hmul2(bits_as<half2>(slot_word(chunk + kSlotBytes)), small_integers(both, 4, 4, 0));
      }
    } else if constexpr (kLayout == Layout::kQ3K) {
#pragma unroll
      for (int i = step; i < step + 2; ++i) {
        const uint32_t upper = (slot_word(chunk + kSlotBytes) >> (half * 8 + 2 * i) & 0x00030003)
                               << 4;
        const uint32_t whole = mask_and_flip(slot_word(slots) >> 4 * i, 0x000F000F, upper);
        scales[i] = __hmul2(bits_as<half2>(slot_word(chunk)), small_integers(whole, 0, 6, 32));
      }
    } else if constexpr (kLayout == Layout::kIQ4XS) {
      scales[step] = scales[step + 1] =
          __hmul2(bits_as<half2>(slot_word(chunk)),
                  small_integers(slot_word(slots) >> 4 * step, 0, 8, 128));
    } else if constexpr (kLayout == Layout::kMXFP4) {
      // The smallest exponents, which mxfp4_scale_bits treats specially, underflow FP16 anyway.
      const uint32_t exponents = slot_word(slots) >> 4 * step;
      scales[step] = scales[step + 1] =
          bits_as<half2>(pack_fp16(bits_as<float>((exponents & 255) << 23) / 2,
                                   bits_as<float>((exponents & 0x00FF0000) << 7) / 2));
    } else {
      if constexpr (has_minimums(kLayout)) {
        minimums[step] = minimums[step + 1] =
            bits_as<half2>(slot_word(slots + (2 + step / 2) * kSlotBytes) ^ 0x80008000);
      }
      const uint8_t* slot =
          kFormat.half_slots == 0 ? chunk : slots + step / 2 % kFormat.half_slots * kSlotBytes;
      scales[step] = scales[step + 1] = bits_as<half2>(slot_word(slot));
    }
  }
}

template <Layout kLayout>
ONEBIT_DEVICE void unpack_codes(const uint8_t* chunk, int half, Fragments& a) {
  constexpr Format kFormat = format_of(kLayout);
  constexpr int kLow = kFormat.low_bits;
  constexpr int kHigh = kFormat.high_bits;
  uint32_t low[kLow];
  uint32_t high[kHigh + (kHigh == 0)];
  half2 scales[4];
  half2 minimums[4];
  load_plane(chunk + kFormat.half_at(half), low);
  if constexpr (kHigh > 0) load_plane(chunk + kFormat.high_at(half), high);
  if constexpr (kLayout != Layout::kBit2Plain) load_scales<kLayout>(chunk, half, scales, minimums);
#pragma unroll
  for (int field = 0; field < 8; ++field) {
    const int step = field / 2;
    const int row = field % 2;
    uint32_t word = low[field * kLow / 8];
    int place = field * kLow % 8;
    if constexpr (kHigh > 0) {
      const uint32_t upper =
          high[field * kHigh / 8] >> field * kHigh % 8 & ((1 << kHigh) - 1) * 0x01010101;
      word = mask_and_flip(word >> place, ((1 << kLow) - 1) * 0x01010101, upper << kLow);
      place = 0;
    }
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      half2 value = small_integers(word >> odd * 8, place, kLow + kHigh, kFormat.zero);
      if constexpr (has_minimums(kLayout)) {
        value = __hfma2(value, for_row(scales[step], row), __hneg2(for_row(minimums[step], row)));
      } else if constexpr (kLayout != Layout::kBit2Plain) {
        value = __hmul2(value, for_row(scales[step], row));
      }
      a[step][odd * 2 + row] = bits_as<uint32_t>(value);
    }
  }
}

// A byte lookup: byte i of the result is byte n of `table`, where n < 8 is nibble i.
ONEBIT_DEVICE uint32_t pick_bytes(uint64_t table, uint32_t nibbles) {
  return __byte_perm(static_cast<uint32_t>(table), static_cast<uint32_t>(table >> 32), nibbles);
}

// Bytes `first` and `second` of the word, each as the FP16 value 1024 + byte.
ONEBIT_DEVICE half2 biased_bytes(uint32_t bytes, int first, int second) {
  return bits_as<half2>(__byte_perm(bytes, 0x64, 0x4040 | first | second << 8));
}

template <Layout kLayout, class Values>
ONEBIT_DEVICE void unpack_tabulated(const uint8_t* chunk, int half, Fragments& a) {
  constexpr uint64_t kBias = 0x8080808080808080;
  const half2 zero = bits_as<half2>(0x64806480U);
  uint32_t words[4];
  half2 scales[4];
  half2 minimums[4];
  load_plane(chunk + format_of(kLayout).half_at(half), words);
  load_scales<kLayout>(chunk, half, scales, minimums);
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const uint32_t word = __byte_perm(words[step], 0, 0x3120);  // columns 0 and 2, then 1 and 3
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const uint32_t places = (word & 0x77777777) >> 16 * odd;
      const uint32_t sides = mask_and_flip(word >> 1, 0x44444444, 0x32103210) >> 16 * odd;
      const uint32_t bytes = __byte_perm(pick_bytes(Values::kLow ^ kBias, places),
                                         pick_bytes(Values::kHigh ^ kBias, places), sides);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        a[step][odd * 2 + row] = bits_as<uint32_t>(
            __hmul2(__hsub2(biased_bytes(bytes, row, 2 + row), zero), for_row(scales[step], row)));
      }
    }
  }
}

template <Layout kLayout>
ONEBIT_DEVICE void unpack_entries(const uint8_t* chunk, int half, Fragments& a) {
  using Half = CodebookHalf<kLayout>;
  constexpr bool kIQ1 = is_iq1(Half::kType);
  constexpr float kUnit = codebook_unit(Half::kType);
  constexpr float kZero = -(kIQ1 ? 1024 + 128 : 1024) * kUnit;
  const Half entries(chunk, half, lane_index());
#pragma unroll
  for (int field = 0; field < 8; ++field) {
    const int step = field / 2;
    const int row = field % 2;
    const half2 scales = __hmul2(bits_as<half2>(slot_word(chunk)),
                                 small_integers(2 * entries.scales(step) + 0x10001, 0, 5, 0));
    uint64_t levels = Half::Book::kLevels;
    if constexpr (kIQ1)
      levels = static_cast<uint32_t>(Half::Book::kLevels ^ 0x808080) + 0x010101 -
               entries.lowered(field) * 0x020202;
    const uint32_t bytes = pick_bytes(levels, entries.quad(field));
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const half2 value =
          __hfma2(biased_bytes(bytes, odd, 2 + odd), bits_as<half2>(pack_fp16(kUnit, kUnit)),
                  bits_as<half2>(pack_fp16(kZero, kZero)));
      const auto scaled = bits_as<uint32_t>(__hmul2(value, for_row(scales, row)));
      a[step][odd * 2 + row] =
          kIQ1 ? scaled
               : mask_and_flip(entries.signs() << (15 - odd * 8 - field), 0x80008000, scaled);
    }
  }
}

// Dequantizes 1-bit weights: each starts as minus the block's scale, and a set bit flips its sign.
ONEBIT_DEVICE void unpack_signs(const uint8_t* chunk, int half, Fragments& a) {
  uint32_t word[1];
  load_plane(chunk + format_of(Layout::kBit1).half_at(half), word);
  const half2 negated = bits_as<half2>(slot_word(chunk) ^ 0x80008000);
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int row = i % 2;
    a[i % 8 / 2][i / 8 * 2 + row] =
        mask_and_flip(word[0] << (15 - i), 0x80008000, bits_as<uint32_t>(for_row(negated, row)));
  }
}

template <int kHalf>
ONEBIT_DEVICE void unpack_base3(const uint8_t* chunk, Fragments& a) {
  constexpr uint32_t kPowers[] = {1, 3, 9, 27, 81};
  const half2 scales = bits_as<half2>(slot_word(chunk));
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int field = kHalf * 8 + i / 2;
    const int odd = i % 2;
    uint32_t fractions;
    if (field == 15) {
      fractions = chunk[base3_byte_at(lane_index())] * (0x00090001 * kPowers[odd]);
    } else {
      fractions =
          (at<uint32_t>(chunk + base3_word_at(lane_index(), field / 5)) >> odd * 8 & 0x00FF00FF) *
          kPowers[field % 5];
    }
    const half2 value = small_integers((fractions & 0x00FF00FF) * 3, 8, 2, 1);
    a[i / 4][odd * 2 + field % 2] = bits_as<uint32_t>(__hmul2(value, for_row(scales, field % 2)));
  }
}

template <Layout kLayout>
ONEBIT_DEVICE void unpack_floats(const uint8_t* chunk, int half, Fragments& a) {
  constexpr Format kFormat = format_of(kLayout);
  uint32_t words[kFormat.low_bits];
  load_plane(chunk + kFormat.half_at(half), words);
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    if constexpr (kLayout == Layout::kF16) {
      a[i / 4][i % 4] = words[i];
    } else if constexpr (kLayout == Layout::kBF16) {
      a[i / 4][i % 4] =
          pack_fp16(bits_as<float>(words[i] << 16), bits_as<float>(words[i] & 0xFFFF0000));
    } else {
      a[i / 4][i % 4] = pack_fp16(bits_as<float>(words[2 * i]), bits_as<float>(words[2 * i + 1]));
    }
  }
}

template <Layout kLayout>
ONEBIT_DEVICE void unpack(const uint8_t* chunk, int half, Fragments& a) {
  if constexpr (kLayout == Layout::kBit1) {
    unpack_signs(chunk, half, a);
  } else if constexpr (kLayout == Layout::kBase3) {
    half == 0 ? unpack_base3<0>(chunk, a) : unpack_base3<1>(chunk, a);
  } else if constexpr (is_codebook(kLayout)) {
    unpack_entries<kLayout>(chunk, half, a);
  } else if constexpr (kLayout == Layout::kMXFP4) {
    unpack_tabulated<kLayout, FP4Values>(chunk, half, a);
  } else if constexpr (is_tabulated(kLayout)) {
    unpack_tabulated<kLayout, IQ4Values>(chunk, half, a);
  } else if constexpr (format_of(kLayout).low_bits > 8) {
    unpack_floats<kLayout>(chunk, half, a);
  } else {
    unpack_codes<kLayout>(chunk, half, a);
  }
}

template <Layout kFirst, Layout... kOthers, class Action>
ONEBIT_DEVICE void with_layout_of(Layout layout, Action action) {
  if constexpr (sizeof...(kOthers) > 0) {
    if (layout != kFirst) return with_layout_of<kOthers...>(layout, action);
  }
  action.template operator()<kFirst>();
}

// Stands for any of the layouts that with_rare_layout chooses among.
constexpr auto kRareLayout = static_cast<Layout>(-1);

// Calls `action` with the layout as a template argument. Dispatching inside the kernel keeps the
// number of kernels small, and lets matrices of different types share a launch.
template <class Action>
ONEBIT_DEVICE void with_common_layout(Layout layout, Action action) {
  if (layout == Layout::kBit1)
    return action.template operator()<Layout::kBit1>();  // 1-bit weights skip the jump table
  switch (layout) {
    case Layout::kBit2By64: return action.template operator()<Layout::kBit2By64>();
    case Layout::kBit2By128: return action.template operator()<Layout::kBit2By128>();
    case Layout::kBit2Plain: return action.template operator()<Layout::kBit2Plain>();
    case Layout::kBase3: return action.template operator()<Layout::kBase3>();
    case Layout::kQ4: return action.template operator()<Layout::kQ4>();
    case Layout::kQ5: return action.template operator()<Layout::kQ5>();
    case Layout::kQ8: return action.template operator()<Layout::kQ8>();
    case Layout::kQ4K: return action.template operator()<Layout::kQ4K>();
    case Layout::kQ5K: return action.template operator()<Layout::kQ5K>();
    case Layout::kQ6K: return action.template operator()<Layout::kQ6K>();
    case Layout::kF16: return action.template operator()<Layout::kF16>();
    case Layout::kBF16: return action.template operator()<Layout::kBF16>();
    case Layout::kF32: return action.template operator()<Layout::kF32>();
    default: return action.template operator()<kRareLayout>();
  }
}

template <class Action>
ONEBIT_DEVICE void with_rare_layout(Layout layout, Action action) {
  switch (layout) {
    case Layout::kQ4Min: return action.template operator()<Layout::kQ4Min>();
    case Layout::kQ5Min: return action.template operator()<Layout::kQ5Min>();
    case Layout::kQ2K: return action.template operator()<Layout::kQ2K>();
    case Layout::kQ3K: return action.template operator()<Layout::kQ3K>();
    case Layout::kIQ4NL: return action.template operator()<Layout::kIQ4NL>();
    case Layout::kIQ4XS: return action.template operator()<Layout::kIQ4XS>();
    case Layout::kMXFP4: return action.template operator()<Layout::kMXFP4>();
    case Layout::kIQ1S: return action.template operator()<Layout::kIQ1S>();
    case Layout::kIQ1M: return action.template operator()<Layout::kIQ1M>();
    case Layout::kIQ2XXS: return action.template operator()<Layout::kIQ2XXS>();
    case Layout::kIQ2XS: return action.template operator()<Layout::kIQ2XS>();
    case Layout::kIQ2S: return action.template operator()<Layout::kIQ2S>();
    case Layout::kIQ3XXS: return action.template operator()<Layout::kIQ3XXS>();
    case Layout::kIQ3S: return action.template operator()<Layout::kIQ3S>();
    default: __builtin_unreachable();
  }
}

template <class Action>
ONEBIT_DEVICE void with_layout(Layout layout, Action action) {
  with_common_layout(layout, [&]<Layout kLayout> {
    if constexpr (kLayout == kRareLayout) {
      with_rare_layout(layout, action);
    } else {
      action.template operator()<kLayout>();
    }
  });
}

// Dequantizes 64 columns of two weight tiles that are `stride` bytes apart. With kRareLayout it
// dispatches on `layout` here, in a rolled loop, so that each less common layout has one copy of
// its code. That halves a kernel's compile time.
template <Layout kLayout>
ONEBIT_DEVICE void unpack_pair(Layout layout, const uint8_t* chunk, int stride, int half,
                               Fragments (&a)[2]) {
  if constexpr (kLayout != kRareLayout) {
    unpack<kLayout>(chunk, half, a[0]);
    unpack<kLayout>(chunk + stride, half, a[1]);
  } else {
#pragma unroll
    for (int i = 0; i < 16; ++i) a[1][i / 4][i % 4] = 0;
#pragma unroll 1
    for (int tile = 0; tile < 2; ++tile) {
#pragma unroll
      for (int i = 0; i < 16; ++i) a[0][i / 4][i % 4] = a[1][i / 4][i % 4];
      with_rare_layout(layout,
                       [&]<Layout kRare> { unpack<kRare>(chunk + tile * stride, half, a[1]); });
    }
  }
}

}  // namespace onebit::gpu::ONEBIT_BUILD

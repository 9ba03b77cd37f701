#pragma once

// Dequantizes weight chunks of every layout (see layout.h) into FP16 tensor-core fragments, in
// registers. Small integers become FP16 by being placed in the mantissa of a constant, which is
// then subtracted.

#include "backends/gpu/cuda_hip/codes.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// The MMA operands of half a chunk (64 columns) of one tile: [step of 16 columns][register].
using Fragments = uint32_t[4][4];

ONEBIT_DEVICE half2 for_row(half2 both, int row) {
  return row == 0 ? __low2half2(both) : __high2half2(both);
}

template <Layout kLayout>
ONEBIT_DEVICE void unpack_codes(const uint8_t* chunk, int half, Fragments& a) {
  using Its = Codes<kLayout>;
  const Its codes(chunk, half, book_of<kLayout>());
  Scales scales;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    if (kLayout != Layout::kBit2Plain && (step % 2 == 0 || scales_each_step(kLayout)))
      scales = load_scales<kLayout>(chunk, half, step);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int odd = i / 2;
      const int row = i % 2;
      const int field = 2 * step + row;
      half2 value;
      if constexpr (Its::kBits == 8) {
        constexpr float kBias = -(1024 + Its::kZero) * Its::kUnit;
        const uint32_t biased = __byte_perm(codes.fields[field], 0x64, 0x4240 + odd * 0x0101);
        value =
            __hfma2(bits_as<half2>(biased), __float2half2_rn(Its::kUnit), __float2half2_rn(kBias));
      } else {
        value = small_integers(codes.fields[field] >> odd * 8, Its::place(field), Its::kBits,
                               Its::kZero);
      }
      if constexpr (kLayout != Layout::kBit2Plain) {
        const half2 scale = for_row(scales.scale, row);
        value = has_minimums(kLayout) ? __hfma2(value, scale, __hneg2(for_row(scales.minimum, row)))
                                      : __hmul2(value, scale);
      }
      a[step][i] = bits_as<uint32_t>(value);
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

// Calls `action` with the layout as a template argument, if kWanted(layout). Dispatching inside the
// kernel keeps the number of kernels small, and lets matrices of different types share a launch.
template <bool (*kWanted)(Layout), class Action>
ONEBIT_DEVICE void with_layout_if(Layout layout, Action action) {
#define ONEBIT_CASE(name)                                                            \
  case Layout::name:                                                                 \
    if constexpr (kWanted(Layout::name)) action.template operator()<Layout::name>(); \
    return;
  // clang-format off
  switch (layout) {
    ONEBIT_CASE(kBit1) ONEBIT_CASE(kBit2By64) ONEBIT_CASE(kBit2By128) ONEBIT_CASE(kBit2Plain)
    ONEBIT_CASE(kBase3) ONEBIT_CASE(kQ4) ONEBIT_CASE(kQ5) ONEBIT_CASE(kQ8) ONEBIT_CASE(kQ4K)
    ONEBIT_CASE(kQ5K) ONEBIT_CASE(kQ6K) ONEBIT_CASE(kF16) ONEBIT_CASE(kBF16) ONEBIT_CASE(kF32)
    ONEBIT_CASE(kQ4Min) ONEBIT_CASE(kQ5Min) ONEBIT_CASE(kQ2K) ONEBIT_CASE(kQ3K) ONEBIT_CASE(kIQ4NL)
    ONEBIT_CASE(kIQ4XS) ONEBIT_CASE(kMXFP4) ONEBIT_CASE(kIQ1S) ONEBIT_CASE(kIQ1M)
    ONEBIT_CASE(kIQ2XXS) ONEBIT_CASE(kIQ2XS) ONEBIT_CASE(kIQ2S) ONEBIT_CASE(kIQ3XXS)
    ONEBIT_CASE(kIQ3S)
  }
  // clang-format on
#undef ONEBIT_CASE
  __builtin_unreachable();
}

ONEBIT_ANYWHERE constexpr bool is_not_bit1(Layout layout) { return layout != Layout::kBit1; }

template <class Action>
ONEBIT_DEVICE void with_layout(Layout layout, Action action) {
  if (layout == Layout::kBit1)
    return action.template operator()<Layout::kBit1>();  // 1-bit weights skip the jump table
  with_layout_if<is_not_bit1>(layout, action);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

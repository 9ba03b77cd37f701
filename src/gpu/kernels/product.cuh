#pragma once

// What the matvec and gemm kernels share: a block's tiles, and chunks as tensor-core operands in half precision.

#include "gpu/args/products.h"
#include "gpu/kernels/activations.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// A block takes its tiles in pairs: two neighbours, or a gate's tile and its partner's.
struct Share {
  int segment;
  int first_tile;
  int tiles;  // of both matrices, if gated
  bool gated;
  int part;  // -1 if the matrices have none

  ONEBIT_DEVICE Share(const ProductArgs& product, int block, int its_part = -1)
      : segment(0), gated(is_gated(product.combine)), part(its_part) {
    if (!gated) {
      while (segment + 1 < product.segment_count && block >= product.segments[segment + 1].first_block) ++segment;
    }
    const Segment& s = product.segments[segment];
    const int each = product.block_tiles >> gated;
    first_tile = (block - s.first_block) * each;
    tiles = max(0, min(each, (s.rows + kTileRows - 1) / kTileRows - first_tile)) << gated;
  }

  // Past the block's last tile this gives that tile again.
  ONEBIT_DEVICE const uint8_t* tile(const ProductArgs& product, int index) const {
    index = min(index, tiles - 1);
    const Segment& s = product.segments[gated ? index % 2 : segment];
    const uint8_t* first = part < 0 ? s.tiles : s.parts[part * product.part_step];
    return first + static_cast<size_t>(first_tile + (index >> gated)) * s.tile_bytes;
  }
};

ONEBIT_DEVICE float bias_of(const Segment& segment, int row) { return segment.bias != nullptr ? segment.bias[row] : 0; }

// The entries of this lane's two rows.
ONEBIT_DEVICE uint32_t slot_word(const uint8_t* slot) { return at<uint32_t>(slot + lane_index() / 4 * 4); }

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

// Half a chunk of one tile: [step][register].
using Fragments = uint32_t[4][4];

// The `bits` bits at `place` in each half of the word, less `zero`, as two halves. The bits stay where they are, in
// the mantissa of a number whose exponent makes their lowest worth 1.
ONEBIT_DEVICE half2 small_integers(uint32_t word, int place, int bits, int zero) {
  const uint32_t base = ((25 - place) << 10) * 0x10001;
  const uint32_t biased = mask_and_flip(word, (((1 << bits) - 1) << place) * 0x10001, base);
  return __hsub2(bits_as<half2>(biased), bits_as<half2>(base + (zero << place) * 0x10001));
}

ONEBIT_DEVICE half2 for_row(half2 both, int row) { return row == 0 ? __low2half2(both) : __high2half2(both); }

// For each step, the scales and minimums of this lane's two rows.
template <Layout kLayout>
ONEBIT_DEVICE void load_scales(const uint8_t* chunk, int half, half2 (&scales)[4], half2 (&minimums)[4]) {
  constexpr Format kFormat = format_of(kLayout);
  const uint8_t* slots = chunk + kFormat.slots_at(half);
#pragma unroll
  for (int step = 0; step < 4; step += 2) {
    if constexpr (kLayout == Layout::kQ4K || kLayout == Layout::kQ5K) {
      const uint32_t low = slot_word(slots);
      const uint32_t high = slot_word(chunk + 2 * kSlotBytes) >> half * 8;
      const uint32_t group = step == 0 ? low : (low >> 12 & 0x000F000F) | (high & 0x00FF00FF) << 4;
      scales[step] = __hmul2(bits_as<half2>(slot_word(chunk)), small_integers(group, 0, 6, 0));
      minimums[step] = __hmul2(bits_as<half2>(slot_word(chunk + kSlotBytes)), small_integers(group >> 6, 0, 6, 0));
      scales[step + 1] = scales[step];
      minimums[step + 1] = minimums[step];
    } else if constexpr (kLayout == Layout::kQ6K) {
      const uint32_t bytes = slot_word(slots + step / 2 * kSlotBytes);
      scales[step] = __hmul2(bits_as<half2>(slot_word(chunk)), small_integers(bytes, 0, 8, 128));
      scales[step + 1] = __hmul2(bits_as<half2>(slot_word(chunk)), small_integers(bytes >> 8, 0, 8, 128));
    } else {
      const uint8_t* slot = kFormat.half_slots == 0 ? chunk : slots + step / 2 % kFormat.half_slots * kSlotBytes;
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
      const uint32_t upper = high[field * kHigh / 8] >> field * kHigh % 8 & ((1 << kHigh) - 1) * 0x01010101;
      word = mask_and_flip(word >> place, 0x0F0F0F0F, upper << 4);
      place = 0;
    }
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      half2 value = small_integers(word >> odd * 8, place, kLow + kHigh, kFormat.zero);
      if constexpr (kLayout == Layout::kQ4K || kLayout == Layout::kQ5K) {
        value = __hfma2(value, for_row(scales[step], row), __hneg2(for_row(minimums[step], row)));
      } else if constexpr (kLayout != Layout::kBit2Plain) {
        value = __hmul2(value, for_row(scales[step], row));
      }
      a[step][odd * 2 + row] = bits_as<uint32_t>(value);
    }
  }
}

// A set bit flips the sign of -d.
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
          (at<uint32_t>(chunk + base3_word_at(lane_index(), field / 5)) >> odd * 8 & 0x00FF00FF) * kPowers[field % 5];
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
      a[i / 4][i % 4] = pack_halves(bits_as<float>(words[i] << 16), bits_as<float>(words[i] & 0xFFFF0000));
    } else {
      a[i / 4][i % 4] = pack_halves(bits_as<float>(words[2 * i]), bits_as<float>(words[2 * i + 1]));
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

// Choosing the layout within a kernel keeps the kernels few, and lets matrices of different types share a launch.
template <class Action>
ONEBIT_DEVICE void with_layout(Layout layout, Action action) {
  if (layout == Layout::kBit1) return action.template operator()<Layout::kBit1>();  // spared the indirect jump
  switch (layout) {
    case Layout::kBit1: break;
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
  }
  __builtin_unreachable();
}

}  // namespace onebit::gpu::ONEBIT_BUILD

#pragma once

// The AMX matmul for ternary weights, in prefill. It computes the integer sums that the
// lookups of avx512/lut_matmul.cpp give, and scales them in the same way, so the bits are the same.
//
// An activation is two signed digits, low + radix * high (avx512/lut_input.h). A weight's code is
// expanded to two bytes, code and code * radix, so one tile of sums takes both digits over a whole
// part. Tiles of inputs are 16 tokens, and tiles of weights one slab of 16 rows.

#include "backends/cpu/amx/tiles.h"
#include "backends/cpu/avx512/lut_input.h"

namespace onebit::cpu::ONEBIT_ISA {

class AmxLutMatmul {
 public:
  static constexpr int kColumns = 2;                               // that one table index covers
  static constexpr int kDigitBytes = 2 * kColumns * kPartLookups;  // of one token in one part
  static constexpr int kDepth = kDigitBytes / sizeof(Words);       // tiles

  // One part of two slabs.
  struct Expanded {
    Words tiles[kDepth][2][kAmxTokens];
    Floats scales[2];
  };

  // `digits` and `scales` are those of the first token's first part.
  ONEBIT_INLINE AmxLutMatmul(const uint8_t* digits, const uint8_t* scales, size_t stride, int radix)
      : digits_(digits), scales_(scales), stride_(stride) {
    constexpr int kBits = 4 / kColumns;
    const auto indices = as<Shorts>(constant_bytes<[](int i) { return i % 16; }>());
    for (int column = 0; column < kColumns; ++column) {
      const Shorts codes =
          indices >> kBits * column & static_cast<uint16_t>(((1 << kBits) - 1) * 0x0101);
      const auto factor = static_cast<uint16_t>(radix);
      bytes_of_[column] = as<Words>(codes);
      bytes_of_[kColumns + column] =
          as<Words>(((codes & 0xFF) * factor & 0xFF) | (codes & 0xFF00) * factor);
    }
  }

  // Expands a slab's index vector `v` of a part, in the order that LutInput gives the digits.
  ONEBIT_INLINE void expand(Words indices, int v, int slab, Expanded& part) const {
    ONEBIT_UNROLL
    for (int digit = 0; digit < 2 * kColumns; ++digit) {
      const int row = (v / 4 * 2 * kColumns + digit) * 4 + v % 4;
      part.tiles[row / kAmxTokens][slab][row % kAmxTokens] =
          ONEBIT_BINARY(shuffle_epi8, bytes_of_[digit], indices);
    }
  }

  // Adds `count` parts from `first_part` on, times kLutBlockTokens tokens from `token` on, to
  // `totals`. Each part's sums are scaled while the tiles compute the next, so the last waits for
  // another call or finish().
  [[gnu::noinline]] void multiply(const Expanded* parts, int first_part, int count, int token,
                                  float* totals) {
    const size_t stride = stride_;
    const uint8_t* digits = digits_ + token * stride + first_part * kDigitBytes;
    for (int p = 0; p < count; ++p, digits += kDigitBytes) {
      const Pending pending = pending_;
      ONEBIT_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        const uint8_t* inputs = digits + k * sizeof(Words);
        if (k == 0) zero_tile<0>();
        load_tile<input_tile(0), true>(inputs, stride);
        load_tile<weight_tile(0)>(parts[p].tiles[k][0], sizeof(Words));
        add_products<0>();
        if (k == 0) zero_tile<1>();
        load_tile<weight_tile(1)>(parts[p].tiles[k][1], sizeof(Words));
        add_products<1>();
        if (k == 0) zero_tile<2>();
        load_tile<input_tile(2), true>(inputs + kAmxTokens * stride, stride);
        add_products<2>();
        if (k == 0) zero_tile<3>();
        add_products<3>();
        if (pending.totals != nullptr)
          fold<kLutBlockTokens / kDepth>(pending, k * kLutBlockTokens / kDepth);
      }
      store_tile<0>(sums_[0]), store_tile<1>(sums_[1]), store_tile<2>(sums_[2]),
          store_tile<3>(sums_[3]);
      const uint8_t* scale = scales_ + token * stride + (first_part + p) * sizeof(PartScale);
      pending_ = {{parts[p].scales[0], parts[p].scales[1]}, scale, totals};
    }
  }

  ONEBIT_INLINE void finish() { fold<kLutBlockTokens>(pending_, 0); }

 private:
  // What it takes to scale the sums in sums_.
  struct Pending {
    Floats weight_scales[2];
    const uint8_t* input_scale;
    float* totals;
  };

  template <int kSums>
  ONEBIT_INLINE static void add_products() {
    add_tile_products<kSums, input_tile(kSums), weight_tile(kSums), true, false>();
  }

  template <int kCount>
  ONEBIT_INLINE void fold(const Pending& pending, int first) const {
    const size_t stride = stride_;
    const uint8_t* input = pending.input_scale + first * stride;
    ONEBIT_UNROLL
    for (int t = first; t < first + kCount; ++t, input += stride) {
      asm("" : "+r"(input));  // stops the compiler spilling every token's address
      const Floats unit = splat(load<float>(input + offsetof(PartScale, unit)));
      const Floats offset = splat(load<float>(input + offsetof(PartScale, offset)));
      auto* totals = reinterpret_cast<Floats*>(pending.totals + t * kTileRows);
      ONEBIT_UNROLL
      for (int slab = 0; slab < 2; ++slab) {
        totals[slab] = add_scaled_part(sums_[t / kAmxTokens * 2 + slab][t % kAmxTokens], unit,
                                       offset, pending.weight_scales[slab], totals[slab]);
      }
    }
  }

  Words sums_[kSumTiles][kAmxTokens];
  Words bytes_of_[2 * kColumns];  // shuffle tables from an index to each digit's weight
  Pending pending_{};
  const uint8_t* const digits_;
  const uint8_t* const scales_;
  const size_t stride_;
  const TileShapes shapes_{sizeof(Words)};
};

}  // namespace onebit::cpu::ONEBIT_ISA

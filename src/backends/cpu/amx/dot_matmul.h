#pragma once

// The AMX inner loop of simd/dot_matmul.cpp, for prefill. It reads the buffer of unpacked weights
// filled there. One tile instruction multiplies 16 tokens by a slab (16 weight rows), over one
// group (the columns that share a scale). The integer sums are exact, and vector code scales them
// just as for one token, so the results are bit-identical to AVX-512's.

#include "backends/cpu/amx/tiles.h"
#include "backends/cpu/simd/dot_sums.h"
#include "backends/cpu/simd/prefetch.h"

namespace onebit::cpu::ONEBIT_ISA {

// Multiplies unpacked weights by tokens with AMX, in rounds. A round computes four tiles of sums
// for two slabs (16 weight rows each). Each slab gets a tile for each of two column groups or, with
// 16-bit activations, for the low and the high bytes of one group.
template <class Shape>
class AmxMatmul {
  using Group = typename Shape::Group;
  using Sums = Words[kSumTiles][kAmxTokens];
  static constexpr int kGroups = Shape::kInWords ? 1 : 2;

  struct Round {
    const UnpackedGroup<Shape>* weights;
    int slab;  // the first slab of the pair
    const uint8_t* inputs;
    float* totals;
  };

  // Converts weight codes to the signed bytes that AMX takes. A 16-bit code gets a zero high byte,
  // so that it multiplies only one byte of its 16-bit activation at a time.
  ONEBIT_INLINE static void adapt(UnpackedGroup<Shape>& group) {
    if (Shape::kHasOffset) return;  // these codes are below 128, so already valid
    ONEBIT_UNROLL
    for (int i = 0; i < Shape::kVectors * kSlabsAtOnce; ++i) {
      Words& codes = group.codes[i / kSlabsAtOnce][i % kSlabsAtOnce];
      codes = Shape::kInWords ? codes & 0x00FF00FF : codes ^ 0x80808080;
    }
  }

  // Computes tile kTile of a round's four tiles of sums. It skips tiles that are already loaded:
  // the round for weight rows 32 to 63 reuses the inputs of the round before, and the high bytes of
  // 16-bit activations reuse the weights of their low bytes.
  template <int kTile>
  ONEBIT_INLINE static void make(const Round& round, size_t stride) {
    if (kTile % 2 == 0 && round.slab == 0) {
      load_tile<input_tile(kTile)>(round.inputs + kTile / 2 * (Shape::kInWords ? 1 : sizeof(Group)),
                                   stride);
    }
    if constexpr (kTile / 2 < kGroups) {
      const auto& codes = round.weights[kTile / 2].codes;
      load_tile<weight_tile(kTile)>(codes[0] + round.slab + kTile % 2, sizeof codes[0]);
    }
    multiply_tiles<kTile, !Shape::kInWords || kTile / 2 == 1>();
  }

  // Scales the integer sums of 4 of the round's 16 tokens and adds them to the float totals. Also
  // prefetches the next 16 tokens' inputs.
  ONEBIT_INLINE static void fold(const Round& round, const Sums& sums, int quarter, size_t stride) {
    Floats scales[kGroups][2][2];
    ONEBIT_UNROLL
    for (int i = 0; i < 4 * kGroups; ++i) {
      scales[i / 4][i / 2 % 2][i % 2] =
          round.weights[i / 4].scales[Shape::kHasOffset ? i / 2 % 2 : 0][round.slab + i % 2];
    }
    const uint8_t* input = round.inputs + quarter * kAmxTokens / 4 * stride;
    const size_t ahead = kAmxTokens * stride + round.slab * sizeof(Group) * kGroups / 4;
    ONEBIT_UNROLL
    for (int t = quarter * kAmxTokens / 4; t < (quarter + 1) * kAmxTokens / 4;
         ++t, input += stride) {
      asm("" : "+r"(input));  // stops the compiler spilling every token's address
      prefetch<1, kFirstLevel>(input, ahead);
      auto* totals = reinterpret_cast<Floats*>(round.totals + t * kTileRows);
      Floats both[2] = {totals[0], totals[1]};
      ONEBIT_UNROLL
      for (int i = 0; i < 2 * kGroups; ++i) {
        const Sum<Shape> sum{Shape::kInWords ? sums[i][t] + (sums[2 + i % 2][t] << 8) : sums[i][t]};
        both[i % 2] = sum.add_group(both[i % 2], scales[i / 2][0][i % 2], scales[i / 2][1][i % 2],
                                    reinterpret_cast<const Group*>(input)[i / 2]);
      }
      totals[0] = both[0], totals[1] = both[1];
    }
  }

 public:
  static constexpr int kColumns = kGroups * Shape::kColumns, kDepth = sizeof(Group::values);

  // AMX pays only for groups of 32 columns, since 16 would half fill a tile, and for enough tokens
  // to repay filling and draining the pipeline.
  static constexpr bool kProfitable = Shape::kColumns == 32;
  static constexpr int kMinTokens = 4 * kAmxTokens;

  // Multiplies the buffer by `tiles` tiles of 16 tokens, adding to `totals`, and overwrites the
  // buffer. `columns` is a multiple of kColumns. Tile instructions have long latencies, so the loop
  // is software-pipelined: a tile is stored two tiles after it is computed, and scaled a round
  // later.
  [[gnu::noinline]] static void multiply(UnpackedGroup<Shape>* buffer, int columns,
                                         const uint8_t* inputs, size_t stride, int tiles,
                                         PrefetchQueue upcoming, float* totals) {
    const int groups = columns / Shape::kColumns;
    const int rounds = tiles * 2 * groups / kGroups;
    for (int g = 0; g < groups; ++g) adapt(buffer[g]);
    upcoming.spread_over(rounds);

    Sums sums[2];
    Round next{buffer, 0, inputs, totals};
    Round made = next;
    Round stored = next;
    for (int i = 0, group = 0; i < rounds + 2; ++i) {
      upcoming.fetch();
      const auto advance = [&]<int kTile>() __attribute__((always_inline)) {
        const bool was_made = i >= 1 && i <= rounds;
        if (kTile < 2 ? was_made : i < rounds)
          make<(kTile + 2) % kSumTiles>(kTile < 2 ? made : next, stride);
        if (was_made) store_tile<kTile>(sums[i % 2][kTile]);
        if (i >= 2) fold(stored, sums[1 - i % 2], kTile, stride);
      };
      advance.template operator()<0>(), advance.template operator()<1>();
      advance.template operator()<2>(), advance.template operator()<3>();
      stored = made;
      made = next;
      if (next.slab != 0) group += kGroups;
      if (group == groups && i + 1 < rounds)
        group = 0, inputs += kAmxTokens * stride, totals += kAmxTokens * kTileRows;
      next = {buffer + group, 2 - next.slab, inputs + group * sizeof(Group),
              totals + (2 - next.slab) * kLanes};
    }
  }
};

}  // namespace onebit::cpu::ONEBIT_ISA

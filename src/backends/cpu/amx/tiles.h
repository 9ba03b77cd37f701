#pragma once

// Wrappers for AMX instructions. They use inline assembly because the compilers' intrinsics accept
// only literal tile numbers.

#include "backends/cpu/simd/lanes.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kAmxTokens = 16;  // the rows of a tile of inputs or of sums

// Tile registers 0 to 3 hold sums, 4 and 5 inputs, and 6 and 7 weights. Each tile of sums is one
// pairing of an input tile with a weight tile.
constexpr int kSumTiles = 4;
constexpr int input_tile(int sums) { return 4 + sums / 2; }
constexpr int weight_tile(int sums) { return 6 + sums % 2; }

// Configures the tile registers for this object's lifetime. `depth` is the bytes of one token's
// input to one instruction.
class TileShapes {
 public:
  ONEBIT_INLINE explicit TileShapes(int depth) {
    struct alignas(64) {
      uint8_t palette[16] = {1};
      uint16_t row_bytes[16] = {};
      uint8_t rows[16] = {};
    } shapes;
    for (int tile = 0; tile < 8; ++tile) {
      shapes.row_bytes[tile] =
          tile >= input_tile(0) && tile < weight_tile(0) ? depth : sizeof(Words);
      shapes.rows[tile] = tile >= weight_tile(0) ? depth / 4 : kAmxTokens;
    }
    asm volatile("ldtilecfg %0" ::"m"(shapes));
  }
  // Releases the tiles, so that context switches need not save them.
  ONEBIT_INLINE ~TileShapes() { asm volatile("tilerelease"); }
  TileShapes(const TileShapes&) = delete;
  TileShapes& operator=(const TileShapes&) = delete;
};

// With kStreams, the data is hinted not to stay in the L1 cache.
template <int kTile, bool kStreams = false>
ONEBIT_INLINE void load_tile(const void* from, size_t stride) {
  if constexpr (kStreams) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
    return;
  }
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
ONEBIT_INLINE void store_tile(Words (&to)[kAmxTokens]) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(sizeof(Words)), "i"(kTile)
               : "memory");
}

template <int kTile>
ONEBIT_INLINE void zero_tile() {
  asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
}

// Adds tile kLeft times tile kRight to tile kSums. The operands are signed or unsigned bytes.
template <int kSums, int kLeft, int kRight, bool kSignedLeft, bool kSignedRight>
ONEBIT_INLINE void add_tile_products() {
#define ONEBIT_TILE_PRODUCT(name) \
  asm volatile(name " %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight))
  if constexpr (kSignedLeft && kSignedRight) ONEBIT_TILE_PRODUCT("tdpbssd");
  if constexpr (kSignedLeft && !kSignedRight) ONEBIT_TILE_PRODUCT("tdpbsud");
  if constexpr (!kSignedLeft && kSignedRight) ONEBIT_TILE_PRODUCT("tdpbusd");
  if constexpr (!kSignedLeft && !kSignedRight) ONEBIT_TILE_PRODUCT("tdpbuud");
#undef ONEBIT_TILE_PRODUCT
}

// Sets tile kSums to its input tile times its weight tile. The weights are signed bytes.
template <int kSums, bool kSignedInputs>
ONEBIT_INLINE void multiply_tiles() {
  zero_tile<kSums>();
  add_tile_products<kSums, input_tile(kSums), weight_tile(kSums), kSignedInputs, true>();
}

}  // namespace onebit::cpu::ONEBIT_ISA

#pragma once

// The kinds of tile in a Q4NX file. docs/reference/containers.md has their layouts.

#include "base/half.h"
#include "formats/tiles.h"

namespace onebit::q4nx {

// A tile's kind. The value is its size in bytes, which is how the file identifies it.
enum class Tile : uint16_t {
  kTernary = 2176,
  kQ4_K = 4736,
  kQ4_1 = 5120,
  kQ4_1Floats = 6144,
  kQ8 = 8704
};

// The index of a code in a tile, which holds two column-major blocks of 16 rows.
constexpr int code_index(int row, int column) {
  return row / 16 * 16 * kTileColumns + column * 16 + row % 16;
}

// Reads the `index`-th group of 32 weights in `row`. Both count from the tile's corner.
inline CodedGroup read_group(Tile kind, const uint8_t* tile, int row, int index) {
  const auto bfloat = [&](int offset) {
    return bfloat_to_float(load_unaligned<uint16_t>(tile + offset));
  };
  const int at = index * kTileRows + row;
  CodedGroup group;
  const auto fill = [&](auto code) {
    for (int i = 0; i < kGroupColumns; ++i)
      group.codes[i] = static_cast<int8_t>(code(index * kGroupColumns + i));
  };
  const auto nibble = [&](int start, int position) {
    return tile[start + position / 2] >> position % 2 * 4 & 15;
  };
  if (kind == Tile::kQ4_1) {
    group = {bfloat(2 * at), bfloat(512 + 2 * at)};
    fill([&](int column) { return nibble(1024, code_index(row, column)); });
  } else if (kind == Tile::kQ4_1Floats) {
    const int offset = 4 * at;
    group = {load_unaligned<float>(tile + offset), load_unaligned<float>(tile + 1024 + offset)};
    fill([&](int column) { return nibble(2048, code_index(row, column)); });
  } else if (kind == Tile::kQ4_K) {
    group = {bfloat(4608 + 2 * row) * static_cast<float>(tile[at]),
             bfloat(4672 + 2 * row) * static_cast<float>(tile[256 + at])};
    fill([&](int column) { return nibble(512, column * kTileRows + row); });
  } else if (kind == Tile::kQ8) {
    group.scale = bfloat(2 * at);
    fill([&](int column) { return tile[512 + code_index(row, column)]; });
  } else {
    const int offset = 2048 + row * 4 + index / 4 * 2;
    group.scale = half_to_float(load_unaligned<uint16_t>(tile + offset));
    fill([&](int column) { return (tile[row * 64 + column / 4] >> column % 4 * 2 & 3) - 1; });
  }
  return group;
}

// Writes the `index`-th group of 32 weights in `row`, into a zeroed tile of kind kQ4_1 or kQ8.
inline void write_group(Tile kind, const CodedGroup& group, uint8_t* tile, int row, int index) {
  const int offset = 2 * (index * kTileRows + row);
  store_unaligned(tile + offset, float_to_bfloat(group.scale));
  if (kind == Tile::kQ4_1) store_unaligned(tile + 512 + offset, float_to_bfloat(group.zero));
  for (int i = 0; i < kGroupColumns; ++i) {
    const int at = code_index(row, index * kGroupColumns + i);
    if (kind == Tile::kQ4_1) {
      tile[1024 + at / 2] |= group.codes[i] << at % 2 * 4;
    } else {
      tile[512 + at] = static_cast<uint8_t>(group.codes[i]);
    }
  }
}

}  // namespace onebit::q4nx

#pragma once

// What the matvec and GEMM kernels share: which weight tiles a thread block multiplies.

#include "backends/gpu/args/matmul.h"
#include "backends/gpu/cuda_hip/activations.cuh"
#include "backends/gpu/cuda_hip/unpack.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// One block's weight tiles. It takes them in pairs: two neighbours, or a gate tile and its up tile.
struct BlockTiles {
  int segment;
  int first_tile;
  int tiles;  // of both matrices, if gated
  bool gated;
  int part;  // the expert or head; -1 for a plain matmul

  ONEBIT_DEVICE BlockTiles(const MatmulArgs& matmul, int block, int its_part = -1)
      : segment(0), gated(is_gated(matmul.combine)), part(its_part) {
    if (!gated) {
      while (segment + 1 < matmul.segment_count &&
             block >= matmul.segments[segment + 1].first_block)
        ++segment;
    }
    const Segment& s = matmul.segments[segment];
    const int each = matmul.block_tiles >> gated;
    first_tile = (block - s.first_block) * each;
    tiles = max(0, min(each, (s.rows + kTileRows - 1) / kTileRows - first_tile)) << gated;
  }

  // The address of the block's tile `index`, clamped to its last tile.
  ONEBIT_DEVICE const uint8_t* tile(const MatmulArgs& matmul, int index) const {
    index = max(0, min(index, tiles - 1));
    const Segment& s = matmul.segments[gated ? index % 2 : segment];
    const uint8_t* first = part < 0 ? s.tiles : s.parts[part * matmul.part_step];
    return first + static_cast<size_t>(first_tile + (index >> gated)) * s.tile_bytes;
  }
};

ONEBIT_DEVICE float bias_of(const Segment& segment, int row) {
  return segment.bias != nullptr ? segment.bias[row] : 0;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

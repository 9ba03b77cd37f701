#pragma once

// What the matvec and gemm kernels share: a block's tiles.

#include "backends/gpu/args/matmul.h"
#include "backends/gpu/cuda_hip/activations.cuh"
#include "backends/gpu/cuda_hip/unpack.cuh"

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
      while (segment + 1 < product.segment_count &&
             block >= product.segments[segment + 1].first_block)
        ++segment;
    }
    const Segment& s = product.segments[segment];
    const int each = product.block_tiles >> gated;
    first_tile = (block - s.first_block) * each;
    tiles = max(0, min(each, (s.rows + kTileRows - 1) / kTileRows - first_tile)) << gated;
  }

  // Past the block's last tile this gives that tile again.
  ONEBIT_DEVICE const uint8_t* tile(const ProductArgs& product, int index) const {
    index = max(0, min(index, tiles - 1));
    const Segment& s = product.segments[gated ? index % 2 : segment];
    const uint8_t* first = part < 0 ? s.tiles : s.parts[part * product.part_step];
    return first + static_cast<size_t>(first_tile + (index >> gated)) * s.tile_bytes;
  }
};

ONEBIT_DEVICE float bias_of(const Segment& segment, int row) {
  return segment.bias != nullptr ? segment.bias[row] : 0;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

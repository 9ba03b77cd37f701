#pragma once

// Repacks weight matrices on the host, into the layouts that shaders/weights.glsl describes. A
// quantized type keeps the file's bits, so it takes almost exactly the file's size.

#include <vector>

#include "quant/types.h"

namespace onebit::gpu::vulkan {

// The three specialisation constants of weights.glsl. Types with equal layouts share pipelines.
struct WeightLayout {
  int shader_type = 0;
  int unit_bytes = 0;  // of one row; 0 for a float type
  int unit_chunks = 1;

  bool is_float() const { return unit_bytes == 0; }
  bool operator==(const WeightLayout&) const = default;
};

WeightLayout weight_layout(Type type);

// The bytes of a tile: kTile rows.
size_t tile_bytes(Type type, int64_t columns);

// Writes a whole tile from `rows` rows of the matrix, at most kTile, and zeros for the rest.
void repack_tile(const Matrix& matrix, int64_t first_row, int rows, uint8_t* tile);

// The table in which the type's codes are looked up, or nothing if it has none.
std::vector<uint32_t> codebook_of(Type type);

}  // namespace onebit::gpu::vulkan

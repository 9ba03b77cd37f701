#include "cpu/avx2/mixing.h"
#include "cpu/avx2/parts.h"
#include "cpu/avx2/vectors.h"

namespace onebit::cpu {
namespace {

using namespace avx2;

const CacheKernels* cache(CacheType type) { return type == CacheType::kF16 ? &kHalfCache : &kByteCache; }

uint64_t read(const uint8_t* data, size_t bytes) {
  Ints sums[4] = {};
  for (size_t i = 0; i < bytes; i += sizeof sums) {
    ONEBIT_UNROLL
    for (int j = 0; j < 4; ++j) sums[j] ^= load_ints(data + i + 32 * j);
  }
  const Ints sum = sums[0] ^ sums[1] ^ sums[2] ^ sums[3];
  return sum[0] ^ sum[1] ^ sum[2] ^ sum[3];
}

}  // namespace

void avx2::apply_units(const ProductTile& tile, size_t offset) {
  for (int token = 0; token < tile.tokens; ++token) {
    const Floats unit = _mm256_castsi256_ps(splat_word(tile.inputs + token * tile.input_stride + offset));
    float* sums = tile.sums + token * kTileRows;
    for (int i = 0; i < tile.rows; i += 8) _mm256_store_ps(sums + i, _mm256_load_ps(sums + i) * unit);
  }
}

const Kernels kAvx2Kernels{"avx2", product, gated, cache, read, exponentials, hadamard, delta};

}  // namespace onebit::cpu

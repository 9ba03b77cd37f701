// The Kernels table of an instruction set that compiles this whole folder, such as AVX2.
// isa_dispatch.cpp derives the tables of the sets that extend one, such as AVX-512.

#include "backends/cpu/simd/lanes.h"
#include "backends/cpu/simd/parts.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

const MatmulKernel* matmul(Type type) {
  if (const MatmulKernel* found = lut_matmul(type)) return found;
  if (const MatmulKernel* found = dot_matmul(type)) return found;
  return float_matmul(type);
}

}  // namespace

uint64_t read(const uint8_t* data, size_t bytes) {
  Longs sums[4] = {};
  for (size_t i = 0; i < bytes; i += sizeof sums) {
    ONEBIT_UNROLL
    for (int j = 0; j < 4; ++j) sums[j] ^= load<Longs>(data + i + sizeof(Longs) * j);
  }
  const Longs sum = sums[0] ^ sums[1] ^ sums[2] ^ sums[3];
  uint64_t total = 0;
  for (int i = 0; i < kLanes / 2; ++i) total ^= sum[i];
  return total;
}

void apply_units(const MatmulTile& tile, size_t offset) {
  for (int token = 0; token < tile.tokens; ++token) {
    const auto unit = as<Floats>(splat_word(tile.inputs + token * tile.input_stride + offset));
    float* sums = tile.sums + token * kTileRows;
    for (int i = 0; i < tile.rows; i += kLanes) store(sums + i, load<Floats>(sums + i) * unit);
  }
}

const Kernels kKernels{ONEBIT_ISA_NAME, matmul,   gated, &kCache, &kAttention, read,
                       exponentials,    hadamard, delta};

}  // namespace onebit::cpu::ONEBIT_ISA

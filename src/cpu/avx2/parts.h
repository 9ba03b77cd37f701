#pragma once

// What the files of this folder contribute to kAvx2Kernels.

#include "cpu/kernels.h"

namespace onebit::cpu::avx2 {

const ProductKernel* product(Type type);

extern const CacheKernels kHalfCache, kByteCache;

// Multiplies each token's sums by the float that its prepared input holds at `offset`.
void apply_units(const ProductTile& tile, size_t offset);

}  // namespace onebit::cpu::avx2

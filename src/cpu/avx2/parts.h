#pragma once

// What the files of this folder contribute to kAvx2Kernels.

#include "cpu/kernels.h"

namespace onebit::cpu::avx2 {

extern const ProductKernel kF32Product, kF16Product, kBF16Product;
extern const ProductKernel kQ1Product;
extern const ProductKernel kQ8Product, kQ4Product, kQ5Product, kQ4KProduct, kQ5KProduct, kQ6KProduct;
extern const ProductKernel kQ2Product, kPQ2Product, kTQ2Product, kI2SProduct, kTQ1Product, kPTQ1Product;
extern const CacheKernels kHalfCache, kByteCache;

// Multiplies each token's sums by the float that its prepared input holds at `offset`.
void apply_units(const ProductTile& tile, size_t offset);

}  // namespace onebit::cpu::avx2

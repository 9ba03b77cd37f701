#pragma once

// What the files of this folder give one another. They are built once for each instruction set,
// with ONEBIT_ISA naming its namespace. One that extends another builds only the files that it
// improves, and ONEBIT_BASE names the other's.

#include "backends/cpu/kernels.h"

namespace onebit::cpu::ONEBIT_ISA {

// Each gives null for a type that is not of its family.
const ProductKernel* dot_product(Type type);
const ProductKernel* float_product(Type type);
const ProductKernel* table_product(Type type);

// The entries of the same names in Kernels.
void gated(Activation activation, const float* gate, const float* up, int count, float* out);
void exponentials(float* values, int count);
void hadamard(float* values, int count);
void delta(const DeltaStep& step);
uint64_t read(const uint8_t* data, size_t bytes);

extern const CacheKernels kHalfCache, kByteCache;
extern const Kernels kKernels;

// Multiplies each token's sums by the float that its prepared input holds at `offset`.
void apply_units(const ProductTile& tile, size_t offset);

}  // namespace onebit::cpu::ONEBIT_ISA

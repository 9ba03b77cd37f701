#pragma once

// Declarations shared by the files of this folder. The folder is compiled once for each instruction
// set, in the namespace ONEBIT_ISA. A set that extends another compiles only the files that it
// improves, and ONEBIT_BASE is the namespace of the set that it extends.

#include "backends/cpu/kernels.h"

namespace onebit::cpu::ONEBIT_ISA {

// Each returns null for a type that it does not handle.
const MatmulKernel* dot_matmul(Type type);
const MatmulKernel* float_matmul(Type type);
const MatmulKernel* lut_matmul(Type type);

// These implement the members of Kernels that have the same names.
void gated(Activation activation, const float* gate, const float* up, int count, float* out);
void exponentials(float* values, int count);
void hadamard(float* values, int count);
void delta(const DeltaStep& step);
uint64_t read(const uint8_t* data, size_t bytes);

extern const CacheKernels kCache;
extern const AttentionKernels kAttention, kAmxAttention;
extern const Kernels kKernels;

// Multiplies each token's sums by its per-token activation scale: the float at byte `offset` of its
// quantized input.
void apply_units(const MatmulTile& tile, size_t offset);

}  // namespace onebit::cpu::ONEBIT_ISA

#pragma once

// The product kernels of the x86 instruction sets. Each function gives null for a type that is not of its family.
//
// This folder's dot_product.cpp and float_product.cpp are built once for each instruction set, with ONEBIT_ISA naming
// one of the namespaces below.

#include <vector>

#include "cpu/kernels.h"

namespace onebit::cpu {

namespace for_avx2 {
const ProductKernel* dot_product(Type type);
const ProductKernel* float_product(Type type);
const ProductKernel* table_product(Type type);
}  // namespace for_avx2

namespace for_avxvnni {
const ProductKernel* dot_product(Type type);
}

namespace for_avx512 {
const ProductKernel* dot_product(Type type);
const ProductKernel* float_product(Type type);
const ProductKernel* table_product(Type type);
uint64_t read(const uint8_t* data, size_t bytes);
}  // namespace for_avx512

// Those that this processor and its system can run, best first.
std::vector<const Kernels*> usable_x86_kernels();

}  // namespace onebit::cpu

// Which kernels each instruction set has. This file is built for any x86-64 processor.

#include <cpuid.h>

#include "cpu/avx2/parts.h"
#include "cpu/x86/products.h"

namespace onebit::cpu {
namespace {

template <auto... kFamilies>
const ProductKernel* product_of(Type type) {
  const ProductKernel* found = nullptr;
  ((found = found != nullptr ? found : kFamilies(type)), ...);
  return found;
}

// What an instruction set does not replace is AVX2's.
Kernels extended(const char* name, decltype(Kernels::product) product, decltype(Kernels::read) read) {
  Kernels kernels = kAvx2Kernels;
  kernels.name = name;
  kernels.product = product;
  kernels.read = read;
  return kernels;
}

bool has_avx512() {
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni") &&
         __builtin_cpu_supports("avx512vbmi");
}

// Not every compiler's __builtin_cpu_supports knows it.
bool has_avx_vnni() {
  unsigned eax = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 && (eax & bit_AVXVNNI) != 0;
}

}  // namespace

const ProductKernel* avx2::product(Type type) {
  return product_of<for_avx2::table_product, for_avx2::dot_product, for_avx2::float_product>(type);
}

std::vector<const Kernels*> usable_x86_kernels() {
  // Every processor with these two has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {};
  static const Kernels kAvx512 =
      extended("avx512", product_of<for_avx512::table_product, for_avx512::dot_product, for_avx512::float_product>,
               for_avx512::read);
  static const Kernels kAvxVnni =
      extended("avxvnni", product_of<for_avx2::table_product, for_avxvnni::dot_product, for_avx2::float_product>,
               kAvx2Kernels.read);
  std::vector<const Kernels*> usable;
  if (has_avx512()) usable.push_back(&kAvx512);
  if (has_avx_vnni()) usable.push_back(&kAvxVnni);
  usable.push_back(&kAvx2Kernels);
  return usable;
}

}  // namespace onebit::cpu

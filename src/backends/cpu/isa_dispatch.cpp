// Which kernels each instruction set has. This file is built for any processor of its architecture.
// What it declares is that of simd/parts.h.

#include "backends/cpu/isa_dispatch.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "os/system.h"

namespace onebit::cpu {

using Family = const ProductKernel*(Type type);

// The product of the first family that has the type, or else the base's.
template <const Kernels& kBase, Family... kFamilies>
const ProductKernel* product_of(Type type) {
  const ProductKernel* found = nullptr;
  ((found = found != nullptr ? found : kFamilies(type)), ...);
  return found != nullptr ? found : kBase.product(type);
}

template <const Kernels& kBase, Family... kFamilies>
Kernels extended(const char* name, decltype(Kernels::read) read = kBase.read) {
  Kernels kernels = kBase;
  kernels.name = name;
  kernels.product = product_of<kBase, kFamilies...>;
  kernels.read = read;
  return kernels;
}

#if defined(__x86_64__)

namespace for_sse2 {
extern const Kernels kKernels;
}
namespace for_ssse3 {
extern const Kernels kKernels;
}
namespace for_avx2 {
extern const Kernels kKernels;
}
namespace for_avxvnni {
Family dot_product;
}
namespace for_avx512 {
Family table_product, dot_product, float_product;
uint64_t read(const uint8_t* data, size_t bytes);
}  // namespace for_avx512

namespace {

#ifdef ONEBIT_HAS_AVX512
bool has_avx512() {
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni") &&
         __builtin_cpu_supports("avx512vbmi");
}

bool has_amx() {
  constexpr unsigned kTilesOfBytes = 3U << 24;
  unsigned edx = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &edx) != 0 &&
         (edx & kTilesOfBytes) == kTilesOfBytes && os::request_amx();
}

const ProductKernel* amx_product(Type type) {
  const ProductKernel* found = for_avx512::dot_product(type);
  return found != nullptr ? found->with_amx : nullptr;
}
#endif

#ifdef ONEBIT_HAS_AVXVNNI
// By CPUID, because not every compiler's __builtin_cpu_supports knows AVX-VNNI.
bool has_avx_vnni() {
  unsigned eax = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 && (eax & bit_AVXVNNI) != 0;
}
#endif

}  // namespace

// The build defines ONEBIT_HAS_* for each instruction set that it has: all, unless it is local.
std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
  // Every processor with AVX2 and FMA also has F16C.
  [[maybe_unused]] const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifdef ONEBIT_HAS_AVX512
  using for_avx512::table_product, for_avx512::dot_product, for_avx512::float_product;
  static const Kernels kAvx512 =
      extended<for_avx2::kKernels, table_product, dot_product, float_product>("avx512",
                                                                              for_avx512::read);
  static const Kernels kAmx =
      extended<for_avx2::kKernels, amx_product, table_product, dot_product, float_product>(
          "amx", for_avx512::read);
  if (avx2 && has_avx512() && has_amx()) usable.push_back(&kAmx);
  if (avx2 && has_avx512()) usable.push_back(&kAvx512);
#endif
#ifdef ONEBIT_HAS_AVXVNNI
  static const Kernels kAvxVnni = extended<for_avx2::kKernels, for_avxvnni::dot_product>("avxvnni");
  if (avx2 && has_avx_vnni()) usable.push_back(&kAvxVnni);
#endif
#ifdef ONEBIT_HAS_AVX2
  if (avx2) usable.push_back(&for_avx2::kKernels);
#endif
#ifdef ONEBIT_HAS_SSE2
  if (__builtin_cpu_supports("ssse3")) usable.push_back(&for_ssse3::kKernels);
  usable.push_back(&for_sse2::kKernels);
#endif
  usable.push_back(&kReferenceKernels);
  return usable;
}

#elif defined(__aarch64__)

namespace for_neon {
extern const Kernels kKernels;
}
namespace for_neondot {
Family dot_product;
}

std::vector<const Kernels*> usable_kernels() {
  static const Kernels kNeonDot = extended<for_neon::kKernels, for_neondot::dot_product>("neondot");
  if (os::has_arm_dot_product()) return {&kNeonDot, &for_neon::kKernels, &kReferenceKernels};
  return {&for_neon::kKernels, &kReferenceKernels};
}

#elif defined(__wasm__)

namespace for_wasm {
extern const Kernels kKernels;
}
// A module with an instruction that the browser lacks does not load, so only one that links these
// has them.
namespace for_wasmrelaxed {
[[gnu::weak]] extern const Kernels kKernels;
}

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable{&for_wasmrelaxed::kKernels, &for_wasm::kKernels,
                                     &kReferenceKernels};
  std::erase(usable, nullptr);
  return usable;
}

#else

std::vector<const Kernels*> usable_kernels() { return {&kReferenceKernels}; }

#endif

}  // namespace onebit::cpu

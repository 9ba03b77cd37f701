// Detects the processor's instruction sets and assembles a kernel table for each. This file must
// run on any processor of its architecture, so it is built without ISA flags. It redeclares what
// simd/parts.h declares in each instruction set's namespace.

#include "backends/cpu/isa_dispatch.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "os/system.h"

namespace onebit::cpu {

using MatmulLookup = const MatmulKernel*(Type type);

// Returns the kernel from the first of kLookups that handles the type, or else that of kBase.
template <const Kernels& kBase, MatmulLookup... kLookups>
const MatmulKernel* matmul_of(Type type) {
  const MatmulKernel* found = nullptr;
  ((found = found != nullptr ? found : kLookups(type)), ...);
  return found != nullptr ? found : kBase.matmul(type);
}

// Returns a copy of kBase that prefers the matmul kernels of kLookups.
template <const Kernels& kBase, MatmulLookup... kLookups>
Kernels extended(const char* name, const AttentionKernels* attention = kBase.attention) {
  Kernels kernels = kBase;
  kernels.name = name;
  kernels.matmul = matmul_of<kBase, kLookups...>;
  kernels.attention = attention;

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
MatmulLookup dot_matmul;
extern const AttentionKernels kAttention;
}  // namespace for_avxvnni
namespace for_avx512 {
MatmulLookup lut_matmul, dot_matmul, float_matmul;
extern const AttentionKernels kAttention, kAmxAttention;
uint64_t read(const uint8_t* data, size_t bytes);
void gated(Activation activation, const float* gate, const float* up, int count, float* out);
void delta(const DeltaStep& step);
}  // namespace for_avx512

namespace {

#ifdef ONEBIT_HAS_AVX512
bool has_avx512() {
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni") &&
         __builtin_cpu_supports("avx512vbmi");
}

bool has_amx() {
  constexpr unsigned kAmxTileAndInt8 = 3U << 24;
  unsigned edx = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &edx) != 0 &&
         (edx & kAmxTileAndInt8) == kAmxTileAndInt8 && os::request_amx();
}

const MatmulKernel* amx_matmul(Type type) {
  const MatmulKernel* found = for_avx512::lut_matmul(type);
  if (found == nullptr) found = for_avx512::dot_matmul(type);
  return found != nullptr ? found->with_amx : nullptr;
}

template <MatmulLookup... kFirst>
Kernels avx512_kernels(const char* name, const AttentionKernels& attention) {
  Kernels kernels = extended<for_avx2::kKernels, kFirst..., for_avx512::lut_matmul,
                             for_avx512::dot_matmul, for_avx512::float_matmul>(name, &attention);
  kernels.gated = for_avx512::gated;
  kernels.delta = for_avx512::delta;
  kernels.read = for_avx512::read;
  return kernels;
}
#endif

#ifdef ONEBIT_HAS_AVXVNNI
// Reads CPUID directly, because not every compiler's __builtin_cpu_supports knows AVX-VNNI.
bool has_avx_vnni() {
  unsigned eax = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 && (eax & bit_AVXVNNI) != 0;
}
#endif

}  // namespace

// The build defines ONEBIT_HAS_* for each instruction set that it compiles: all of them, unless
// ONEBIT_LOCAL is set.
std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
  // Every processor with AVX2 and FMA also has F16C.
  [[maybe_unused]] const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifdef ONEBIT_HAS_AVX512
  static const Kernels kAvx512 = avx512_kernels("avx512", for_avx512::kAttention);
  static const Kernels kAmx = avx512_kernels<amx_matmul>("amx", for_avx512::kAmxAttention);
  if (avx2 && has_avx512() && has_amx()) usable.push_back(&kAmx);
  if (avx2 && has_avx512()) usable.push_back(&kAvx512);
#endif
#ifdef ONEBIT_HAS_AVXVNNI
  static const Kernels kAvxVnni =
      extended<for_avx2::kKernels, for_avxvnni::dot_matmul>("avxvnni", &for_avxvnni::kAttention);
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
MatmulLookup dot_matmul;
}

std::vector<const Kernels*> usable_kernels() {
  static const Kernels kNeonDot = extended<for_neon::kKernels, for_neondot::dot_matmul>("neondot");
  if (os::has_arm_dot_product()) return {&kNeonDot, &for_neon::kKernels, &kReferenceKernels};
  return {&for_neon::kKernels, &kReferenceKernels};
}

#elif defined(__wasm__)

namespace for_wasm {
extern const Kernels kKernels;
}
// A browser refuses a module with an instruction that it lacks. So the relaxed SIMD kernels are a
// weak symbol, which is null unless the module links them.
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

#pragma once

// The vector operations that kernels are written in, and prefetching. In addition to vectors.h,
// each architecture's header (x86.h, neon.h, wasm.h) provides:
//
//   kRegisters                 the number of vector registers
//   materialize(v)             makes the compiler compute v here; otherwise it reorders sums and
//                              runs out of registers
//   opaque(v)                  hides a constant, so that a multiply is not turned into shifts
//   fma(a, b, c)               a * b + c, rounded once where the processor can
//   lesser, greater(a, b)      min and max; b if either is a NaN
//   rounded(v)                 the nearest integers, for magnitudes below 2^22
//   load_shorts, load_bytes,   widening loads of one element for each lane
//   load_signed_bytes
//   load_fp16, store_fp16      FP16 conversions, unless the header defines ONEBIT_SOFT_FP16
//   pack(a, b)                 in each 16-byte section, a's signed elements and then b's, narrowed
//                              to half the width; they must fit
//   average(a, b)              the mean of each pair of bytes, rounded up
//   look_up(table, indices)    a byte shuffle in each section; the indices are below 16
//   short_pair_products(a, b)  the sums of adjacent int16 products (pmaddwd); not on Arm
//   byte_pair_products(a, b)   the same for bytes (pmaddubsw), with `a` from 0 to kMaxPairedByte;
//                              absent if that is zero

#if defined(__aarch64__)
#include "backends/cpu/simd/neon.h"
#elif defined(__wasm__)
#include "backends/cpu/simd/wasm.h"
#else
#include "backends/cpu/simd/x86.h"
#endif

#include "backends/cpu/kernels.h"

namespace onebit::cpu::ONEBIT_ISA {

#ifdef ONEBIT_SOFT_FP16
// FP16 to FP32 in software, by the method of base/half.h.
ONEBIT_INLINE Floats load_fp16(const void* from) {
  const auto high = as<Words>(zip<0>(Shorts{}, load_four_shorts(from)));
  const Words sign = high & 0x80000000U;
  const Floats normal = as<Floats>((high ^ sign) >> 3 | 224U << 23) * 0x1p-112F;
  // The first argument of lesser() is the result for subnormals.
  return as<Floats>(as<Words>(lesser(normal + normal - 0x1p-14F, normal)) | sign);
}

// load_fp16() in fewer instructions, but a NaN becomes an infinity, and Intel processors stall on
// subnormals. The second multiplication overflows for inputs that are not finite.
ONEBIT_INLINE Floats load_fp16_fast(const void* from) {
  const auto high = as<SignedWords>(zip<0>(Shorts{}, load_four_shorts(from)));
  return as<Floats>(as<Words>(high >> 3) & 0x8FFFE000U) * 0x1p112F * 0x1p112F * 0x1p-112F;
}

ONEBIT_INLINE void store_fp16(void* to, Floats v) {
  const auto size = as<SignedWords>(magnitude(v));
  const SignedWords normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  const SignedWords subnormal = as<SignedWords>(magnitude(v) + 0.5F) & 0x7FF;
  const SignedWords finite = size < 0x38800000 ? subnormal : normal;
  const SignedWords half =
      size < 0x47800000 ? finite : (as<SignedWords>(size > 0x7F800000) & 0x200) | 0x7C00;
  const auto with_sign = as<Words>(half | (as<SignedWords>(v) >> 16 & -0x8000));
  const Shorts fp16 = pack(with_sign, with_sign);
  std::memcpy(to, &fp16, sizeof fp16 / 2);
}
#else
ONEBIT_INLINE Floats load_fp16_fast(const void* from) { return load_fp16(from); }
#endif

// Reorders the result of pack(a, b) to all of a's elements and then all of b's.
template <class Vector>
ONEBIT_INLINE Vector in_order(Vector packed) {
  constexpr auto kFrom = [](int i) { return i % kSections * 2 + i / kSections; };
  return as<Vector>(permuted<kFrom>(as<Longs>(packed), Longs{}));
}

// Replaces each byte, which is below 16, by entry(byte).
template <auto kEntry>
ONEBIT_INLINE Words look_up_nibbles(Words indices) {
  return as<Words>(look_up(as<Bytes>(constant_bytes<[](int i) { return kEntry(i % 16); }>()),
                           as<Bytes>(indices)));
}

constexpr int kPrefetchBytes = PrefetchRange::kDistance;

// Locality hints for __builtin_prefetch. Weights coming from main memory go to L2. L1 is small and
// tracks few outstanding misses, so prefetching them into it costs a third of the speed.
constexpr int kFirstLevel = 3;
constexpr int kSecondLevel = 2;

template <size_t kBytes, int kLevel = kSecondLevel>
ONEBIT_INLINE void prefetch(const void* from, size_t ahead) {
  ONEBIT_UNROLL
  for (size_t line = 0; line < kBytes; line += 64)
    __builtin_prefetch(static_cast<const char*>(from) + ahead + line, 0, kLevel);
}

// Prefetches a PrefetchRange in step with the weights being multiplied. The AVX-512 kernels would
// otherwise prefetch in bursts, which outrun the hardware prefetcher and cost a Zen 4 core a sixth
// of its speed. So there each prefetch address depends on a chain of arithmetic on zero, which
// limits the rate to 8 bytes a cycle, unless kPaced is false.
class PrefetchStream {
 public:
  ONEBIT_INLINE explicit PrefetchStream(const PrefetchRange& ahead) : ahead_(&ahead) {}

  // Call this before multiplying each `bytes` bytes of weights. fetch() then takes offsets within
  // that block.
  ONEBIT_INLINE void begin_block(size_t bytes) {
    const size_t done = progress_ / PrefetchRange::kFullPace;
    block_ = done < ahead_->bytes ? ahead_->first + done : ahead_->second + (done - ahead_->bytes);
    progress_ += bytes * ahead_->pace;
  }

  template <size_t kBytes, bool kPaced = true>
  ONEBIT_INLINE void fetch(size_t offset) {
    constexpr int kLines = (kBytes + 63) / 64;
    ONEBIT_UNROLL
    for (int line = 0; line < kLines; ++line) {
      prefetch<1>(block_, offset + 64 * line + zero_);
#ifdef __AVX512F__
      constexpr int kCycles = kPaced && kLines > 0 ? kBytes / 8 / kLines : 0;
      ONEBIT_UNROLL
      for (int i = 0; i < kCycles / 3; ++i) asm("imul %0, %0" : "+r"(zero_));
      ONEBIT_UNROLL
      for (int i = 0; i < kCycles % 3; ++i) asm("add %0, %0" : "+r"(zero_));
#endif
    }
  }

 private:
  const PrefetchRange* ahead_;
  const uint8_t* block_ = nullptr;
  size_t progress_ = 0;
  size_t zero_ = 0;
};

// Works around a GCC 12 bug; call it first in a function whose only effect is a loop of stores. GCC
// can take one of their addresses for null, conclude that the function does nothing, and drop its
// calls.
ONEBIT_INLINE void may_write_anywhere() { asm volatile("" ::: "memory"); }

}  // namespace onebit::cpu::ONEBIT_ISA

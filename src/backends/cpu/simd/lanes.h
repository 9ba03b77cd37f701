#pragma once

// The vector operations that kernels are written in. Beyond vectors.h, each architecture's header
// has:
//
//   kRegisters                 how many vectors a kernel can hold
//   settle(v)                  makes the compiler compute v here, or it reorders sums and runs out
//   of registers opaque(v)                  hides a constant, or the compiler turns one
//   multiplication into shifts and additions fma(a, b, c)               a * b + c, rounded once
//   where the processor can lesser, greater(a, b)      b, if either is a NaN rounded(v) the nearest
//   integers, for magnitudes below 2^22 load_shorts, load_bytes, load_signed_bytes     one for each
//   lane load_halves, store_halves  unless it defines ONEBIT_SOFT_HALVES pack(a, b) in each
//   section, a's signed elements and then b's, at half the width; they must fit average(a, b)
//   rounded up look_up(table, indices)    in each section; the indices are below 16
//   short_pair_products(a, b)  the sums of neighbouring signed products; not on Arm, which has
//   widening products byte_pair_products(a, b)   the same, with `a` from 0 to kMaxPairedByte, if
//   that is not zero

#if defined(__aarch64__)
#include "backends/cpu/simd/neon.h"
#elif defined(__wasm__)
#include "backends/cpu/simd/wasm.h"
#else
#include "backends/cpu/simd/x86.h"
#endif

#include "backends/cpu/kernels.h"

namespace onebit::cpu::ONEBIT_ISA {

#ifdef ONEBIT_SOFT_HALVES
// Halves without the processor's help, in the manner of base/half.h.
ONEBIT_INLINE Floats load_halves(const void* from) {
  const auto high = as<Words>(zip<0>(Shorts{}, load_four_shorts(from)));
  const Words sign = high & 0x80000000U;
  const Floats normal = as<Floats>((high ^ sign) >> 3 | 224U << 23) * 0x1p-112F;
  return as<Floats>(as<Words>(lesser(normal + normal - 0x1p-14F, normal)) |
                    sign);  // the first is for subnormals
}

// The same in fewer instructions, but a NaN becomes an infinity, and Intel's processors stall on a
// subnormal. The second product overflows for those halves that are not finite.
ONEBIT_INLINE Floats load_usual_halves(const void* from) {
  const auto high = as<SignedWords>(zip<0>(Shorts{}, load_four_shorts(from)));
  return as<Floats>(as<Words>(high >> 3) & 0x8FFFE000U) * 0x1p112F * 0x1p112F * 0x1p-112F;
}

ONEBIT_INLINE void store_halves(void* to, Floats v) {
  const auto size = as<SignedWords>(magnitude(v));
  const SignedWords normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  const SignedWords subnormal = as<SignedWords>(magnitude(v) + 0.5F) & 0x7FF;
  const SignedWords finite = size < 0x38800000 ? subnormal : normal;
  const SignedWords half =
      size < 0x47800000 ? finite : (as<SignedWords>(size > 0x7F800000) & 0x200) | 0x7C00;
  const auto with_sign = as<Words>(half | (as<SignedWords>(v) >> 16 & -0x8000));
  const Shorts halves = pack(with_sign, with_sign);
  std::memcpy(to, &halves, sizeof halves / 2);
}
#else
ONEBIT_INLINE Floats load_usual_halves(const void* from) { return load_halves(from); }
#endif

// What pack(a, b) gave, rearranged as all of a's elements and then all of b's.
template <class Vector>
ONEBIT_INLINE Vector in_order(Vector packed) {
  using Longs = uint64_t __attribute__((vector_size(4 * kLanes)));
  constexpr auto kFrom = [](int i) { return i % kSections * 2 + i / kSections; };
  return as<Vector>(permuted<kFrom>(as<Longs>(packed), Longs{}));
}

// Replaces each byte, which is below 16, by entry(byte).
template <auto kEntry>
ONEBIT_INLINE Words look_up_nibbles(Words indices) {
  return as<Words>(look_up(as<Bytes>(constant_bytes<[](int i) { return kEntry(i % 16); }>()),
                           as<Bytes>(indices)));
}

constexpr int kPrefetchBytes = Ahead::kDistance;

// Streams go to the second-level cache. Filling the first, which is small and tracks few misses,
// costs them a third of their speed.
constexpr int kFirstLevel = 3;
constexpr int kSecondLevel = 2;

template <size_t kBytes, int kLevel = kSecondLevel>
ONEBIT_INLINE void prefetch(const void* from, size_t ahead) {
  ONEBIT_UNROLL
  for (size_t line = 0; line < kBytes; line += 64)
    __builtin_prefetch(static_cast<const char*>(from) + ahead + line, 0, kLevel);
}

// Asks for the weights of an Ahead, in step with those being multiplied. The AVX-512 kernels would
// ask in bursts, which outrun the processor's own prefetcher and cost a Zen 4 core a sixth of its
// speed. So there each request waits for a chain of arithmetic on zero, which lets through 8 bytes
// a cycle.
class Stream {
 public:
  ONEBIT_INLINE explicit Stream(const Ahead& ahead) : ahead_(&ahead) {}

  // Before each block of weights, which fetch() then covers from offset 0 on.
  ONEBIT_INLINE void begin_block(size_t bytes) {
    const size_t done = progress_ / Ahead::kFullPace;
    block_ = done < ahead_->bytes ? ahead_->first + done : ahead_->second + (done - ahead_->bytes);
    progress_ += bytes * ahead_->pace;
  }

  template <size_t kBytes>
  ONEBIT_INLINE void fetch(size_t offset) {
    constexpr int kLines = (kBytes + 63) / 64;
    ONEBIT_UNROLL
    for (int line = 0; line < kLines; ++line) {
      prefetch<1>(block_, offset + 64 * line + zero_);
#ifdef __AVX512F__
      constexpr int kCycles = kLines > 0 ? kBytes / 8 / kLines : 0;
      ONEBIT_UNROLL
      for (int i = 0; i < kCycles / 3; ++i) asm("imul %0, %0" : "+r"(zero_));
      ONEBIT_UNROLL
      for (int i = 0; i < kCycles % 3; ++i) asm("add %0, %0" : "+r"(zero_));
#endif
    }
  }

 private:
  const Ahead* ahead_;
  const uint8_t* block_ = nullptr;
  size_t progress_ = 0;
  size_t zero_ = 0;
};

// For the start of a function whose only effect is a loop of stores. GCC 12 can take one of their
// addresses for a null pointer, conclude that the function does nothing, and drop its calls.
ONEBIT_INLINE void may_write_anywhere() { asm volatile("" ::: "memory"); }

}  // namespace onebit::cpu::ONEBIT_ISA

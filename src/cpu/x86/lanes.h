#pragma once

// Vectors as wide as the instruction set that this file is being built for. A 32-bit lane is a row of a matrix.

// GCC 12 takes the deliberately undefined operands in its own AVX-512 intrinsics for mistakes (its bug 105593).
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstring>

#include "cpu/avx2/vectors.h"

namespace onebit::cpu::ONEBIT_ISA {

using avx2::kFirstLevel;
using avx2::kPrefetchBytes;
using avx2::prefetch;
using avx2::with_constant;

#ifdef __AVX512F__
#define ONEBIT_MM(name) _mm512_##name
constexpr int kLanes = 16;
using Ints = __m512i;
using HalfInts = __m256i;
#else
#define ONEBIT_MM(name) _mm256_##name
constexpr int kLanes = 8;
using Ints = __m256i;
using HalfInts = __m128i;
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
constexpr bool kVnni = true;
#else
constexpr bool kVnni = false;
#endif

using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using SignedWords = int32_t __attribute__((vector_size(4 * kLanes)));
using Floats = float __attribute__((vector_size(4 * kLanes)));

template <class To, class From>
ONEBIT_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Vector>
ONEBIT_INLINE Vector load(const void* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Vector>
ONEBIT_INLINE void store(void* to, Vector value) {
  std::memcpy(to, &value, sizeof value);
}

// An intrinsic, on Words.
#define ONEBIT_BINARY(name, a, b) as<Words>(ONEBIT_MM(name)(as<Ints>(a), as<Ints>(b)))

ONEBIT_INLINE Floats splat(float value) { return ONEBIT_MM(set1_ps)(value); }
ONEBIT_INLINE Words splat_word(const void* from) { return Words{} + load<uint32_t>(from); }
ONEBIT_INLINE Floats fma(Floats a, Floats b, Floats c) { return ONEBIT_MM(fmadd_ps)(a, b, c); }
ONEBIT_INLINE Floats to_floats(Words v) { return __builtin_convertvector(as<SignedWords>(v), Floats); }
ONEBIT_INLINE Floats load_halves(const void* from) { return ONEBIT_MM(cvtph_ps)(load<HalfInts>(from)); }
ONEBIT_INLINE Words load_shorts(const void* from) { return as<Words>(ONEBIT_MM(cvtepu16_epi32)(load<HalfInts>(from))); }

ONEBIT_INLINE Words load_bytes(const void* from) {
  const auto* bytes = static_cast<const __m128i*>(from);
  return as<Words>(ONEBIT_MM(cvtepu8_epi32)(kLanes == 16 ? _mm_loadu_si128(bytes) : _mm_loadl_epi64(bytes)));
}

// The bits of `mask` in each byte, after a shift to the right, or to the left if it is negative.
ONEBIT_INLINE Words bits(Words v, int shift, uint32_t mask) {
  return (shift >= 0 ? v >> shift : v << -shift) & mask * 0x01010101U;
}

// The vector whose byte i is byte(i), as a constant.
template <auto kByte>
ONEBIT_INLINE Words constant_bytes() {
  struct alignas(sizeof(Words)) Bytes {
    uint8_t bytes[sizeof(Words)];
  };
  static constexpr Bytes kBytes = [] {
    Bytes made{};
    for (int i = 0; i < 4 * kLanes; ++i) made.bytes[i] = kByte(i);
    return made;
  }();
  return load<Words>(&kBytes);
}

// Replaces each byte, which is below 16, by entry(byte).
template <auto kEntry>
ONEBIT_INLINE Words look_up_nibbles(Words indices) {
  return ONEBIT_BINARY(shuffle_epi8, constant_bytes<[](int i) { return kEntry(i % 16); }>(), indices);
}

// Makes the compiler compute the value here. It would otherwise reorder integer sums and run out of registers.
template <class Vector>
ONEBIT_INLINE void settle(Vector& value) {
  asm volatile("" : "+v"(value));
}

// Asks for weights kPrefetchBytes ahead of their use. The AVX-512 kernels would ask in bursts, which outrun the
// processor's own prefetcher and cost a Zen 4 core a sixth of its speed. So there each request waits for a chain of
// arithmetic on zero, which lets through 8 bytes a cycle.
class Stream {
 public:
  template <size_t kBytes>
  ONEBIT_INLINE void fetch(const void* from, size_t offset = 0) {
    constexpr int kLines = (kBytes + 63) / 64;
    constexpr int kCycles = kLanes == 16 && kLines > 0 ? kBytes / 8 / kLines : 0;
    ONEBIT_UNROLL
    for (int line = 0; line < kLines; ++line) {
      prefetch<1>(from, kPrefetchBytes + offset + 64 * line + zero_);
      ONEBIT_UNROLL
      for (int i = 0; i < kCycles / 3; ++i) asm("imul %0, %0" : "+r"(zero_));
      ONEBIT_UNROLL
      for (int i = 0; i < kCycles % 3; ++i) asm("add %0, %0" : "+r"(zero_));
    }
  }

 private:
  size_t zero_ = 0;
};

// For the start of a function whose only effect is a loop of stores. GCC 12 can take one of their addresses for a null
// pointer, conclude that the function does nothing, and drop its calls.
ONEBIT_INLINE void may_write_anywhere() { asm volatile("" ::: "memory"); }

// VNNI's sums of products. With the intrinsics, GCC 12 copies the sum to another register and back each time.
#ifdef __AVX512F__
#define ONEBIT_VNNI(name) name " %2, %1, %0"
#else
#define ONEBIT_VNNI(name) "%{vex%} " name " %2, %1, %0"
#endif

ONEBIT_INLINE void add_byte_products(Words& sum, Words unsigned_bytes, Words signed_bytes) {
  asm volatile(ONEBIT_VNNI("vpdpbusd") : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
}

ONEBIT_INLINE void add_short_products(Words& sum, Words a, Words b) {
  asm volatile(ONEBIT_VNNI("vpdpwssd") : "+v"(sum) : "v"(a), "v"(b));
}

}  // namespace onebit::cpu::ONEBIT_ISA

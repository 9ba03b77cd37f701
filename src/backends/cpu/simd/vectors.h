#pragma once

// Vector types as wide as the instruction set being compiled, and the operations on them that need
// no intrinsics. Helpers must always be inlined, as must any library function that this folder
// uses. Otherwise the linker could give a copy built for one instruction set to code that must run
// without it.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#define ONEBIT_INLINE [[gnu::always_inline]] inline
#define ONEBIT_UNROLL _Pragma("GCC unroll 64")

namespace onebit::cpu::ONEBIT_ISA {

// A lane has 32 bits.
#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

#ifdef __aarch64__
constexpr bool kArm = true;
#else
constexpr bool kArm = false;
#endif
#ifdef __wasm__
constexpr bool kWasm = true;
#else
constexpr bool kWasm = false;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Longs = uint64_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using SignedWords = int32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = uint16_t __attribute__((vector_size(4 * kLanes)));
using SignedShorts = int16_t __attribute__((vector_size(4 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(4 * kLanes)));
using SignedBytes = int8_t __attribute__((vector_size(4 * kLanes)));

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

ONEBIT_INLINE Floats splat(float value) { return value - Floats{}; }
ONEBIT_INLINE Words splat_word(const void* from) { return Words{} + load<uint32_t>(from); }
ONEBIT_INLINE Floats to_floats(Words v) {
  return __builtin_convertvector(as<SignedWords>(v), Floats);
}
ONEBIT_INLINE Floats magnitude(Floats v) { return as<Floats>(as<Words>(v) & 0x7FFFFFFF); }

// Shifts each lane right by `shift`, or left if it is negative, then keeps the bits of `mask` in
// each byte.
ONEBIT_INLINE Words bits(Words v, int shift, uint32_t mask) {
  return (shift >= 0 ? v >> shift : v << -shift) & mask * 0x01010101U;
}

template <class Vector>
constexpr int kElements = sizeof(Vector) / sizeof(Vector{}[0]);

// Builds the vector whose element i is element(i).
template <class Vector, class Element>
ONEBIT_INLINE constexpr Vector vector_of(const Element& element) {
  using Scalar = std::remove_cvref_t<decltype(Vector{}[0])>;
  return [&]<int... kI>(std::integer_sequence<int, kI...>) __attribute__((always_inline)) {
    return Vector{static_cast<Scalar>(element(kI))...};
  }(std::make_integer_sequence<int, kElements<Vector>>{});
}

template <auto kByte>
ONEBIT_INLINE Words constant_bytes() {
  constexpr auto kBytes = vector_of<Bytes>(kByte);
  return as<Words>(kBytes);
}

// A constant shuffle: element i of the result is element kFrom(i) of `a` followed by `b`.
template <auto kFrom, class Vector>
ONEBIT_INLINE Vector permuted(Vector a, Vector b) {
  return [&]<int... kI>(std::integer_sequence<int, kI...>) __attribute__((always_inline)) {
    return __builtin_shufflevector(a, b, kFrom(kI)...);
  }(std::make_integer_sequence<int, kElements<Vector>>{});
}

// Swaps each lane i with lane i ^ kDistance.
template <int kDistance>
ONEBIT_INLINE Floats exchanged(Floats v) {
  return permuted<[](int i) { return i ^ kDistance; }>(v, v);
}

// A section is 16 bytes of a vector. x86 moves data quickly only within one, so zips, packs and
// lookups treat each section by itself.
constexpr int kSections = kLanes / 4;

// Interleaves `a` and `b`, taking the low (kHalf = 0) or high half of each section.
template <int kHalf, class Vector>
ONEBIT_INLINE Vector zip(Vector a, Vector b) {
  return permuted<[](int i) {
    constexpr int kEach = kElements<Vector> / kSections;
    return i % 2 * kElements<Vector> + i / kEach * kEach + kHalf * kEach / 2 + i % kEach / 2;
  }>(a, b);
}

// Transposes the kSize x kSize matrix in each section, with log2(kSize) rounds of zips.
template <class Vector, int kSize>
ONEBIT_INLINE void transpose(Vector (&v)[kSize]) {
  ONEBIT_UNROLL
  for (int round = 1; round < kSize; round *= 2) {
    Vector mixed[kSize];
    ONEBIT_UNROLL
    for (int i = 0; i < kSize / 2; ++i) {
      mixed[2 * i] = zip<0>(v[i], v[i + kSize / 2]);
      mixed[2 * i + 1] = zip<1>(v[i], v[i + kSize / 2]);
    }
    ONEBIT_UNROLL
    for (int i = 0; i < kSize; ++i) v[i] = mixed[i];
  }
}

// Calls run.template operator()<count>() for a count from 1 to kMost.
template <int kMost, class Run>
ONEBIT_INLINE void with_constant(int count, const Run& run) {
  if (count == kMost) return run.template operator()<kMost>();
  if constexpr (kMost > 1) with_constant<kMost - 1>(count, run);
}

}  // namespace onebit::cpu::ONEBIT_ISA

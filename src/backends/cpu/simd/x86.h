#pragma once

// The operations that lanes.h lists, from SSE2 to AVX-512.

// GCC 12 takes the deliberately undefined operands in its own AVX-512 intrinsics for mistakes (its
// bug 105593).
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "backends/cpu/simd/vectors.h"

namespace onebit::cpu::ONEBIT_ISA {

#if defined(__AVX512F__)
#define ONEBIT_MM(name) _mm512_##name
using Ints = __m512i;
using HalfInts = __m256i;
#elif defined(__AVX2__)
#define ONEBIT_MM(name) _mm256_##name
using Ints = __m256i;
using HalfInts = __m128i;
#else
#define ONEBIT_MM(name) _mm_##name
using Ints = __m128i;
#endif

// Calls a two-operand integer intrinsic at this vector width, and returns Words.
#define ONEBIT_BINARY(name, a, b) as<Words>(ONEBIT_MM(name)(as<Ints>(a), as<Ints>(b)))

constexpr int kRegisters = kLanes == 16 ? 32 : 16;

template <class Vector>
ONEBIT_INLINE void materialize(Vector& value) {
  asm volatile("" : "+v"(value));
}

template <class Vector>
ONEBIT_INLINE Vector opaque(Vector value) {
  asm("" : "+v"(value));
  return value;
}

ONEBIT_INLINE Floats lesser(Floats a, Floats b) { return ONEBIT_MM(min_ps)(a, b); }
ONEBIT_INLINE Floats greater(Floats a, Floats b) { return ONEBIT_MM(max_ps)(a, b); }
ONEBIT_INLINE Words rounded(Floats v) { return as<Words>(ONEBIT_MM(cvtps_epi32)(v)); }
ONEBIT_INLINE Shorts pack(Words a, Words b) { return as<Shorts>(ONEBIT_BINARY(packs_epi32, a, b)); }
ONEBIT_INLINE Bytes pack(Shorts a, Shorts b) { return as<Bytes>(ONEBIT_BINARY(packs_epi16, a, b)); }
ONEBIT_INLINE Bytes average(Bytes a, Bytes b) { return as<Bytes>(ONEBIT_BINARY(avg_epu8, a, b)); }
ONEBIT_INLINE Words short_pair_products(Shorts a, Shorts b) {
  return ONEBIT_BINARY(madd_epi16, a, b);
}

#ifdef __AVX2__
ONEBIT_INLINE Floats fma(Floats a, Floats b, Floats c) { return ONEBIT_MM(fmadd_ps)(a, b, c); }
ONEBIT_INLINE Floats load_fp16(const void* from) {
  return ONEBIT_MM(cvtph_ps)(load<HalfInts>(from));
}
ONEBIT_INLINE void store_fp16(void* to, Floats v) {
  store(to, ONEBIT_MM(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT));
}
ONEBIT_INLINE Words load_shorts(const void* from) {
  return as<Words>(ONEBIT_MM(cvtepu16_epi32)(load<HalfInts>(from)));
}

ONEBIT_INLINE __m128i a_byte_for_each_lane(const void* from) {
  const auto* bytes = static_cast<const __m128i*>(from);
  return kLanes == 16 ? _mm_loadu_si128(bytes) : _mm_loadl_epi64(bytes);
}
ONEBIT_INLINE Words load_bytes(const void* from) {
  return as<Words>(ONEBIT_MM(cvtepu8_epi32)(a_byte_for_each_lane(from)));
}
ONEBIT_INLINE Words load_signed_bytes(const void* from) {
  return as<Words>(ONEBIT_MM(cvtepi8_epi32)(a_byte_for_each_lane(from)));
}
#else
#define ONEBIT_SOFT_FP16
ONEBIT_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
ONEBIT_INLINE Shorts load_four_shorts(const void* from) {
  return as<Shorts>(_mm_loadl_epi64(static_cast<const Ints*>(from)));
}
ONEBIT_INLINE Words load_shorts(const void* from) {
  return as<Words>(zip<0>(load_four_shorts(from), Shorts{}));
}

ONEBIT_INLINE Words bytes_four_times(const void* from) {
  const auto bytes = as<Bytes>(Words{load<uint32_t>(from)});
  const auto twice = as<Shorts>(zip<0>(bytes, bytes));
  return as<Words>(zip<0>(twice, twice));
}
ONEBIT_INLINE Words load_bytes(const void* from) { return bytes_four_times(from) >> 24; }
ONEBIT_INLINE Words load_signed_bytes(const void* from) {
  return as<Words>(as<SignedWords>(bytes_four_times(from)) >> 24);
}
#endif

#ifdef __SSSE3__
constexpr int kMaxPairedByte = 255;
ONEBIT_INLINE Shorts byte_pair_products(Bytes small, Bytes any) {
  return as<Shorts>(ONEBIT_BINARY(maddubs_epi16, small, any));
}
ONEBIT_INLINE Bytes look_up(Bytes table, Bytes indices) {
  return as<Bytes>(ONEBIT_BINARY(shuffle_epi8, table, indices));
}
#else
constexpr int kMaxPairedByte = 0;
Shorts byte_pair_products(Bytes small, Bytes any);  // declared for discarded branches only

// SSE2 has no byte shuffle, so this looks up one byte at a time.
[[gnu::noinline, gnu::const]] inline Bytes look_up(Bytes table, Bytes indices) {
  uint8_t entries[16];
  uint8_t at[16];
  store(entries, table);
  store(at, indices);
  asm("" : "+m"(at));  // reading indices from memory beats extracting them from a register
  return as<Bytes>(vector_of<Words>([&](int lane) {
    const auto entry = [&](int i) {
      return static_cast<uint32_t>(entries[at[4 * lane + i]]) << 8 * i;
    };
    return entry(0) | entry(1) | entry(2) | entry(3);
  }));
}
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define ONEBIT_HAS_VNNI
// VNNI multiply-accumulates, in inline assembly. With the intrinsics, GCC 12 copies the sum to
// another register and back each time.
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
#endif

}  // namespace onebit::cpu::ONEBIT_ISA

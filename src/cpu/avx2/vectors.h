#pragma once

// Small vector helpers. They are always inlined, like the library functions that this folder uses, because the linker
// could otherwise hand a copy built for AVX2 to code that must run without it.

#include <immintrin.h>

#include <cstdint>

#define ONEBIT_INLINE [[gnu::always_inline]] inline
#define ONEBIT_UNROLL _Pragma("GCC unroll 64")

namespace onebit::cpu::avx2 {

using Ints = __m256i;
using Floats = __m256;

// How far ahead of a streaming read to ask for weights. With memory busy, 4 KiB was a fifth slower and 32 KiB a tenth.
constexpr int kPrefetchBytes = 16384;

ONEBIT_INLINE Ints load_ints(const void* from) { return _mm256_loadu_si256(static_cast<const Ints*>(from)); }
ONEBIT_INLINE __m128i load_16_bytes(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
ONEBIT_INLINE Floats load_halves(const void* from) { return _mm256_cvtph_ps(load_16_bytes(from)); }
ONEBIT_INLINE Floats splat(float value) { return _mm256_set1_ps(value); }
ONEBIT_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
ONEBIT_INLINE Floats magnitude(Floats v) { return _mm256_andnot_ps(splat(-0.0F), v); }

ONEBIT_INLINE Ints splat_word(const void* from) {
  int32_t word;
  __builtin_memcpy(&word, from, sizeof word);
  return _mm256_set1_epi32(word);
}

// The bits of `mask` in each byte, after a shift to the right, or to the left if it is negative.
ONEBIT_INLINE Ints bits(Ints v, int shift, uint8_t mask) {
  if (shift != 0) v = shift > 0 ? _mm256_srli_epi16(v, shift) : _mm256_slli_epi16(v, -shift);
  return v & _mm256_set1_epi8(static_cast<char>(mask));
}

// Makes the compiler compute the value here. It would otherwise reorder integer sums and run out of registers.
template <class Vector>
ONEBIT_INLINE void settle(Vector& value) {
  asm volatile("" : "+x"(value));
}

// Streams go to the second-level cache. Filling the first, which is small and tracks few misses, costs them a third of
// their speed.
constexpr int kFirstLevel = 3;
constexpr int kSecondLevel = 2;

template <size_t kBytes, int kLevel = kSecondLevel>
ONEBIT_INLINE void prefetch(const void* from, size_t ahead) {
  ONEBIT_UNROLL
  for (size_t line = 0; line < kBytes; line += 64)
    __builtin_prefetch(static_cast<const char*>(from) + ahead + line, 0, kLevel);
}

// All ones in the first `count` lanes.
ONEBIT_INLINE Ints first_lanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// The greater of two magnitudes. Compared as integers, a NaN wins, and so reaches the result.
ONEBIT_INLINE Floats greater_magnitude(Floats a, Floats b) {
  return _mm256_castsi256_ps(_mm256_max_epu32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
}

// Combines all lanes, and leaves the result in each.
template <class Combine>
ONEBIT_INLINE Floats across_lanes(Floats v, Combine combine) {
  v = combine(v, _mm256_permute2f128_ps(v, v, 1));
  v = combine(v, _mm256_permute_ps(v, 0x4E));
  return combine(v, _mm256_permute_ps(v, 0xB1));
}

ONEBIT_INLINE Floats greatest_magnitude(Floats v) {
  return across_lanes(v, [](Floats a, Floats b) { return greater_magnitude(a, b); });
}
ONEBIT_INLINE Floats sum_of_lanes(Floats v) {
  return across_lanes(v, [](Floats a, Floats b) { return a + b; });
}

// Rounds up to a whole number from 1 to `most`, whatever the input.
ONEBIT_INLINE Floats whole_steps(Floats v, float most) {
  return _mm256_max_ps(_mm256_min_ps(_mm256_ceil_ps(v), splat(most)), splat(1));
}

// e^x to about one part in ten million, with x held within [-80, 80]. A NaN stays one.
ONEBIT_INLINE Floats exponential(Floats x) {
  x = _mm256_max_ps(splat(-80), _mm256_min_ps(splat(80), x));
  const Ints whole = _mm256_cvtps_epi32(x * splat(1.44269504F));
  const Floats n = _mm256_cvtepi32_ps(whole);
  const Floats r = fma(n, splat(-1.42860677e-6F), fma(n, splat(-0.693145752F), x));  // x - n ln 2, in two parts
  Floats series = fma(r, splat(1.0F / 720), splat(1.0F / 120));
  series = fma(r, fma(r, series, splat(1.0F / 24)), splat(1.0F / 6));
  series = fma(r, fma(r, fma(r, series, splat(0.5F)), splat(1)), splat(1));
  return series * _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_add_epi32(whole, _mm256_set1_epi32(127)), 23));
}

// Calls run.template operator()<count>() for a count from 1 to kMost.
template <int kMost, class Run>
ONEBIT_INLINE void with_constant(int count, const Run& run) {
  if (count == kMost) return run.template operator()<kMost>();
  if constexpr (kMost > 1) with_constant<kMost - 1>(count, run);
}

}  // namespace onebit::cpu::avx2

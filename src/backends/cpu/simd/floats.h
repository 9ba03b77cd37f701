#pragma once

// Partial loads, reductions and elementary functions for float vectors.

#include "backends/cpu/simd/lanes.h"

namespace onebit::cpu::ONEBIT_ISA {

// Returns a mask that is set in the first `count` lanes.
ONEBIT_INLINE SignedWords first_lanes(int count) {
  return as<SignedWords>(vector_of<SignedWords>([](int lane) { return lane; }) < count);
}

// load_first() and store_first() touch only the first `count` floats; `count` may be any number.
// The other lanes load as zeros.
#if defined(__AVX512F__)
ONEBIT_INLINE Floats load_first(const float* from, int count) {
  return _mm512_maskz_loadu_ps(_mm512_movepi32_mask(as<Ints>(first_lanes(count))), from);
}
ONEBIT_INLINE void store_first(float* to, int count, Floats v) {
  _mm512_mask_storeu_ps(to, _mm512_movepi32_mask(as<Ints>(first_lanes(count))), v);
}
#elif defined(__AVX2__)
ONEBIT_INLINE Floats load_first(const float* from, int count) {
  return _mm256_maskload_ps(from, as<Ints>(first_lanes(count)));
}
ONEBIT_INLINE void store_first(float* to, int count, Floats v) {
  _mm256_maskstore_ps(to, as<Ints>(first_lanes(count)), v);
}
#else
ONEBIT_INLINE Floats load_first(const float* from, int count) {
  return count >= kLanes ? load<Floats>(from)
                         : vector_of<Floats>([&](int i) { return i < count ? from[i] : 0; });
}
ONEBIT_INLINE void store_first(float* to, int count, Floats v) {
  if (count >= kLanes) return store(to, v);
  for (int i = 0; i < count; ++i) to[i] = v[i];
}
#endif

#ifndef __AVX512F__
// Loads each 16-byte section of a vector from place(section).
template <class Place>
ONEBIT_INLINE Bytes load_sections(const Place& place) {
#ifdef __AVX2__
  return as<Bytes>(_mm256_setr_m128i(load<__m128i>(place(0)), load<__m128i>(place(1))));
#else
  return load<Bytes>(place(0));
#endif
}
#endif

// Returns the greater of two non-negative floats. They are compared as integers, so that a NaN wins
// and reaches the result.
ONEBIT_INLINE Floats greater_magnitude(Floats a, Floats b) {
  const auto first = as<Words>(a);
  const auto second = as<Words>(b);
  return as<Floats>(first > second ? first : second);
}

// Reduces all lanes with `combine`, and returns the result in every lane.
template <int kDistance = kLanes / 2, class Combine>
ONEBIT_INLINE Floats across_lanes(Floats v, Combine combine) {
  v = combine(v, exchanged<kDistance>(v));
  if constexpr (kDistance > 1) return across_lanes<kDistance / 2>(v, combine);
  return v;
}

ONEBIT_INLINE Floats greatest_magnitude(Floats v) {
  return across_lanes(v, [](Floats a, Floats b) { return greater_magnitude(a, b); });
}
ONEBIT_INLINE Floats greatest_of_lanes(Floats v) {
  return across_lanes(v, [](Floats a, Floats b) { return greater(a, b); });
}
ONEBIT_INLINE Floats sum_of_lanes(Floats v) {
  return across_lanes(v, [](Floats a, Floats b) { return a + b; });
}

// Each pair of lanes kDistance apart becomes their sum and their difference.
template <int kDistance>
ONEBIT_INLINE Floats butterflies(Floats v) {
  constexpr auto kSigns =
      vector_of<Floats>([](int lane) { return (lane & kDistance) == 0 ? 1 : -1; });
  return fma(v, kSigns, exchanged<kDistance>(v));
}

// Rounds up to a whole number from 1 to `most`, whatever the input.
ONEBIT_INLINE Floats whole_steps(Floats v, float most) {
  v = greater(lesser(v, splat(most)), splat(1));
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_ceil_ps(v);
#else
  const Words nearest = rounded(v);
  return to_floats(nearest - as<Words>(to_floats(nearest) < v));
#endif
}

// e^x to about one part in ten million, with x held within [-80, 80]. A NaN stays one.
ONEBIT_INLINE Floats exponential(Floats x) {
  x = greater(splat(-80), lesser(splat(80), x));
  const Words whole = rounded(x * splat(1.44269504F));
  const Floats n = to_floats(whole);
  const Floats r =
      fma(n, splat(-1.42860677e-6F), fma(n, splat(-0.693145752F), x));  // x - n ln 2, in two parts
  Floats series = fma(r, splat(1.0F / 720), splat(1.0F / 120));
  series = fma(r, fma(r, series, splat(1.0F / 24)), splat(1.0F / 6));
  series = fma(r, fma(r, fma(r, series, splat(0.5F)), splat(1)), splat(1));
  return series * as<Floats>((whole + 127) << 23);
}

// tanh(x), except that an infinity gives a NaN, so that logit soft-capping cannot hide an overflow.
ONEBIT_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats far = splat(1) - splat(2) / (splat(1) + exponential(x + x));
  const Floats square = x * x;
  const Floats near =
      fma(x * square,
          fma(square, fma(square, splat(-17.0F / 315), splat(2.0F / 15)), splat(-1.0F / 3)), x);
  return fma(x, splat(0), square < 0.03F ? near : far);
}

}  // namespace onebit::cpu::ONEBIT_ISA

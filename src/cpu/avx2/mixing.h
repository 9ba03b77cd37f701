#pragma once

// The entries of the same names in Kernels.

#include "cpu/avx2/vectors.h"
#include "cpu/kernels.h"

namespace onebit::cpu::avx2 {

void gated(Activation activation, const float* gate, const float* up, int count, float* out);
void exponentials(float* values, int count);
void hadamard(float* values, int count);
void delta(const DeltaStep& step);

// An infinity becomes a NaN, so that a soft cap hides no overflow.
ONEBIT_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats far = splat(1) - splat(2) / (splat(1) + exponential(x + x));
  const Floats square = x * x;
  const Floats near =
      fma(x * square, fma(square, fma(square, splat(-17.0F / 315), splat(2.0F / 15)), splat(-1.0F / 3)), x);
  return fma(x, splat(0), _mm256_blendv_ps(far, near, _mm256_cmp_ps(square, splat(0.03F), _CMP_LT_OQ)));
}

}  // namespace onebit::cpu::avx2

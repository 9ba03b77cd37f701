// Activations, the Hadamard transform and the delta rule.

#include "cpu/avx2/mixing.h"

#include "cpu/avx2/vectors.h"

namespace onebit::cpu::avx2 {
namespace {

// out = function(in) * factors, if there are any.
template <class Function>
ONEBIT_INLINE void map(const float* in, const float* factors, int count, float* out, const Function& function) {
  int i = 0;
  for (; i + 8 <= count; i += 8) {
    const Floats result = function(_mm256_loadu_ps(in + i));
    _mm256_storeu_ps(out + i, factors != nullptr ? result * _mm256_loadu_ps(factors + i) : result);
  }
  if (i == count) return;
  const Ints rest = first_lanes(count - i);
  const Floats result = function(_mm256_maskload_ps(in + i, rest));
  _mm256_maskstore_ps(out + i, rest, factors != nullptr ? result * _mm256_maskload_ps(factors + i, rest) : result);
}

// x * sigmoid(z)
ONEBIT_INLINE Floats times_sigmoid(Floats x, Floats z) { return x / (splat(1) + exponential(-z)); }

// By Abramowitz and Stegun's 7.1.26, which has erf to 1.5e-7.
ONEBIT_INLINE Floats gelu(Floats x) {
  const Floats z = magnitude(x) * splat(0.70710678F);
  const Floats t = splat(1) / fma(z, splat(0.3275911F), splat(1));
  Floats series = fma(t, fma(t, splat(1.061405429F), splat(-1.453152027F)), splat(1.421413741F));
  series = t * fma(t, fma(t, series, splat(-0.284496736F)), splat(0.254829592F));
  const Floats tail = splat(0.5F) * series * exponential(-z * z);
  return x * _mm256_blendv_ps(splat(1) - tail, tail, x);
}

template <int kVectors, bool kMasked>
ONEBIT_INLINE void delta_columns(const DeltaStep& step, int column) {
  const Ints lanes = first_lanes(step.value_size - column);
  const auto load = [&](const float* at) { return kMasked ? _mm256_maskload_ps(at, lanes) : _mm256_loadu_ps(at); };
  const auto store = [&](float* at, Floats v) {
    kMasked ? _mm256_maskstore_ps(at, lanes, v) : _mm256_storeu_ps(at, v);
  };
  const int size = step.value_size;
  const Floats decay = splat(step.decay);
  Floats change[kVectors] = {};
  const float* from = step.from + column;
  for (int k = 0; k < step.key_size; ++k) {
    const Floats key = splat(step.key[k]);
    ONEBIT_UNROLL
    for (int v = 0; v < kVectors; ++v) change[v] = fma(key, load(from + k * size + 8 * v), change[v]);
  }
  ONEBIT_UNROLL
  for (int v = 0; v < kVectors; ++v)
    change[v] = (load(step.value + column + 8 * v) - change[v] * decay) * splat(step.beta);

  Floats sums[kVectors] = {};
  float* to = step.to + column;
  // The next head follows in memory. Each pass over some columns fetches as much of it, in order.
  const float* upcoming = step.from + step.key_size * (size + column);
  for (int k = 0; k < step.key_size; ++k) {
    prefetch<32 * kVectors>(upcoming, k * 32 * kVectors);
    const Floats key = splat(step.key[k]);
    const Floats query = splat(step.query[k]);
    ONEBIT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats state = fma(key, change[v], load(from + k * size + 8 * v) * decay);
      store(to + k * size + 8 * v, state);
      sums[v] = fma(query, state, sums[v]);
    }
  }
  ONEBIT_UNROLL
  for (int v = 0; v < kVectors; ++v) store(step.out + column + 8 * v, sums[v]);
}

}  // namespace

void gated(Activation activation, const float* gate, const float* up, int count, float* out) {
  const auto with = [&](const auto& function) { map(gate, up, count, out, function); };
  switch (activation) {
    case Activation::kSilu: return with([](Floats x) { return times_sigmoid(x, x); });
    case Activation::kReluSquared:
      return with([](Floats x) { return _mm256_max_ps(splat(0), x) * _mm256_max_ps(splat(0), x); });
    case Activation::kGelu: return with([](Floats x) { return gelu(x); });
    case Activation::kGeluTanh:
      return with([](Floats x) { return times_sigmoid(x, x * fma(x * x, splat(0.0713548163F), splat(1.59576912F))); });
    case Activation::kSigmoid: return with([](Floats x) { return times_sigmoid(splat(1), x); });
    case Activation::kTanh: return with([](Floats x) { return hyperbolic_tangent(x); });
    case Activation::kRelu: return with([](Floats x) { return _mm256_max_ps(splat(0), x); });
    case Activation::kIdentity: return with([](Floats x) { return x; });
  }
}

void exponentials(float* values, int count) {
  map(values, nullptr, count, values, [](Floats x) { return exponential(x); });
}

void hadamard(float* values, int count) {
  if (count < 8) return kReferenceKernels.hadamard(values, count);
  const Floats scale = splat(1) / _mm256_sqrt_ps(splat(static_cast<float>(count)));
  for (int i = 0; i < count; i += 8) {
    Floats v = _mm256_loadu_ps(values + i) * scale;
    v = fma(v, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1), _mm256_permute_ps(v, 0xB1));
    v = fma(v, _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1), _mm256_permute_ps(v, 0x4E));
    _mm256_storeu_ps(values + i, fma(v, _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1), _mm256_permute2f128_ps(v, v, 1)));
  }
  for (int span = 8; span < count; span *= 2) {
    for (int first = 0; first < count; first += 2 * span) {
      for (float* at = values + first; at < values + first + span; at += 8) {
        const Floats a = _mm256_loadu_ps(at);
        const Floats b = _mm256_loadu_ps(at + span);
        _mm256_storeu_ps(at, a + b);
        _mm256_storeu_ps(at + span, a - b);
      }
    }
  }
}

void delta(const DeltaStep& step) {
  int column = 0;
  for (; column + 32 <= step.value_size; column += 32) delta_columns<4, false>(step, column);
  for (; column < step.value_size; column += 8) delta_columns<1, true>(step, column);
}

}  // namespace onebit::cpu::avx2

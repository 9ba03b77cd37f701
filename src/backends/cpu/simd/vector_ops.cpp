// The SIMD kernels other than matmuls and attention: activation functions, the fast Walsh-Hadamard
// transform and the gated delta rule. All work on contiguous FP32 arrays.

#include "backends/cpu/simd/floats.h"
#include "backends/cpu/simd/parts.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

// out = function(in) * factors, element by element. `factors` may be null.
template <class Function>
ONEBIT_INLINE void map(const float* in, const float* factors, int count, float* out,
                       const Function& function) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Floats result = function(load<Floats>(in + i));
    store(out + i, factors != nullptr ? result * load<Floats>(factors + i) : result);
  }
  if (i == count) return;
  const Floats result = function(load_first(in + i, count - i));
  store_first(out + i, count - i,
              factors != nullptr ? result * load_first(factors + i, count - i) : result);
}

// x * sigmoid(z)
ONEBIT_INLINE Floats times_sigmoid(Floats x, Floats z) { return x / (splat(1) + exponential(-z)); }

// GELU with erf from Abramowitz and Stegun's formula 7.1.26, which is accurate to 1.5e-7.
ONEBIT_INLINE Floats gelu(Floats x) {
  const Floats z = magnitude(x) * splat(0.70710678F);
  const Floats t = splat(1) / fma(z, splat(0.3275911F), splat(1));
  Floats series = fma(t, fma(t, splat(1.061405429F), splat(-1.453152027F)), splat(1.421413741F));
  series = t * fma(t, fma(t, series, splat(-0.284496736F)), splat(0.254829592F));
  const Floats tail = splat(0.5F) * series * exponential(-z * z);
  return x * (as<SignedWords>(x) < 0 ? tail : splat(1) - tail);
}

// Applies the delta rule to kVectors vectors of the state's columns, in two passes over its rows:
// one computes the correction, and the other updates the state and multiplies it by the query.
template <int kVectors, bool kMasked>
ONEBIT_INLINE void delta_columns(const DeltaStep& step, int column) {
  const int left = step.value_size - column;
  const auto get = [&](const float* at) {
    return kMasked ? load_first(at, left) : load<Floats>(at);
  };
  const auto put = [&](float* at, Floats v) { kMasked ? store_first(at, left, v) : store(at, v); };
  const int size = step.value_size;
  const Floats decay = splat(step.decay);
  Floats change[kVectors] = {};
  const float* from = step.from + column;
  for (int k = 0; k < step.key_size; ++k) {
    const Floats key = splat(step.key[k]);
    ONEBIT_UNROLL
    for (int v = 0; v < kVectors; ++v)
      change[v] = fma(key, get(from + k * size + kLanes * v), change[v]);
  }
  ONEBIT_UNROLL
  for (int v = 0; v < kVectors; ++v)
    change[v] = (get(step.value + column + kLanes * v) - change[v] * decay) * splat(step.beta);

  Floats sums[kVectors] = {};
  float* to = step.to + column;
  // The next head's state follows in memory. Each call prefetches a proportional share of it.
  const float* upcoming = step.from + step.key_size * (size + column);
  for (int k = 0; k < step.key_size; ++k) {
    if (step.prefetches)
      prefetch<sizeof(Floats) * kVectors>(upcoming, k * sizeof(Floats) * kVectors);
    const Floats key = splat(step.key[k]);
    const Floats query = splat(step.query[k]);
    ONEBIT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats state = fma(key, change[v], get(from + k * size + kLanes * v) * decay);
      put(to + k * size + kLanes * v, state);
      sums[v] = fma(query, state, sums[v]);
    }
  }
  ONEBIT_UNROLL
  for (int v = 0; v < kVectors; ++v) put(step.out + column + kLanes * v, sums[v]);
}

}  // namespace

void gated(Activation activation, const float* gate, const float* up, int count, float* out) {
  const auto with = [&](const auto& function) { map(gate, up, count, out, function); };
  switch (activation) {
    case Activation::kSilu: return with([](Floats x) { return times_sigmoid(x, x); });
    case Activation::kReluSquared:
      return with([](Floats x) { return greater(splat(0), x) * greater(splat(0), x); });
    case Activation::kGelu: return with([](Floats x) { return gelu(x); });
    case Activation::kGeluTanh:
      return with([](Floats x) {
        return times_sigmoid(x, x * fma(x * x, splat(0.0713548163F), splat(1.59576912F)));
      });
    case Activation::kSigmoid: return with([](Floats x) { return times_sigmoid(splat(1), x); });
    case Activation::kTanh: return with([](Floats x) { return hyperbolic_tangent(x); });
    case Activation::kRelu: return with([](Floats x) { return greater(splat(0), x); });
    case Activation::kIdentity: return with([](Floats x) { return x; });
  }
}

void exponentials(float* values, int count) {
  map(values, nullptr, count, values, [](Floats x) { return exponential(x); });
}

void hadamard(float* values, int count) {
  if (count < kLanes) return kReferenceKernels.hadamard(values, count);
  const Floats scale = splat(1 / __builtin_sqrtf(static_cast<float>(count)));
  for (int i = 0; i < count; i += kLanes) {
    Floats v = butterflies<2>(butterflies<1>(load<Floats>(values + i) * scale));
    if constexpr (kLanes >= 8) v = butterflies<4 % kLanes>(v);
    if constexpr (kLanes >= 16) v = butterflies<8 % kLanes>(v);
    store(values + i, v);
  }
  for (int span = kLanes; span < count; span *= 2) {
    for (int first = 0; first < count; first += 2 * span) {
      for (float* at = values + first; at < values + first + span; at += kLanes) {
        const Floats a = load<Floats>(at);
        const Floats b = load<Floats>(at + span);
        store(at, a + b);
        store(at + span, a - b);
      }
    }
  }
}

void delta(const DeltaStep& step) {
  int column = 0;
  for (; column + 4 * kLanes <= step.value_size; column += 4 * kLanes)
    delta_columns<4, false>(step, column);
  for (; column < step.value_size; column += kLanes) delta_columns<1, true>(step, column);
}

}  // namespace onebit::cpu::ONEBIT_ISA

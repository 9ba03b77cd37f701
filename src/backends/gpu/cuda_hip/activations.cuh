#pragma once

// Activation functions for the kernels. All of them propagate NaN.

#include "backends/gpu/cuda_hip/common.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

constexpr float kLog2E = 1.44269504F;

ONEBIT_DEVICE float sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(x * -kLog2E)); }
ONEBIT_DEVICE float silu(float x) { return x * sigmoid(x); }
ONEBIT_DEVICE float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

// Maps a float to an unsigned integer with the same order. from_ordered_bits inverts it.
ONEBIT_DEVICE uint32_t ordered_bits(float x) {
  const uint32_t bits = x == 0 ? 0 : bits_as<uint32_t>(x);
  return x < 0 ? ~bits : bits | 0x80000000;
}

ONEBIT_DEVICE float from_ordered_bits(uint32_t bits) {
  return bits_as<float>(bits >= 0x80000000 ? bits & 0x7FFFFFFF : ~bits);
}

// The gated activations that a matmul can fuse. SiLU and tanh-GELU are both x * sigmoid(polynomial
// in x), so they share one branch-free path.
class Gate {
 public:
  ONEBIT_DEVICE explicit Gate(Combine combine)
      : squares_(combine == Combine::kReluSquared),
        linear_(combine == Combine::kSilu ? -kLog2E : -kLog2E * 1.59576912F),
        cubic_(combine == Combine::kSilu ? 0 : -kLog2E * 1.59576912F * 0.044715F) {}

  ONEBIT_DEVICE float operator()(float x) const {
    return x * (squares_ ? (x < 0 ? 0 : x)
                         : fast_reciprocal(1 + fast_exp2(x * (linear_ + cubic_ * x * x))));
  }

 private:
  bool squares_;
  float linear_;
  float cubic_;
};

ONEBIT_DEVICE float activated(Combine activation, float x) {
  if (activation == Combine::kIdentity) return x;
  if (activation == Combine::kRelu) return x < 0 ? 0 : x;
  if (activation == Combine::kSigmoid) return sigmoid(x);
  if (activation == Combine::kTanh) return tanhf(x);
  if (activation == Combine::kGelu) return 0.5F * x * (1 + erff(x * 0.70710678F));
  return Gate(activation)(x);
}

ONEBIT_DEVICE float combined(Combine combine, float a, float b) {
  return combine == Combine::kAdd ? a + b : activated(combine, a) * b;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

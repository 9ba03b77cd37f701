#pragma once

// The one header through which kernels reach vendor instructions, which are all wrapped in vendor/.
// The build sets the namespace ONEBIT_BUILD to `native` or `portable` for CUDA, and to `radeon` for
// HIP.

#include "backends/gpu/cuda_hip/vendor/pairs.cuh"
#include "backends/gpu/cuda_hip/vendor/ring.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

ONEBIT_DEVICE float warp_sum(float value) {
#pragma unroll
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value += from_lane_xor(value, mask);
  return value;
}

template <class T, int kCount>
ONEBIT_DEVICE void pin(T (&values)[kCount]) {
#pragma unroll
  for (T& value : values) pin(value);
}

ONEBIT_DEVICE uint32_t pack_fp16(float low, float high) {
  return bits_as<uint32_t>(__floats2half2_rn(low, high));
}

}  // namespace onebit::gpu::ONEBIT_BUILD

#pragma once

// Small device helpers that many kernels use: row loads, magnitudes and arrival counters.

#include "backends/gpu/cuda_hip/device.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

ONEBIT_DEVICE float* row_of(const Floats& floats, int row) {
  return floats.data + static_cast<size_t>(row) * floats.stride;
}

// Four columns of a row, with zeros past its end.
ONEBIT_DEVICE float4 load_columns(const float* row, int column, int columns) {
  return column < columns ? load_fresh(reinterpret_cast<const float4*>(row + column)) : float4{};
}

ONEBIT_DEVICE float4 without_padding(float4 v, int column, int columns) {
  return {v.x, column + 1 < columns ? v.y : 0, column + 2 < columns ? v.z : 0,
          column + 3 < columns ? v.w : 0};
}

ONEBIT_DEVICE float dot(float4 a, float4 b) {
  return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
ONEBIT_DEVICE float sum_of_squares(float4 v) { return dot(v, v); }
ONEBIT_DEVICE float4 times(float4 a, float4 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

// A transposing reduction. Within each run of kTeam lanes, lane l gets the sum of values[l %
// kCount] over the run. Both sizes are powers of two, and kCount is at most kTeam.
template <int kTeam, int kCount>
ONEBIT_DEVICE float sum_each(float (&values)[kCount]) {
#pragma unroll
  for (int level = 1; level <= 5; ++level) {
    const int mask = kTeam >> level;
    const bool upper = (lane_index() & mask) != 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (mask >= kCount) {
        values[i] += from_lane_xor(values[i], mask);
      } else if (i < mask) {
        const float low = values[i];
        const float high = values[i + mask];
        values[i] = (upper ? high : low) + from_lane_xor(upper ? low : high, mask);
      }
    }
  }
  return values[0];
}

// The bits of the largest absolute value. Compared as integers NaN is largest, so it propagates.
ONEBIT_DEVICE uint32_t max_abs_bits(float4 v) {
  return greater_magnitude(bits_as<float>(greater_magnitude(v.x, v.y)),
                           bits_as<float>(greater_magnitude(v.z, v.w)));
}

// Turns a result of max_abs_bits into a float, raised if necessary so that its reciprocal is
// finite.
ONEBIT_DEVICE float max_abs_from_bits(uint32_t bits) {
  return bits_as<float>(max(bits, 0x0D000000U));
}

// Counts an arrival. Returns true for the last of `expected`, which may then read what the others
// wrote before they arrived. Resets the counter to zero.
ONEBIT_DEVICE bool arrives_last(int* counter, int expected) {
  if (increment_in_order(counter) != expected - 1) return false;
  *counter = 0;
  return true;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

#pragma once

// What the kernels that read a product's input share.

#include "backends/gpu/args/matmul.h"
#include "backends/gpu/cuda_hip/hadamard.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// Four columns of some weights, which are all 1 if absent.
ONEBIT_DEVICE float4 load_weights(const float* weights, int column, int columns) {
  return weights != nullptr ? load_columns(weights, column, columns) : float4{1, 1, 1, 1};
}

ONEBIT_DEVICE float4 norm_weights(const Input& input, int column) {
  return load_weights(input.norm.weights, column, input.columns);
}

// Those of the norm, times the rotation's signs and factor. No load waits for a branch or for
// another.
ONEBIT_DEVICE float4 input_weights(const Input& input, int column) {
  const float4 weights =
      times(norm_weights(input, column), load_weights(input.rotation.signs, column, input.columns));
  return scaled(weights, input.rotation.block > 0 ? rsqrtf(input.rotation.block) : 1);
}

// What a method's rounded values of a warp's chunk count in.
template <class Method>
ONEBIT_DEVICE float step_for(float4 v) {
  return top_from_bits(warp_max(top_bits(v))) * (1 / Method::kTop);
}

// Of one row that an earlier kernel has rounded. By a warp.
ONEBIT_DEVICE float total_squares(const MatvecArgs& args, int row) {
  float squares = 0;
#pragma unroll 2
  for (int chunk = lane_index(); chunk < args.product.chunks; chunk += kLanes)
    squares += load_fresh(args.rounded.squares + row * args.product.chunks + chunk);
  return warp_sum(squares);
}

// What the norm multiplies a row with this sum of squares by, besides its weights.
ONEBIT_DEVICE float norm_factor(const Input& input, float squares) {
  return input.norm.weights != nullptr
             ? rsqrtf(squares * fast_reciprocal(input.columns) + input.norm.epsilon)
             : 1;
}

struct Job {
  int row = 0;
  int index = 0;  // among its row's
  int part = -1;  // -1 if it is left out

  Job() = default;

  ONEBIT_DEVICE Job(const Jobs& jobs, int number)
      : row(number / jobs.per_row), index(number % jobs.per_row) {
    const int wanted = jobs.routes.data != nullptr
                           ? static_cast<int>(load_fresh(row_of(jobs.routes, row) + index))
                           : index;
    if (row < *jobs.row_count && wanted < jobs.parts) part = wanted;
  }
};

}  // namespace onebit::gpu::ONEBIT_BUILD

#pragma once

// Helpers for reading a matmul's activations: the fused RMS norm and Hadamard rotation, and finding
// the token and expert (or head) in a batched matmul.

#include "backends/gpu/args/matmul.h"
#include "backends/gpu/cuda_hip/hadamard.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// Loads four columns of a weight vector, or ones if it is null.
ONEBIT_DEVICE float4 load_weights(const float* weights, int column, int columns) {
  return weights != nullptr ? load_columns(weights, column, columns) : float4{1, 1, 1, 1};
}

ONEBIT_DEVICE float4 norm_weights(const Input& input, int column) {
  return load_weights(input.norm.weights, column, input.columns);
}

// The norm's weights times the rotation's signs and 1 / sqrt(block). The two loads are independent,
// so they overlap.
ONEBIT_DEVICE float4 input_weights(const Input& input, int column) {
  const float4 weights =
      times(norm_weights(input, column), load_weights(input.rotation.signs, column, input.columns));
  return scaled(weights, input.rotation.block > 0 ? rsqrtf(input.rotation.block) : 1);
}

// The quantization step for a warp's 128 activations: their largest magnitude over
// Method::kMaxValue.
template <class Method>
ONEBIT_DEVICE float step_for(float4 v) {
  return max_abs_from_bits(warp_max(max_abs_bits(v))) * (1 / Method::kMaxValue);
}

// The sum of squares of a row that an earlier kernel has quantized. One warp calls it.
ONEBIT_DEVICE float total_squares(const MatvecArgs& args, int row) {
  float squares = 0;
#pragma unroll 2
  for (int chunk = lane_index(); chunk < args.matmul.chunks; chunk += kLanes)
    squares += load_fresh(args.quantized.squares + row * args.matmul.chunks + chunk);
  return warp_sum(squares);
}

// The RMS norm's factor for a row with this sum of squares, or 1 if there is no norm.
ONEBIT_DEVICE float norm_factor(const Input& input, float squares) {
  return input.norm.weights != nullptr
             ? rsqrtf(squares * fast_reciprocal(input.columns) + input.norm.epsilon)
             : 1;
}

// One job of a batched matmul: a token, and the part (expert or head) that multiplies it.
struct Job {
  int row = 0;
  int index = 0;  // its index among the token's jobs
  int part = -1;  // -1 if the job is skipped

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

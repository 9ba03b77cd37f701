#pragma once

// What the kernels that read a product's input share.

#include "gpu/args/products.h"
#include "gpu/kernels/hadamard.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// What four columns are multiplied by: the norm's weights, and the rotation's signs and factor.
ONEBIT_DEVICE float4 input_weights(const Input& input, int column) {
  const auto load = [&](const float* weights) {
    return weights != nullptr ? load_columns(weights, column, input.columns) : float4{1, 1, 1, 1};
  };
  const float4 weights = load(input.norm.weights);
  if (input.rotation.block == 0) return weights;
  return scaled(times(weights, load(input.rotation.signs)), rsqrtf(input.rotation.block));
}

// What a method's rounded values of a warp's chunk count in.
template <class Method>
ONEBIT_DEVICE float step_for(float4 v) {
  return top_from_bits(warp_max(top_bits(v))) * (1 / Method::kTop);
}

struct Job {
  int row = 0;
  int index = 0;  // among its row's
  int part = -1;  // -1 if it is left out

  Job() = default;

  ONEBIT_DEVICE Job(const Jobs& jobs, int number) : row(number / jobs.per_row), index(number % jobs.per_row) {
    const int wanted =
        jobs.routes.data != nullptr ? static_cast<int>(load_fresh(row_of(jobs.routes, row) + index)) : index;
    if (row < *jobs.row_count && wanted < jobs.parts) part = wanted;
  }
};

}  // namespace onebit::gpu::ONEBIT_BUILD

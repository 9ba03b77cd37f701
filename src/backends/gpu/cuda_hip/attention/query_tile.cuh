#pragma once

// What the kernels of prefill attention share: loading a warp's queries, and writing its outputs.

#include "backends/gpu/cuda_hip/attention/attention.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// One warp's 16 tokens of query head blockIdx.x, for heads of up to 16 * kSteps dimensions.
template <int kSteps>
struct QueryTile {
  int steps;
  int first_row;
  int rows;  // from `first_row` to the end of the run; may be negative
  float sums[2 * kSteps][4] = {};
  float max_score[2] = {kMaskedScore, kMaskedScore};
  float total[2] = {};

  // Loads 16 dimensions of the queries, as the operand a of mma_half.
  ONEBIT_DEVICE void load_queries(const AttentionArgs& args, int step, uint32_t (&to)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane_index() / 4 + i % 2 * 8;
      const float* in = row_of(args.heads.queries.in, first_row + row) + blockIdx.x * steps * 16 +
                        lane_index() % 4 * 2;
      const float2 v = row < rows && step < steps
                           ? load_fresh(reinterpret_cast<const float2*>(in + step * 16 + i / 2 * 8))
                           : float2{};
      to[i] = pack_fp16(v.x, v.y);
    }
  }

  ONEBIT_DEVICE void gate(const HeadSource& gate) {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const int row = min(lane_index() / 4 + i % 2 * 8, rows - 1);
      const int d = min(i / 2, 2 * steps - 1) * 8 + lane_index() % 4 * 2;
      const float2 v = load_fresh(reinterpret_cast<const float2*>(row_of(gate.in, first_row + row) +
                                                                  blockIdx.x * gate.step + d));
      sums[i / 2][i % 2 * 2] *= sigmoid(v.x);
      sums[i / 2][i % 2 * 2 + 1] *= sigmoid(v.y);
    }
  }

  ONEBIT_DEVICE void write(const AttentionArgs& args) {
    to_mma_layout(sums);
    if (args.heads.gate.heads > 0) gate(args.heads.gate);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      total[r] += from_lane_xor(total[r], 1);
      total[r] += from_lane_xor(total[r], 2);
      const float factor = __fdividef(1, total[r]);
      const int row = lane_index() / 4 + r * 8;
      float* out =
          row_of(args.heads.out, first_row + row) + blockIdx.x * steps * 16 + lane_index() % 4 * 2;
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        if (row >= rows || i / 2 >= steps) continue;
        *reinterpret_cast<float2*>(out + i * 8) = {sums[i][r * 2] * factor,
                                                   sums[i][r * 2 + 1] * factor};
      }
    }
  }
};

}  // namespace onebit::gpu::ONEBIT_BUILD

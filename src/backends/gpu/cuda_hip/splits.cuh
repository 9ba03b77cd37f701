#pragma once

// What the kernels that attend for one row share. Their products have tokens as rows and query
// heads as columns, and they split the context between blocks.

#include "backends/gpu/cuda_hip/attention.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// The running softmax of heads 2t and 2t + 1, over this lane's tokens.
struct Softmax {
  float top[2] = {kLowest, kLowest};
  float total[2] = {};

  // Turns products [tokens g and g + 8][heads] into weights, and gives the factors for what came
  // before. Only the tokens from `begin` to before `end` count.
  template <bool kMayCap>
  ONEBIT_DEVICE void take(const AttentionArgs& args, float (&scores)[4], int begin, int end,
                          float (&shrink)[2]) {
    const auto score = [&](int token, float product) {
      return token >= begin && token < end ? score_of<kMayCap>(args, product) : kLowest;
    };
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float early = score(lane_index() / 4, scores[h]);
      const float late = score(lane_index() / 4 + 8, scores[h + 2]);
      float new_top = fmaxf(top[h], fmaxf(early, late));
#pragma unroll
      for (int mask = 4; mask < kLanes; mask *= 2)
        new_top = fmaxf(new_top, from_lane_xor(new_top, mask));
      shrink[h] = fast_exp2(top[h] - new_top);
      top[h] = new_top;
      scores[h] = fast_exp2(early - new_top);
      scores[h + 2] = fast_exp2(late - new_top);
      total[h] = total[h] * shrink[h] + scores[h] + scores[h + 2];
    }
  }

  // Gives every lane the totals over all tokens.
  ONEBIT_DEVICE void finish() {
#pragma unroll
    for (int mask = 4; mask < kLanes; mask *= 2)
      total[0] += from_lane_xor(total[0], mask), total[1] += from_lane_xor(total[1], mask);
  }
};

// Four dimensions of a softmax-weighted sum over some of the tokens.
struct Partial {
  float top = kLowest;
  float total = 0;
  float4 sum{};

  // Takes in some others, each given as its top score and total, and its sum.
  template <int kCount>
  ONEBIT_DEVICE void merge(const float2 (&softmax)[kCount], const float4 (&sums)[kCount]) {
    const float old_top = top;
#pragma unroll
    for (const float2& other : softmax) top = fmaxf(top, other.x);
    const float shrink = fast_exp2(old_top - top);
    total *= shrink;
    sum = times(sum, {shrink, shrink, shrink, shrink});
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float w = fast_exp2(softmax[i].x - top);
      total += softmax[i].y * w;
      sum = {sum.x + sums[i].x * w, sum.y + sums[i].y * w, sum.z + sums[i].z * w,
             sum.w + sums[i].w * w};
    }
  }

  ONEBIT_DEVICE float4 result() const {
    const float factor = __fdividef(1, total);
    return {sum.x * factor, sum.y * factor, sum.z * factor, sum.w * factor};
  }
};

// True for the block that is left to merge the splits.
ONEBIT_DEVICE bool block_arrives_last(const AttentionArgs& args, int splits) {
  __shared__ bool last;
  __syncthreads();
  if (threadIdx.x == 0)
    last = arrives_last(args.counters + blockIdx.y * gridDim.x + blockIdx.x, splits);
  __syncthreads();
  return last;
}

// Dimensions d to d + 3 of one head. Its `parts` are [split][size + 4], ending with the top score
// and the total.
ONEBIT_DEVICE float4 merged(const float* parts, int splits, int size, int d) {
  constexpr int kTogether = 16;
  Partial partial;
  for (int first = 0; first < splits; first += kTogether) {
    float2 softmax[kTogether];
    float4 sums[kTogether];
#pragma unroll
    for (int j = 0; j < kTogether; ++j) {
      const float* in = parts + min(first + j, splits - 1) * (size + 4);
      softmax[j] = load_fresh(reinterpret_cast<const float2*>(in + size));
      sums[j] = load_fresh(reinterpret_cast<const float4*>(in + d));
    }
#pragma unroll
    for (int j = 0; j < kTogether; ++j) softmax[j].x = first + j < splits ? softmax[j].x : kLowest;
    partial.merge(softmax, sums);
  }
  return partial.result();
}

}  // namespace onebit::gpu::ONEBIT_BUILD

#pragma once

// What split and wide attention share: online softmax, and merging the results of blocks that each
// took part of the context (flash decoding). Their MMAs have KV tokens as rows and query heads as
// columns.

#include "backends/gpu/cuda_hip/attention/attention.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// One lane's online softmax. Lane 4g + t has query heads 2t and 2t + 1, and KV tokens g and g + 8
// of every 16.
struct Softmax {
  float max_score[2] = {kMaskedScore, kMaskedScore};
  float total[2] = {};

  // Turns q . k for [tokens g and g + 8][two heads] into softmax weights, and returns in `rescale`
  // the factors for the earlier sums. Tokens outside [begin, end) are masked.
  template <bool kMayCap, class Args>
  ONEBIT_DEVICE void update(const Args& args, float (&scores)[4], int begin, int end,
                            float (&rescale)[2]) {
    const auto score = [&](int token, float qk) {
      return token >= begin && token < end ? score_of<kMayCap>(args, qk) : kMaskedScore;
    };
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float early = score(lane_index() / 4, scores[h]);
      const float late = score(lane_index() / 4 + 8, scores[h + 2]);
      float new_max = fmaxf(max_score[h], fmaxf(early, late));
#pragma unroll
      for (int mask = 4; mask < kLanes; mask *= 2)
        new_max = fmaxf(new_max, from_lane_xor(new_max, mask));
      rescale[h] = fast_exp2(max_score[h] - new_max);
      max_score[h] = new_max;
      scores[h] = fast_exp2(early - new_max);
      scores[h + 2] = fast_exp2(late - new_max);
      total[h] = total[h] * rescale[h] + scores[h] + scores[h + 2];
    }
  }

  // Reduces the softmax denominators over the warp, so that every lane has them.
  ONEBIT_DEVICE void finish() {
#pragma unroll
    for (int mask = 4; mask < kLanes; mask *= 2)
      total[0] += from_lane_xor(total[0], mask), total[1] += from_lane_xor(total[1], mask);
  }
};

// Four dimensions of a softmax-weighted sum over some of the tokens.
struct Partial {
  float max_score = kMaskedScore;
  float total = 0;
  float4 sum{};

  // Merges in other partial results, each given as (max score, denominator) and its sum.
  template <int kCount>
  ONEBIT_DEVICE void merge(const float2 (&softmax)[kCount], const float4 (&sums)[kCount]) {
    const float old_max = max_score;
#pragma unroll
    for (const float2& other : softmax) max_score = fmaxf(max_score, other.x);
    const float rescale = fast_exp2(old_max - max_score);
    total *= rescale;
    sum = times(sum, {rescale, rescale, rescale, rescale});
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float w = fast_exp2(softmax[i].x - max_score);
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

// Of the `splits` blocks that share a context, returns true in the last to finish, which then
// merges their results.
ONEBIT_DEVICE bool block_arrives_last(const AttentionArgs& args, int splits) {
  __shared__ bool last;
  __syncthreads();
  if (threadIdx.x == 0)
    last = arrives_last(args.counters + blockIdx.y * gridDim.x + blockIdx.x, splits);
  __syncthreads();
  return last;
}

// Merges the splits of one head, for dimensions d to d + 3. `parts` is [split][size + 4]: the sums,
// then the max score and the denominator.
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
    for (int j = 0; j < kTogether; ++j)
      softmax[j].x = first + j < splits ? softmax[j].x : kMaskedScore;
    partial.merge(softmax, sums);
  }
  return partial.result();
}

}  // namespace onebit::gpu::ONEBIT_BUILD

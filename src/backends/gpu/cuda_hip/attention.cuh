#pragma once

// What the attention kernels share: the cache's layout, and the norm and rotation of a head.
//
// A cache is [page][key head][16 tokens][keys, values][16 dimensions][lane][16 bytes]: each lane's
// 16 bytes are its part of a tensor-core operand, [tokens, dimensions] for keys and [dimensions,
// tokens] for values. A latent cache has only the keys.

#include "backends/gpu/args/attention.h"
#include "backends/gpu/cuda_hip/activations.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

constexpr int kThreads = kAttentionWarps * kLanes;
constexpr float kLowest = -1e30F;  // stands for the score of a masked token

// Of 16 tokens.
ONEBIT_DEVICE int group_bytes(const HeadsArgs& args) {
  return args.head_size / 16 * args.planes * kStepBytes;
}

// The 16 tokens from 16 * group on, for one key head.
ONEBIT_DEVICE uint8_t* cached_group(const HeadsArgs& args, int kv_heads, int first_page, int head,
                                    int group) {
  const size_t page = args.pages[(first_page + group / 2) * kPools];
  return args.cache + ((page * kv_heads + head) * 2 + group % 2) * group_bytes(args);
}

// Where a lane's dimension l lies. Its dimension l + 32 i lies i * kCacheLaneStride halves further.
ONEBIT_DEVICE half* cached_element(uint8_t* group, int head_size, bool is_value, int token) {
  return &at<half>(group + element_at(head_size, is_value, token, lane_index()));
}

constexpr int kCacheLaneStride = kLanes / 16 * kStepBytes / 2;

// Slots past the end of a sequence may hold anything, and a weight of zero would not cancel NaN.
ONEBIT_DEVICE uint4 first_values(uint4 v, int tokens) {
  const auto mask = [&](int token) {
    return token + 1 < tokens ? ~0U : token < tokens ? 0xFFFFU : 0;
  };
  const uint32_t early = mask(lane_index() % 4 * 2);
  const uint32_t late = mask(lane_index() % 4 * 2 + 8);
  return {v.x & early, v.y & late, v.z & early, v.w & late};
}

// The first position that a row at `position` sees, and the one after its last.
ONEBIT_DEVICE int first_seen(const AttentionArgs& args, int position) {
  return args.window > 0 ? max(0, position + 1 - args.window) : 0;
}

ONEBIT_DEVICE int end_seen(const AttentionArgs& args, int row, int position) {
  return args.causal ? position + 1 : args.heads.rows[row].end;
}

// A product of a query and a key as a power of two.
template <bool kMayCap>
ONEBIT_DEVICE float score_of(const AttentionArgs& args, float product) {
  const float score = product * args.scale;
  if (!kMayCap || args.cap == 0) return score;
  return args.cap -
         2 * args.cap * sigmoid(-2 * score * fast_reciprocal(args.cap));  // cap * tanh(score / cap)
}

// A dimension becomes itself times `own` plus its partner times `other`.
struct alignas(16) Turn {
  float own;
  float other;
  int partner;
};

// For `count` dimensions, by the whole block.
ONEBIT_DEVICE void compute_turns(const RopeArgs& rope, int position, int count, Turn* turns) {
  for (int d = threadIdx.x; d < count; d += blockDim.x) {
    turns[d] = {1, 0, d};
    if (d >= 2 * rope.pairs) continue;
    const int partner = !rope.halves ? d ^ 1 : d < rope.pairs ? d + rope.pairs : d - rope.pairs;
    const float frequency = rope.frequencies[rope.halves ? min(d, partner) : d / 2];
    // Whole turns are taken off in double precision, which keeps long contexts exact.
    const double half_turns = __fmul_rn(position, frequency) * 0.31830988618379067154;
    float sine, cosine;
    sincospif(static_cast<float>(half_turns - 2 * rint(half_turns / 2)), &sine, &cosine);
    turns[d] = {cosine * rope.magnitude, (d < partner ? -sine : sine) * rope.magnitude, partner};
  }
}

// A warp norms and turns one head. Lane l gets dimensions l, l + 32 and so on.
template <int kEach>
ONEBIT_DEVICE void finish_head(const float* in, int size, NormWeights norm, const Turn* turns,
                               float* exchange, float (&v)[kEach]) {
  const int lane = lane_index();
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    v[i] = lane + i * kLanes < size ? load_fresh(in + lane + i * kLanes) : 0;
    squares += v[i] * v[i];
  }
  if (norm.weights != nullptr) {
    const float factor = rsqrtf(__fdividef(warp_sum(squares), size) + norm.epsilon);
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      v[i] *= lane + i * kLanes < size ? factor * norm.weights[lane + i * kLanes] : 0;
  }
  if (turns == nullptr) return;
#pragma unroll
  for (int i = 0; i < kEach; ++i) exchange[lane + i * kLanes] = v[i];
  sync_warp();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const Turn turn = turns[lane + i * kLanes];
    v[i] = v[i] * turn.own + exchange[turn.partner] * turn.other;
  }
  sync_warp();
}

// Kernels for heads of up to 16 * kSteps dimensions. The largest size serves every head that has no
// kernel of its own.
template <int kSteps>
ONEBIT_DEVICE int steps_of(const HeadsArgs& args) {
  return kSteps * 16 == kMaxHeadSize ? args.head_size / 16 : kSteps;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

#pragma once

// What the attention kernels share: the KV cache layout, masking, and a head's norm and RoPE.
//
// The cache is FP16, [page][KV head][group of 16 tokens][keys, values][16 dimensions][lane][16
// bytes]. A lane's 16 bytes are its fragment of a tensor-core operand: [tokens, dimensions] for
// keys and [dimensions, tokens] for values. An MLA latent cache has only the keys.

#include "backends/gpu/args/attention.h"
#include "backends/gpu/cuda_hip/activations.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

constexpr int kThreads = kAttentionWarps * kLanes;
constexpr float kMaskedScore = -1e30F;  // stands for the score of a masked token

// The size of a KV group: 16 tokens of one head.
ONEBIT_DEVICE int group_bytes(const HeadsArgs& args) {
  return args.head_size / 16 * args.planes * kStepBytes;
}

// The KV group that holds tokens 16 * group to 16 * group + 15 of one KV head.
ONEBIT_DEVICE uint8_t* cached_group(const HeadsArgs& args, int kv_heads, int first_page, int head,
                                    int group) {
  const size_t page = args.pages[(first_page + group / 2) * kPools];
  return args.cache + ((page * kv_heads + head) * 2 + group % 2) * group_bytes(args);
}

// For lane l, the address of dimension l of a token's key or value in a KV group (16 tokens of one
// head). Dimension l + 32 i is i * kCacheLaneStride elements further on.
ONEBIT_DEVICE half* cached_element(uint8_t* group, int head_size, bool is_value, int token) {
  return &at<half>(group + element_at(head_size, is_value, token, lane_index()));
}

constexpr int kCacheLaneStride = kLanes / 16 * kStepBytes / 2;

// Zeroes a value fragment's tokens from `tokens` on. Cache entries past the end of a sequence may
// hold NaN, which a softmax weight of zero would not cancel.
ONEBIT_DEVICE uint4 first_values(uint4 v, int tokens) {
  const auto mask = [&](int token) {
    return token + 1 < tokens ? ~0U : token < tokens ? 0xFFFFU : 0;
  };
  const uint32_t early = mask(lane_index() % 4 * 2);
  const uint32_t late = mask(lane_index() % 4 * 2 + 8);
  return {v.x & early, v.y & late, v.z & early, v.w & late};
}

// The range of positions that a token at `position` attends to: [first_seen, end_seen).
ONEBIT_DEVICE int first_seen(const AttentionArgs& args, int position) {
  return args.window > 0 ? max(0, position + 1 - args.window) : 0;
}

ONEBIT_DEVICE int end_seen(const AttentionArgs& args, int row, int position) {
  return args.causal ? position + 1 : args.heads.rows[row].end;
}

// Scales q . k and, with a soft cap, returns cap * tanh(score / cap). The result is in units of
// log2, ready for exp2.
template <bool kMayCap>
ONEBIT_DEVICE float score_of(const AttentionArgs& args, float qk) {
  const float score = qk * args.scale;
  if (!kMayCap || args.cap == 0) return score;
  return args.cap - 2 * args.cap * sigmoid(-2 * score * fast_reciprocal(args.cap));
}

// RoPE for one dimension: x[d] becomes x[d] * own + x[partner] * other.
struct alignas(16) RopeTerm {
  float own;
  float other;
  int partner;
};

// Computes the RoPE terms of `count` dimensions at one position. The whole block must call it.
ONEBIT_DEVICE void compute_rope_terms(const RopeArgs& rope, int position, int count,
                                      RopeTerm* rope_terms) {
  for (int d = threadIdx.x; d < count; d += blockDim.x) {
    rope_terms[d] = {1, 0, d};
    if (d >= 2 * rope.pairs) continue;
    const int partner = !rope.neox ? d ^ 1 : d < rope.pairs ? d + rope.pairs : d - rope.pairs;
    const float frequency = rope.frequencies[rope.neox ? min(d, partner) : d / 2];
    // The angle is reduced modulo 2 pi in double precision, so that long contexts stay accurate.
    const double half_turns = __fmul_rn(position, frequency) * 0.31830988618379067154;
    float sine, cosine;
    sincospif(static_cast<float>(half_turns - 2 * rint(half_turns / 2)), &sine, &cosine);
    rope_terms[d] = {cosine * rope.magnitude, (d < partner ? -sine : sine) * rope.magnitude,
                     partner};
  }
}

// One warp loads a head, and applies the RMS norm and RoPE if given. Lane l gets dimensions l, l +
// 32 and so on.
template <int kEach>
ONEBIT_DEVICE void norm_and_rope_head(const float* in, int size, NormWeights norm,
                                      const RopeTerm* rope_terms, float* exchange,
                                      float (&v)[kEach]) {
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
  if (rope_terms == nullptr) return;
#pragma unroll
  for (int i = 0; i < kEach; ++i) exchange[lane + i * kLanes] = v[i];
  sync_warp();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const RopeTerm term = rope_terms[lane + i * kLanes];
    v[i] = v[i] * term.own + exchange[term.partner] * term.other;
  }
  sync_warp();
}

// The head size in steps of 16 dimensions. It is a constant, except in the largest kernel, which
// serves every head size that has no kernel of its own.
template <int kSteps>
ONEBIT_DEVICE int steps_of(const HeadsArgs& args) {
  return kSteps * 16 == kMaxHeadSize ? args.head_size / 16 : kSteps;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

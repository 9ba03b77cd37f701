#pragma once

// What the attention kernels share: masking, scores, and a head's norm, RoPE and rotation.

#include "backends/gpu/cuda_hip/activations.cuh"
#include "backends/gpu/cuda_hip/attention/kv_cache.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

constexpr int kThreads = kAttentionWarps * kLanes;
constexpr float kMaskedScore = -1e30F;  // stands for the score of a masked token

// Some kernels raise a running maximum only when a score passes it by this much (in log2), which
// makes rescaling the sums rare. Softmax weights then reach 256, which FP16 holds.
constexpr float kMaximumSlack = 8;

// The range of positions that a token at `position` attends to: [first_seen, end_seen).
ONEBIT_DEVICE int first_seen(const AttentionArgs& args, int position) {
  return args.window > 0 ? max(0, position + 1 - args.window) : 0;
}

ONEBIT_DEVICE int end_seen(const AttentionArgs& args, int row, int position) {
  return args.causal ? position + 1 : args.heads.rows[row].end;
}

// Scales q . k and, with a soft cap, returns cap * tanh(score / cap). The result is in units of
// log2, ready for exp2.
template <bool kMayCap, class Args>
ONEBIT_DEVICE float score_of(const Args& args, float qk) {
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

// Computes the RoPE terms of `count` dimensions at one position. The block's first `threads`
// threads must call it.
ONEBIT_DEVICE void compute_rope_terms(const RopeArgs& rope, int position, int count,
                                      RopeTerm* rope_terms, int threads = kThreads) {
  for (int d = threadIdx.x; d < count; d += threads) {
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

// In the functions below one warp holds a head: lane l has dimensions l, l + 32 and so on, with
// zeros from `size` on.

// The RMS norm. weight(i) is that of this lane's i-th dimension.
template <int kEach, class Weight>
ONEBIT_DEVICE void norm_head(float (&v)[kEach], int size, float epsilon, Weight weight) {
  float squares = 0;
#pragma unroll
  for (const float value : v) squares += value * value;
  const float factor = rsqrtf(__fdividef(warp_sum(squares), size) + epsilon);
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    v[i] *= size == kEach * kLanes || lane_index() + i * kLanes < size ? factor * weight(i) : 0;
}

// `exchange` is the warp's own shared memory. It and `rope_terms` cover `size` rounded up to 32.
template <int kEach>
ONEBIT_DEVICE void rope_head(float (&v)[kEach], int size, const RopeTerm* rope_terms,
                             float* exchange) {
  const int lane = lane_index();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (i * kLanes < size) exchange[lane + i * kLanes] = v[i];
  }
  sync_warp();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (i * kLanes >= size) continue;
    const RopeTerm term = rope_terms[lane + i * kLanes];
    v[i] = v[i] * term.own + exchange[term.partner] * term.other;
  }
  sync_warp();
}

// The orthonormal Hadamard transform of each run of `block` dimensions, up to 128. A block of 0
// does nothing.
template <int kEach>
ONEBIT_DEVICE void rotate_head(float (&v)[kEach], int block) {
  if (block == 0) return;
#pragma unroll 1
  for (int mask = 1; mask < min(block, kLanes); mask *= 2) {
    const float sign = (lane_index() & mask) != 0 ? -1 : 1;
#pragma unroll
    for (float& value : v) value = fmaf(value, sign, from_lane_xor(value, mask));
  }
#pragma unroll
  for (int apart = 1; apart < min(kEach, 4); apart *= 2) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if ((i & apart) != 0 || block <= apart * kLanes) continue;
      const float first = v[i];
      v[i] = first + v[i + apart], v[i + apart] = first - v[i + apart];
    }
  }
  const float factor = rsqrtf(block);
#pragma unroll
  for (float& value : v) value *= factor;
}

// Loads a head, and applies the RMS norm, RoPE and rotation, each if given.
template <int kEach>
ONEBIT_DEVICE void prepare_head(const float* in, int size, NormWeights norm,
                                const RopeTerm* rope_terms, int rotation, float* exchange,
                                float (&v)[kEach]) {
  const int lane = lane_index();
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    v[i] = lane + i * kLanes < size ? load_fresh(in + lane + i * kLanes) : 0;
  if (norm.weights != nullptr)
    norm_head(v, size, norm.epsilon, [&](int i) { return norm.weights[lane + i * kLanes]; });
  if (rope_terms != nullptr) rope_head(v, size, rope_terms, exchange);
  rotate_head(v, rotation);
}

// The head size in steps of 16 dimensions. It is a constant, except in the largest kernel, which
// serves every head size that has no kernel of its own.
template <int kSteps>
ONEBIT_DEVICE int steps_of(const HeadsArgs& args) {
  return kSteps * 16 == kMaxHeadSize ? args.head_size / 16 : kSteps;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

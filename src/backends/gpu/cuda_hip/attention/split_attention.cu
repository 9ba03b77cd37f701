// Attention for decode (flash decoding), with the head norms, RoPE and KV cache write fused in.
// args/kv_layout.h has the cache layout.
//
// A block takes one token and some query heads of one KV head, which are the columns of its MMAs.
// The context is split between blocks, and each warp takes every n-th group of 16 tokens straight
// from the cache into registers. The warps' results are merged, and the last block to finish merges
// the splits.

#include "backends/gpu/cuda_hip/attention/splits.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

// One block's work, for heads of up to 16 * kSteps dimensions.
template <int kSteps>
class SplitAttention {
 public:
  static constexpr int kSize = kSteps * 16;
  static constexpr bool kMayCap = kSize == kMaxHeadSize;
  // Whether the registers hold a whole group, which then loads during the work on the one before.
  static constexpr bool kLoadsAhead = kLeanMma || kSteps <= 8;

  struct Shared {
    RopeTerm rope_terms[kSize];
    float norms[3][kSize];
    float exchange[kAttentionWarps][kSize];
    half queries[kSplitHeads][kSize + 8];
    float newest[2][kSize];  // the new token's key and value
    float newest_scores[kSplitHeads];
    float2 softmax[kAttentionWarps][kSplitHeads];  // (max score, denominator)
  };

  ONEBIT_DEVICE SplitAttention(const AttentionArgs& args, Shared& shared, const RowRun& run)
      : args_(args),
        shared_(shared),
        run_(run),
        warp_(warp_index()),
        steps_(steps_of<kSteps>(args.heads)) {
    const int group = args.heads.queries.heads / args.kv_heads;
    const int parts = gridDim.x / args.kv_heads;
    const int first = blockIdx.x % parts * args.block_heads;
    kv_head_ = blockIdx.x / parts;
    first_head_ = kv_head_ * group + first;
    heads_ = min(args.block_heads, group - first);
    writes_ = first == 0;
    begin_ = first_seen(args, run.position);
    cached_ = end_seen(args, run.row, run.position) - args.fused;
    splits_ = max(
        1, min(static_cast<int>(gridDim.z), (cached_ - begin_ + kSplitTokens - 1) / kSplitTokens));
    has_newest_ = args.fused && blockIdx.z == 0;
  }

  ONEBIT_DEVICE void run() {
    if (blockIdx.z >= splits_) return wait_for_earlier_kernels();
    prepare_constants();
    if (!args_.fused) wait_for_earlier_kernels();
    const int group = begin_ / 16 + blockIdx.z * kAttentionWarps + warp_;
    uint4 keys[kSteps];
    uint4 values[kSteps];
    if (group * 16 < cached_) {
      load(group_at(group), false, keys);
      load(group_at(group), true, values);
    }
    uint8_t* newest = group_at(run_.position / 16);
    __syncthreads();
    wait_for_earlier_kernels();
    prepare_heads(newest);
    __syncthreads();
    if (has_newest_ && warp_ >= kAttentionWarps - heads_) score_newest(kAttentionWarps - 1 - warp_);
    if (group * 16 < cached_) attend(group, keys, values);
    __syncthreads();
    merge_warps();
    if (splits_ > 1) merge_splits();
  }

 private:
  ONEBIT_DEVICE int size() const { return steps_ * 16; }

  ONEBIT_DEVICE uint8_t* group_at(int group) const {
    return cached_group(args_.heads, args_.kv_heads, run_.first_page, kv_head_, group);
  }

  ONEBIT_DEVICE const KvPlane& plane(bool is_value) const {
    return is_value ? args_.heads.format.values : args_.heads.format.keys;
  }

  ONEBIT_DEVICE void load(const uint8_t* group, bool is_value, uint4 (&to)[kSteps]) const {
    if (kLoadsAhead) load_kv_fragments(plane(is_value), is_value, group, 0, steps_, to);
  }

  // Returns step s of a group's keys or values as FP16. With kLoadsAhead it is in `widened`.
  ONEBIT_DEVICE uint4 fragment(const uint8_t* group, bool is_value, const uint4 (&widened)[kSteps],
                               int s) const {
    if (kLoadsAhead) return widened[s];
    uint4 one[1];
    load_kv_fragments(plane(is_value), is_value, group, s, s + 1, one);
    widen_fragments(plane(is_value), is_value, one);
    return one[0];
  }

  // A warp's weighted sum of values, in shared memory laid out as [warp][head][size + 4].
  ONEBIT_DEVICE float* warp_sums(int warp, int head) const {
    return reinterpret_cast<float*>(shared_bytes()) +
           (warp * args_.block_heads + head) * (size() + 4);
  }

  ONEBIT_DEVICE float* split_sums(int head) const {
    return args_.partials +
           (blockIdx.y * args_.heads.queries.heads + first_head_ + head) * gridDim.z * (size() + 4);
  }

  ONEBIT_DEVICE void prepare_constants() {
    const HeadsArgs& heads = args_.heads;
    for (int d = threadIdx.x; d < size(); d += kThreads) {
      if (heads.queries.norm.weights != nullptr)
        shared_.norms[0][d] = heads.queries.norm.weights[d];
      if (heads.keys.norm.weights != nullptr) shared_.norms[1][d] = heads.keys.norm.weights[d];
      if (heads.values.norm.weights != nullptr) shared_.norms[2][d] = heads.values.norm.weights[d];
      for (int head = heads_; head < kSplitHeads; ++head)
        shared_.queries[head][d] = __float2half(0);
    }
    compute_rope_terms(heads.rope, run_.position, kSize, shared_.rope_terms);
  }

  ONEBIT_DEVICE void prepare_heads(uint8_t* newest) {
    const HeadsArgs& heads = args_.heads;
#pragma unroll 1
    for (int job = warp_; job < heads_ + 2 * has_newest_; job += kAttentionWarps) {
      const bool is_query = job < heads_;
      const bool is_value = job == heads_ + 1;
      const HeadSource& source = is_query ? heads.queries : is_value ? heads.values : heads.keys;
      const NormWeights norm{
          source.norm.weights != nullptr ? shared_.norms[!is_query + is_value] : nullptr,
          source.norm.epsilon};
      float v[kSize / kLanes];
      prepare_head(
          row_of(source.in, run_.row) + (is_query ? first_head_ + job : kv_head_) * source.step,
          size(), norm, is_value ? nullptr : shared_.rope_terms, source.rotation,
          shared_.exchange[warp_], v);
      if (!is_query) {
        store_head(plane(is_value), is_value, size(), run_.position % 16, v,
                   [&]<class T>(int offset, T bytes) {
                     if (writes_) at<T>(newest + offset) = bytes;
                   });
      }
#pragma unroll
      for (int i = 0; i < kSize / kLanes; ++i) {
        const int d = lane_index() + i * kLanes;
        if (kSize == kMaxHeadSize && d >= size()) break;
        if (is_query) {
          shared_.queries[job][d] = __float2half(v[i]);
        } else {
          shared_.newest[is_value][d] = v[i];
        }
      }
    }
  }

  ONEBIT_DEVICE void score_newest(int head) {
    float score = 0;
    for (int d = lane_index(); d < size(); d += kLanes)
      score += __half2float(shared_.queries[head][d]) * shared_.newest[0][d];
    score = warp_sum(score);
    if (lane_index() == 0) shared_.newest_scores[head] = score_of<kMayCap>(args_, score);
  }

  ONEBIT_DEVICE void score(const uint8_t* group, const uint4 (&keys)[kSteps],
                           float (&scores)[4]) const {
    float odd[4] = {};
#pragma unroll
    for (int s = 0; s < kSteps; ++s) {
      const auto* query = reinterpret_cast<const uint32_t*>(
          &shared_.queries[lane_index() / 4][s * 16 + lane_index() % 4 * 2]);
      if (s < steps_) {
        const uint4 k = fragment(group, false, keys, s);
        mma_half(s % 2 == 0 ? scores : odd, {k.x, k.z, k.y, k.w}, query[0], query[4]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] += odd[i];
  }

  ONEBIT_DEVICE void attend(int group, uint4 (&keys)[kSteps], uint4 (&values)[kSteps]) {
    const int stride = splits_ * kAttentionWarps;
    Softmax softmax;
    float sums[kSteps][4] = {};
#pragma unroll 1
    for (bool first = true; group * 16 < cached_; first = false, group += stride) {
      const int tokens = cached_ - group * 16;
      const uint8_t* own = group_at(group);
      const uint8_t* next = tokens > stride * 16 ? group_at(group + stride) : nullptr;
      float scores[4] = {};
      float rescale[2];
      if (kLoadsAhead) widen_fragments(plane(false), false, keys);
      score(own, keys, scores);
      if (next != nullptr) load(next, false, keys);
      softmax.update<kMayCap>(args_, scores, begin_ - group * 16, tokens, rescale);
      const uint32_t early = transpose_fragment(pack_fp16(scores[0], scores[1]));
      const uint32_t late = transpose_fragment(pack_fp16(scores[2], scores[3]));
      if (!first) {
#pragma unroll
        for (int i = 0; i < 4 * kSteps; ++i) sums[i / 4][i % 4] *= rescale[i % 2];
      }
      if (kLoadsAhead) widen_fragments(plane(true), true, values);
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        if (s >= steps_) break;
        const uint4 v = first_values(fragment(own, true, values, s), tokens);
        mma_half(sums[s], {v.x, v.z, v.y, v.w}, early, late);
      }
      if (next != nullptr) load(next, true, values);
    }
    store_partials(softmax, sums);
  }

  ONEBIT_DEVICE void store_partials(Softmax& softmax, const float (&sums)[kSteps][4]) const {
    const int g = lane_index() / 4;
    const int t = lane_index() % 4;
    softmax.finish();
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (t * 2 + h >= heads_) continue;
      if (g == 0) shared_.softmax[warp_][t * 2 + h] = {softmax.max_score[h], softmax.total[h]};
      float* out = warp_sums(warp_, t * 2 + h) + g;
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        if (s < steps_) out[s * 16] = sums[s][h], out[s * 16 + 8] = sums[s][h + 2];
      }
    }
  }

  ONEBIT_DEVICE float4 load_gate(int head, int d) const {
    const HeadSource& gate = args_.heads.gate;
    return load_columns(row_of(gate.in, run_.row) + (first_head_ + head) * gate.step, d,
                        gate.heads > 0 ? size() : 0);
  }

  ONEBIT_DEVICE void write(int head, int d, float4 v, float4 gate) const {
    if (args_.heads.gate.heads > 0)
      v = times(v, {sigmoid(gate.x), sigmoid(gate.y), sigmoid(gate.z), sigmoid(gate.w)});
    *reinterpret_cast<float4*>(row_of(args_.heads.out, run_.row) + (first_head_ + head) * size() +
                               d) = v;
  }

  ONEBIT_DEVICE void merge_warps() const {
    const int busy = (cached_ + 15) / 16 - begin_ / 16 - blockIdx.z * kAttentionWarps;
    for (int i = threadIdx.x * 4; i < heads_ * size(); i += kThreads * 4) {
      const int head = i / size();
      const int d = i % size();
      const float4 gate = splits_ == 1 ? load_gate(head, d) : float4{};
      Partial partial;
      if (has_newest_)
        partial = {shared_.newest_scores[head], 1,
                   *reinterpret_cast<float4*>(&shared_.newest[1][d])};
      float2 softmax[kAttentionWarps];
      float4 sums[kAttentionWarps];
#pragma unroll
      for (int warp = 0; warp < kAttentionWarps; ++warp) {
        softmax[warp] = warp < busy ? shared_.softmax[warp][head] : float2{kMaskedScore, 0};
        sums[warp] = warp < busy ? *reinterpret_cast<float4*>(warp_sums(warp, head) + d) : float4{};
      }
      partial.merge(softmax, sums);
      if (splits_ == 1) {
        write(head, d, partial.result(), gate);
        continue;
      }
      float* out = split_sums(head) + blockIdx.z * (size() + 4);
      *reinterpret_cast<float4*>(out + d) = partial.sum;
      if (d == 0) *reinterpret_cast<float2*>(out + size()) = {partial.max_score, partial.total};
    }
  }

  ONEBIT_DEVICE void merge_splits() const {
    if (!block_arrives_last(args_, splits_)) return;
    for (int i = threadIdx.x * 4; i < heads_ * size(); i += kThreads * 4) {
      const float4 gate = load_gate(i / size(), i % size());
      write(i / size(), i % size(), merged(split_sums(i / size()), splits_, size(), i % size()),
            gate);
    }
  }

  const AttentionArgs& args_;
  Shared& shared_;
  RowRun run_;
  int warp_;
  int steps_;
  int kv_head_;
  int first_head_;
  int heads_;
  int begin_;   // the first position to read from the cache
  int cached_;  // the end of the positions to read from the cache
  int splits_;
  bool writes_;      // this block writes the new key and value to the cache, if it has them
  bool has_newest_;  // this block also attends to the new token, not yet in the cache
};

template <int kSteps>
ONEBIT_KERNEL(kThreads, kSteps <= 8 ? 2 : 1)
split_attention(ONEBIT_ARGS(AttentionArgs) args) {
  __shared__ __align__(16) typename SplitAttention<kSteps>::Shared shared;
  let_next_kernel_start();
  const RowRun run = args.runs[blockIdx.y];
  if (run.rows == 0) return wait_for_earlier_kernels();
  SplitAttention<kSteps>(args, shared, run).run();
}

}  // namespace

void register_split_attention(KernelTable& table) {
  table[Kernel::kSplitAttention64] = entry(split_attention<4>);
  table[Kernel::kSplitAttention128] = entry(split_attention<8>);
  table[Kernel::kSplitAttentionAny] = entry(split_attention<kMaxHeadSize / 16>);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

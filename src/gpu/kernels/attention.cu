// Attention over the paged cache, and the norms, rotation and cache writes before it.
//
// A cache is [page][key head][16 tokens][keys, values][16 dimensions][lane][16 bytes]: each lane's 16 bytes are its
// part of a tensor-core operand, [tokens, dimensions] for keys and [dimensions, tokens] for values.

#include "gpu/kernels/common.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kStepBytes = kLanes * 16;
constexpr int kThreads = kAttentionWarps * kLanes;
constexpr float kLowest = -1e30F;  // stands for the score of a masked token

ONEBIT_DEVICE int group_bytes(int head_size) { return head_size / 16 * 2 * kStepBytes; }  // of 16 tokens

// The 16 tokens from 16 * group on, for one key head.
ONEBIT_DEVICE uint8_t* cached_group(const HeadsArgs& args, int kv_heads, int first_page, int head, int group) {
  const size_t page = args.pages[first_page + group / 2];
  return args.cache + ((page * kv_heads + head) * 2 + group % 2) * group_bytes(args.head_size);
}

ONEBIT_DEVICE int operand_at(int outer, int inner) {
  return (outer % 8 * 4 + inner % 8 / 2) * 16 + outer / 8 * 8 + inner / 8 * 4 + inner % 2 * 2;
}

ONEBIT_DEVICE void cache_element(uint8_t* group, int head_size, bool is_value, int token, int dimension, float x) {
  const int within = is_value ? operand_at(dimension % 16, token) : operand_at(token, dimension % 16);
  at<half>(group + (is_value * head_size + dimension) / 16 * kStepBytes + within) = __float2half(x);
}

// Slots past the end of a sequence may hold anything, and a weight of zero would not cancel NaN.
ONEBIT_DEVICE uint4 first_values(uint4 v, int tokens) {
  const auto mask = [&](int token) { return token + 1 < tokens ? ~0U : token < tokens ? 0xFFFFU : 0; };
  const uint32_t early = mask(lane_index() % 4 * 2);
  const uint32_t late = mask(lane_index() % 4 * 2 + 8);
  return {v.x & early, v.y & late, v.z & early, v.w & late};
}

// The cosine and sine for each pair. By the whole block.
ONEBIT_DEVICE void compute_turns(const RopeArgs& rope, int position, float2* turns) {
  for (int pair = threadIdx.x; pair < rope.pairs; pair += blockDim.x) {
    // Whole turns are taken off in double precision, which keeps long contexts exact.
    const double half_turns = __fmul_rn(position, rope.frequencies[pair]) * 0.31830988618379067154;
    float sine, cosine;
    sincospif(static_cast<float>(half_turns - 2 * rint(half_turns / 2)), &sine, &cosine);
    turns[pair] = {cosine * rope.magnitude, sine * rope.magnitude};
  }
}

// A warp norms and turns one head. Lane l gets dimensions l, l + 32 and so on.
template <int kEach>
ONEBIT_DEVICE void finish_head(const float* in, int size, NormWeights norm, const RopeArgs& rope, const float2* turns,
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
    for (int i = 0; i < kEach; ++i) v[i] *= lane + i * kLanes < size ? factor * norm.weights[lane + i * kLanes] : 0;
  }
  if (turns == nullptr) return;
#pragma unroll
  for (int i = 0; i < kEach; ++i) exchange[lane + i * kLanes] = v[i];
  sync_warp();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int d = lane + i * kLanes;
    if (d >= 2 * rope.pairs) continue;
    const bool leads = rope.halves ? d < rope.pairs : d % 2 == 0;
    const int other = rope.halves ? (leads ? d + rope.pairs : d - rope.pairs) : d ^ 1;
    const float2 turn = turns[rope.halves ? min(d, other) : d / 2];
    v[i] = v[i] * turn.x + exchange[other] * (leads ? -turn.y : turn.y);
  }
  sync_warp();
}

// A block takes one row, and each warp every n-th of its heads.
ONEBIT_KERNEL(kThreads, 4) heads(ONEBIT_ARGS(HeadsArgs) args) {
  __shared__ float2 turns[kMaxHeadSize / 2];
  __shared__ float exchange[kAttentionWarps][kMaxHeadSize];
  const int row = blockIdx.x;
  const int warp = warp_index();
  const bool live = row < *args.count;
  const RowInfo info = live ? args.rows[row] : RowInfo{};
  compute_turns(args.rope, info.position, turns);
  __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int kv_heads = args.keys.heads;
  const int jobs = live ? args.queries.heads + 2 * kv_heads : 0;
  for (int job = blockIdx.y * kAttentionWarps + warp; job < jobs; job += gridDim.y * kAttentionWarps) {
    const bool is_query = job >= 2 * kv_heads;
    const bool is_value = !is_query && job >= kv_heads;
    const HeadSource& source = is_query ? args.queries : is_value ? args.values : args.keys;
    const int head = job - (is_query ? 2 : is_value) * kv_heads;
    float v[kMaxHeadSize / kLanes];
    finish_head(row_of(source.in, row) + head * args.head_size, args.head_size, source.norm, args.rope,
                is_value ? nullptr : turns, exchange[warp], v);
    uint8_t* group = is_query ? nullptr : cached_group(args, kv_heads, info.first_page, head, info.position / 16);
#pragma unroll
    for (int i = 0; i < kMaxHeadSize / kLanes; ++i) {
      const int d = lane_index() + i * kLanes;
      if (d >= args.head_size) break;
      if (is_query) {
        row_of(args.out, row)[head * args.head_size + d] = v[i];
      } else {
        cache_element(group, args.head_size, is_value, info.position % 16, d, v[i]);
      }
    }
  }
}

// Kernels for heads of up to 16 * kSteps dimensions. The largest size serves every head that has no kernel of its own.
template <int kSteps>
ONEBIT_DEVICE int steps_of(const HeadsArgs& args) {
  return kSteps * 16 == kMaxHeadSize ? args.head_size / 16 : kSteps;
}

// Four dimensions of a softmax-weighted sum over some of the tokens.
struct Partial {
  float top = kLowest;
  float total = 0;
  float4 sum{};

  ONEBIT_DEVICE void merge(float other_top, float other_total, float4 v) {
    const float new_top = fmaxf(top, other_top);
    const float a = fast_exp2(top - new_top);
    const float b = fast_exp2(other_top - new_top);
    top = new_top;
    total = total * a + other_total * b;
    sum = {sum.x * a + v.x * b, sum.y * a + v.y * b, sum.z * a + v.z * b, sum.w * a + v.w * b};
  }

  ONEBIT_DEVICE float4 result() const {
    const float factor = __fdividef(1, total);
    return {sum.x * factor, sum.y * factor, sum.z * factor, sum.w * factor};
  }
};

// Attention for one row. A block takes some query heads of one key head, which are the columns of its products, and
// each warp of each split takes every n-th group of 16 tokens, straight from the cache into registers.
template <int kSteps>
class SplitAttention {
 public:
  static constexpr int kSize = kSteps * 16;

  struct Shared {
    float2 turns[kSize / 2];
    float norms[2][kSize];
    float exchange[kAttentionWarps][kSize];
    half queries[kSplitHeads][kSize + 8];
    float newest[2][kSize];  // the row's own key and value
    float newest_scores[kSplitHeads];
    float2 softmax[kAttentionWarps][kSplitHeads];  // the top score and the total
    bool last;
  };

  ONEBIT_DEVICE SplitAttention(const AttentionArgs& args, Shared& shared, const RowRun& run)
      : args_(args), shared_(shared), run_(run), warp_(warp_index()), steps_(steps_of<kSteps>(args.heads)) {
    const int group = args.heads.queries.heads / args.kv_heads;
    const int parts = gridDim.x / args.kv_heads;
    const int first = blockIdx.x % parts * args.block_heads;
    kv_head_ = blockIdx.x / parts;
    first_head_ = kv_head_ * group + first;
    heads_ = min(args.block_heads, group - first);
    writes_ = first == 0;
    cached_ = run.position + !args.fused;
    splits_ = max(1, min(static_cast<int>(gridDim.z), (cached_ + kSplitTokens - 1) / kSplitTokens));
    has_newest_ = args.fused && blockIdx.z == 0;
  }

  ONEBIT_DEVICE void run() {
    if (blockIdx.z >= splits_) return wait_for_earlier_kernels();
    prepare_constants();
    if (!args_.fused) wait_for_earlier_kernels();
    const int group = blockIdx.z * kAttentionWarps + warp_;
    uint4 keys[kSteps];
    uint4 values[kSteps];
    if (group * 16 < cached_) {
      load(group_at(group), 0, keys);
      load(group_at(group), 1, values);
    }
    uint8_t* newest = group_at(run_.position / 16);
    __syncthreads();
    wait_for_earlier_kernels();
    let_next_kernel_start();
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

  ONEBIT_DEVICE void load(const uint8_t* group, int part, uint4 (&to)[kSteps]) const {
#pragma unroll
    for (int s = 0; s < kSteps; ++s) {
      if (s < steps_) to[s] = load_fresh(&at<uint4>(group + (part * steps_ + s) * kStepBytes + lane_index() * 16));
    }
  }

  // [warp][head][size + 4]
  ONEBIT_DEVICE float* warp_sums(int warp, int head) const {
    return reinterpret_cast<float*>(shared_bytes()) + (warp * args_.block_heads + head) * (size() + 4);
  }

  // [split][size + 4], ending with the top score and the total
  ONEBIT_DEVICE float* split_sums(int head) const {
    return args_.partials + (blockIdx.y * args_.heads.queries.heads + first_head_ + head) * gridDim.z * (size() + 4);
  }

  ONEBIT_DEVICE void prepare_constants() {
    const HeadsArgs& heads = args_.heads;
    for (int d = threadIdx.x; d < size(); d += kThreads) {
      if (heads.queries.norm.weights != nullptr) shared_.norms[0][d] = heads.queries.norm.weights[d];
      if (heads.keys.norm.weights != nullptr) shared_.norms[1][d] = heads.keys.norm.weights[d];
      for (int head = heads_; head < kSplitHeads; ++head) shared_.queries[head][d] = __float2half(0);
    }
    compute_turns(heads.rope, run_.position, shared_.turns);
  }

  ONEBIT_DEVICE void prepare_heads(uint8_t* newest) {
    const HeadsArgs& heads = args_.heads;
#pragma unroll 1
    for (int job = warp_; job < heads_ + 2 * has_newest_; job += kAttentionWarps) {
      const bool is_query = job < heads_;
      const bool is_value = job == heads_ + 1;
      const HeadSource& source = is_query ? heads.queries : is_value ? heads.values : heads.keys;
      const NormWeights norm{source.norm.weights != nullptr ? shared_.norms[!is_query] : nullptr, source.norm.epsilon};
      float v[kSize / kLanes];
      finish_head(row_of(source.in, run_.row) + (is_query ? first_head_ + job : kv_head_) * size(), size(), norm,
                  heads.rope, is_value ? nullptr : shared_.turns, shared_.exchange[warp_], v);
#pragma unroll
      for (int i = 0; i < kSize / kLanes; ++i) {
        const int d = lane_index() + i * kLanes;
        if (d >= size()) break;
        if (is_query) {
          shared_.queries[job][d] = __float2half(v[i]);
        } else {
          shared_.newest[is_value][d] = __half2float(__float2half(v[i]));
          if (writes_) cache_element(newest, size(), is_value, run_.position % 16, d, v[i]);
        }
      }
    }
  }

  ONEBIT_DEVICE void score_newest(int head) {
    float score = 0;
    for (int d = lane_index(); d < size(); d += kLanes)
      score += __half2float(shared_.queries[head][d]) * shared_.newest[0][d];
    score = warp_sum(score);
    if (lane_index() == 0) shared_.newest_scores[head] = score * args_.scale;
  }

  // Turns scores [tokens g and g + 8][heads 2t and 2t + 1] into weights, and rescales what came before.
  ONEBIT_DEVICE void soften(float (&scores)[4], int tokens, float (&top)[2], float (&total)[2],
                            float (&sums)[kSteps][4]) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float early = lane_index() / 4 < tokens ? scores[h] * args_.scale : kLowest;
      const float late = lane_index() / 4 + 8 < tokens ? scores[h + 2] * args_.scale : kLowest;
      float new_top = fmaxf(top[h], fmaxf(early, late));
#pragma unroll
      for (int mask = 4; mask < kLanes; mask *= 2) new_top = fmaxf(new_top, from_lane_xor(new_top, mask));
      const float shrink = fast_exp2(top[h] - new_top);
      top[h] = new_top;
      scores[h] = fast_exp2(early - new_top);
      scores[h + 2] = fast_exp2(late - new_top);
      total[h] = total[h] * shrink + scores[h] + scores[h + 2];
#pragma unroll
      for (int s = 0; s < kSteps; ++s) sums[s][h] *= shrink, sums[s][h + 2] *= shrink;
    }
  }

  ONEBIT_DEVICE void attend(int group, uint4 (&keys)[kSteps], uint4 (&values)[kSteps]) {
    const int g = lane_index() / 4;
    const int t = lane_index() % 4;
    float top[2] = {kLowest, kLowest};
    float total[2] = {};
    float sums[kSteps][4] = {};
#pragma unroll 1
    for (int tokens = cached_ - group * 16; tokens > 0; tokens = cached_ - group * 16) {
      group += splits_ * kAttentionWarps;
      const uint8_t* next = group * 16 < cached_ ? group_at(group) : nullptr;
      float scores[4] = {};
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        const auto* query = reinterpret_cast<const uint32_t*>(&shared_.queries[g][s * 16 + t * 2]);
        if (s < steps_) mma_half(scores, {keys[s].x, keys[s].z, keys[s].y, keys[s].w}, query[0], query[4]);
      }
      if (next != nullptr) load(next, 0, keys);
      soften(scores, tokens, top, total, sums);
      const uint32_t early = transpose_fragment(pack_halves(scores[0], scores[1]));
      const uint32_t late = transpose_fragment(pack_halves(scores[2], scores[3]));
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        if (s >= steps_) break;
        const uint4 v = first_values(values[s], tokens);
        mma_half(sums[s], {v.x, v.z, v.y, v.w}, early, late);
      }
      if (next != nullptr) load(next, 1, values);
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) {
#pragma unroll
      for (int mask = 4; mask < kLanes; mask *= 2) total[h] += from_lane_xor(total[h], mask);
      if (t * 2 + h >= heads_) continue;
      if (g == 0) shared_.softmax[warp_][t * 2 + h] = {top[h], total[h]};
      float* out = warp_sums(warp_, t * 2 + h) + g;
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        if (s < steps_) out[s * 16] = sums[s][h], out[s * 16 + 8] = sums[s][h + 2];
      }
    }
  }

  ONEBIT_DEVICE float4& output(int head, int d) const {
    return *reinterpret_cast<float4*>(row_of(args_.heads.out, run_.row) + (first_head_ + head) * size() + d);
  }

  ONEBIT_DEVICE void merge_warps() const {
    const int busy = (cached_ + 15) / 16 - blockIdx.z * kAttentionWarps;
    for (int i = threadIdx.x * 4; i < heads_ * size(); i += kThreads * 4) {
      const int head = i / size();
      const int d = i % size();
      Partial partial;
      if (has_newest_) partial.merge(shared_.newest_scores[head], 1, *reinterpret_cast<float4*>(&shared_.newest[1][d]));
#pragma unroll
      for (int warp = 0; warp < kAttentionWarps; ++warp) {
        const float2 softmax = warp < busy ? shared_.softmax[warp][head] : float2{kLowest, 0};
        partial.merge(softmax.x, softmax.y,
                      warp < busy ? *reinterpret_cast<float4*>(warp_sums(warp, head) + d) : float4{});
      }
      if (splits_ == 1) {
        output(head, d) = partial.result();
        continue;
      }
      float* out = split_sums(head) + blockIdx.z * (size() + 4);
      *reinterpret_cast<float4*>(out + d) = partial.sum;
      if (d == 0) *reinterpret_cast<float2*>(out + size()) = {partial.top, partial.total};
    }
  }

  ONEBIT_DEVICE void merge_splits() const {
    constexpr int kTogether = 16;
    __syncthreads();
    if (threadIdx.x == 0) shared_.last = arrives_last(args_.counters + blockIdx.y * gridDim.x + blockIdx.x, splits_);
    __syncthreads();
    for (int i = threadIdx.x * 4; shared_.last && i < heads_ * size(); i += kThreads * 4) {
      Partial partial;
      for (int first = 0; first < splits_; first += kTogether) {
        float2 softmax[kTogether];
        float4 sums[kTogether];
#pragma unroll
        for (int j = 0; j < kTogether; ++j) {
          const float* in = split_sums(i / size()) + min(first + j, splits_ - 1) * (size() + 4);
          softmax[j] = load_fresh(reinterpret_cast<const float2*>(in + size()));
          sums[j] = load_fresh(reinterpret_cast<const float4*>(in + i % size()));
        }
#pragma unroll
        for (int j = 0; j < kTogether; ++j)
          partial.merge(first + j < splits_ ? softmax[j].x : kLowest, softmax[j].y, sums[j]);
      }
      output(i / size(), i % size()) = partial.result();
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
  int cached_;  // tokens to read from the cache
  int splits_;
  bool writes_;      // the row's key and value, if it has them
  bool has_newest_;  // the row's own token, which is not yet in the cache
};

template <int kSteps>
ONEBIT_KERNEL(kThreads, kSteps <= 8 ? 2 : 1)
split_attention(ONEBIT_ARGS(AttentionArgs) args) {
  __shared__ __align__(16) typename SplitAttention<kSteps>::Shared shared;
  const RowRun run = args.runs[blockIdx.y];
  if (run.rows == 0) return wait_for_earlier_kernels();
  SplitAttention<kSteps>(args, shared, run).run();
}

// One warp's 16 rows of one query head, against one page at a time.
template <int kSteps>
struct TileAttention {
  int steps;
  uint32_t queries[kSteps][4];
  float sums[2 * kSteps][4] = {};
  float top[2] = {kLowest, kLowest};
  float total[2] = {};

  ONEBIT_DEVICE void load_queries(const AttentionArgs& args, int first_row, int rows) {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const int row = lane_index() / 4 + i % 2 * 8;
      const float* in = row_of(args.heads.queries.in, first_row + row) + blockIdx.x * steps * 16 + lane_index() % 4 * 2;
      const float2 v =
          row < rows && i / 4 < steps ? load_fresh(reinterpret_cast<const float2*>(in + i / 2 * 8)) : float2{};
      queries[i / 4][i % 4] = pack_halves(v.x, v.y);
    }
  }

  // Row r of the warp sees the page's tokens up to `diagonal` + r.
  ONEBIT_DEVICE void soften(float (&scores)[4][4], float scale, int diagonal) {
    float shrink[2];
#pragma unroll
    for (int i = 0; i < 16; ++i) scores[i / 4][i % 4] *= scale;
    if (diagonal < kCachePageTokens - 1) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int token = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
        if (token > diagonal + lane_index() / 4 + i / 2 % 2 * 8) scores[i / 4][i % 4] = kLowest;
      }
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float new_top = top[r];
#pragma unroll
      for (int i = 0; i < 8; ++i) new_top = fmaxf(new_top, scores[i / 2][r * 2 + i % 2]);
      new_top = fmaxf(new_top, from_lane_xor(new_top, 1));
      new_top = fmaxf(new_top, from_lane_xor(new_top, 2));
      shrink[r] = fast_exp2(top[r] - new_top);
      top[r] = new_top;
      total[r] *= shrink[r];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& score = scores[i / 2][r * 2 + i % 2];
        score = fast_exp2(score - new_top);
        total[r] += score;
      }
    }
    if (!any_lane(shrink[0] != 1 || shrink[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < 8 * kSteps; ++i) sums[i / 4][i % 4] *= shrink[i / 2 % 2];
  }

  ONEBIT_DEVICE void attend(const uint8_t* page, float scale, int diagonal) {
    page += lane_index() * 16;
    float scores[4][4] = {};
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      if (i / 2 >= steps) break;
      const uint4 k = at<uint4>(page + (i % 2 * 2 * steps + i / 2) * kStepBytes);
      mma_half(scores[i % 2 * 2], queries[i / 2], k.x, k.y);
      mma_half(scores[i % 2 * 2 + 1], queries[i / 2], k.z, k.w);
    }
    soften(scores, scale, diagonal);
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      const float(&early)[4] = scores[group * 2];
      const float(&late)[4] = scores[group * 2 + 1];
      const uint32_t weights[4] = {pack_halves(early[0], early[1]), pack_halves(early[2], early[3]),
                                   pack_halves(late[0], late[1]), pack_halves(late[2], late[3])};
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        if (s >= steps) break;
        const uint4 v = at<uint4>(page + ((group * 2 + 1) * steps + s) * kStepBytes);
        mma_half(sums[2 * s], weights, v.x, v.y);
        mma_half(sums[2 * s + 1], weights, v.z, v.w);
      }
    }
  }

  ONEBIT_DEVICE void write(const AttentionArgs& args, int first_row, int rows) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      total[r] += from_lane_xor(total[r], 1);
      total[r] += from_lane_xor(total[r], 2);
      const float factor = __fdividef(1, total[r]);
      const int row = lane_index() / 4 + r * 8;
      float* out = row_of(args.heads.out, first_row + row) + blockIdx.x * steps * 16 + lane_index() % 4 * 2;
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        if (row >= rows || i / 2 >= steps) break;
        *reinterpret_cast<float2*>(out + i * 8) = {sums[i][r * 2] * factor, sums[i][r * 2 + 1] * factor};
      }
    }
  }
};

// Attention for a run of rows and one query head. Pages pass through a ring in shared memory.
template <int kSteps>
ONEBIT_KERNEL(kThreads, kSteps <= 8 ? 2 : 1)
tile_attention(ONEBIT_ARGS(AttentionArgs) args) {
  const RowRun run = args.runs[blockIdx.y];
  const int steps = steps_of<kSteps>(args.heads);
  const int page_bytes = 4 * steps * kStepBytes;
  const int kv_head = blockIdx.x / (gridDim.x / args.kv_heads);
  const int end = run.position + run.rows;
  const int first = warp_index() * 16;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (run.rows == 0) return;

  const auto fetch = [&](int page, int stage) {
    if (page * kCachePageTokens < end) {
      const uint8_t* from = cached_group(args.heads, args.kv_heads, run.first_page, kv_head, page * 2);
      for (int offset = threadIdx.x * 16; offset < page_bytes; offset += kThreads * 16) {
        copy_16_bytes(shared_bytes() + stage * page_bytes + offset, from + offset);
      }
    }
    end_copy_group();
  };
  for (int page = 0; page < args.depth - 1; ++page) fetch(page, page);
  TileAttention<kSteps> tile{steps};
  tile.load_queries(args, run.row + first, run.rows - first);

#pragma unroll 1
  for (int page = 0, stage = 0, vacant = args.depth - 1; page * kCachePageTokens < end; ++page) {
    uint8_t* bytes = shared_bytes() + stage * page_bytes;
    wait_for_copies(args.depth - 2);
    if (const int tokens = end - page * kCachePageTokens; tokens < kCachePageTokens) {
      for (int offset = threadIdx.x * 16; offset < page_bytes; offset += kThreads * 16) {  // what this thread copied
        const int part = offset / (steps * kStepBytes);
        if (part % 2 == 1) at<uint4>(bytes + offset) = first_values(at<uint4>(bytes + offset), tokens - part / 2 * 16);
      }
    }
    __syncthreads();
    fetch(page + args.depth - 1, vacant);
    const int diagonal = run.position + first - page * kCachePageTokens;
    if (first < run.rows && diagonal + 15 >= 0) tile.attend(bytes, args.scale, diagonal);
    vacant = stage;
    stage = stage + 1 == args.depth ? 0 : stage + 1;
  }
  tile.write(args, run.row + first, run.rows - first);
}

}  // namespace

void list_attention(KernelTable& table) {
  table[Kernel::kHeads] = entry(heads);
  table[Kernel::kSplitAttention64] = entry(split_attention<4>);
  table[Kernel::kSplitAttention128] = entry(split_attention<8>);
  table[Kernel::kSplitAttentionAny] = entry(split_attention<kMaxHeadSize / 16>);
  table[Kernel::kTileAttention64] = entry(tile_attention<4>);
  table[Kernel::kTileAttention128] = entry(tile_attention<8>);
  table[Kernel::kTileAttentionAny] = entry(tile_attention<kMaxHeadSize / 16>);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

// Decode attention for MLA latent caches, and for heads too wide for one warp's registers. It also
// does the prefills that wide_tile_attention.cu does not. args/kv_layout.h has the cache layout.
//
// A block takes one token and up to eight query heads of one KV head, and the context is split
// between blocks. Each warp owns every eighth step of 16 dimensions. For each page the warps add up
// their partial scores, and then each weights its own dimensions of the values.

#include "backends/gpu/cuda_hip/attention/splits.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kSteps = kMaxWideHead / 16 / kAttentionWarps;  // steps of 16 dimensions per warp

// With kListed, blockIdx.y is an index into `runs`. Otherwise it is the token's row.
template <bool kListed>
class WideAttention {
 public:
  ONEBIT_DEVICE explicit WideAttention(const AttentionArgs& args)
      : args_(args), warp_(warp_index()) {
    const RowInfo& row = args.heads.rows[row_index()];
    const int group = args.heads.queries.heads / args.kv_heads;
    const int parts = gridDim.x / args.kv_heads;
    const int first = blockIdx.x % parts * kSplitHeads;
    kv_head_ = blockIdx.x / parts;
    first_head_ = kv_head_ * group + first;
    heads_ = min(kSplitHeads, group - first);
    first_page_ = row.first_page;
    begin_ = first_seen(args, row.position);
    end_ = end_seen(args, row_index(), row.position);
    const int pages = (end_ - 1) / kCachePageTokens - begin_ / kCachePageTokens + 1;
    splits_ = min(static_cast<int>(gridDim.z), (pages + kWideSplitPages - 1) / kWideSplitPages);
  }

  ONEBIT_DEVICE void run() {
    if (blockIdx.z >= splits_) return;
    load_queries();
    int parity = 0;
#pragma unroll 1
    for (int page = begin_ / kCachePageTokens + blockIdx.z; page * kCachePageTokens < end_;
         page += splits_)
      attend(page, parity ^= 1);
    softmax_.finish();
    store_partials();
    if (splits_ == 1 || !block_arrives_last(args_, splits_)) return;
    const int size = args_.value_size;
    for (int i = threadIdx.x * 4; i < heads_ * size; i += kThreads * 4)
      *reinterpret_cast<float4*>(output(0) + i) =
          merged(split_sums(i / size), splits_, size, i % size);
  }

 private:
  ONEBIT_DEVICE int row_index() const { return kListed ? args_.runs[blockIdx.y].row : blockIdx.y; }
  ONEBIT_DEVICE int dimension(int step) const { return (warp_ + step * kAttentionWarps) * 16; }

  ONEBIT_DEVICE float* output(int head) const {
    return row_of(args_.heads.out, row_index()) + (first_head_ + head) * args_.value_size;
  }

  ONEBIT_DEVICE float* split_sums(int head) const {
    return args_.partials + (blockIdx.y * args_.heads.queries.heads + first_head_ + head) *
                                gridDim.z * (args_.value_size + 4);
  }

  ONEBIT_DEVICE void load_queries() {
    const HeadSource& queries = args_.heads.queries;
    const float* in =
        row_of(queries.in, row_index()) + (first_head_ + lane_index() / 4) * queries.step;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int d = dimension(i / 2) + i % 2 * 8 + lane_index() % 4 * 2;
      const bool exists = lane_index() / 4 < heads_ && d < args_.heads.head_size;
      const float2 v = exists ? load_fresh(reinterpret_cast<const float2*>(in + d)) : float2{};
      queries_[i / 2][i % 2] = pack_fp16(v.x, v.y);
    }
  }

  ONEBIT_DEVICE const KvPlane& plane(bool is_value) const {
    return is_value ? args_.heads.format.values : args_.heads.format.keys;
  }

  // Loads this warp's fragments of a page's keys or values.
  ONEBIT_DEVICE void load(const uint8_t* page, bool is_value, uint4 (&to)[2][kSteps]) const {
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      load_kv_fragments<false, kAttentionWarps>(plane(is_value), is_value,
                                                page + group * args_.heads.format.group_bytes,
                                                warp_, args_.heads.head_size / 16, to[group]);
    }
  }

  ONEBIT_DEVICE void attend(int page, int parity) {
    __shared__ float4 parts[2][2][kAttentionWarps][kLanes];  // [parity][group of 16 tokens]
    const bool latent = args_.heads.planes == 1;
    const uint8_t* bytes =
        cached_group(args_.heads, args_.kv_heads, first_page_, kv_head_, page * 2);
    uint4 operands[2][kSteps] = {};
    load(bytes, false, operands);
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      float scores[4] = {};
      widen_fragments(plane(false), false, operands[group]);
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        const uint4& k = operands[group][s];
        mma_half(scores, {k.x, k.z, k.y, k.w}, queries_[s][0], queries_[s][1]);
      }
      parts[parity][group][warp_][lane_index()] = {scores[0], scores[1], scores[2], scores[3]};
    }
    if (!latent) load(bytes, true, operands);
    __syncthreads();
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      float scores[4] = {};
#pragma unroll
      for (int warp = 0; warp < kAttentionWarps; ++warp) {
        const float4 part = parts[parity][group][warp][lane_index()];
        scores[0] += part.x, scores[1] += part.y, scores[2] += part.z, scores[3] += part.w;
      }
      if (!latent) widen_fragments(plane(true), true, operands[group]);
      accumulate_values(scores, (page * 2 + group) * 16, latent, operands[group]);
    }
  }

  ONEBIT_DEVICE void accumulate_values(float (&scores)[4], int position, bool latent,
                                       const uint4 (&operands)[kSteps]) {
    if (position >= end_ || position + 16 <= begin_) return;
    float rescale[2];
    softmax_.update<true>(args_, scores, begin_ - position, end_ - position, rescale);
    const uint32_t early = transpose_fragment(pack_fp16(scores[0], scores[1]));
    const uint32_t late = transpose_fragment(pack_fp16(scores[2], scores[3]));
#pragma unroll
    for (int s = 0; s < kSteps; ++s) {
      if (dimension(s) >= args_.value_size) break;
      const uint4 v = first_values(latent ? as_values(operands[s]) : operands[s], end_ - position);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums_[s][i] *= rescale[i % 2];
      mma_half(sums_[s], {v.x, v.z, v.y, v.w}, early, late);
    }
  }

  ONEBIT_DEVICE void store_partials() const {
    const int size = args_.value_size;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int head = lane_index() % 4 * 2 + h;
      if (head >= heads_) continue;
      float* out = splits_ == 1 ? output(head) : split_sums(head) + blockIdx.z * (size + 4);
      const float factor = splits_ == 1 ? __fdividef(1, softmax_.total[h]) : 1;
      if (splits_ > 1 && threadIdx.x < 4)
        out[size] = softmax_.max_score[h], out[size + 1] = softmax_.total[h];
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        const int d = dimension(i / 2) + i % 2 * 8 + lane_index() / 4;
        if (d < size) out[d] = sums_[i / 2][i % 2 * 2 + h] * factor;
      }
    }
  }

  const AttentionArgs& args_;
  int warp_;

  int kv_head_;
  int first_head_;
  int heads_;
  int first_page_;
  int begin_;
  int end_;
  int splits_;
  uint32_t queries_[kSteps][2];
  Softmax softmax_;
  // Lane 4g + t has dimensions g and g + 8 of heads 2t and 2t + 1 in each step.
  float sums_[kSteps][4] = {};
};

template <bool kListed>
ONEBIT_DEVICE void attend_if_live(const AttentionArgs& args) {
  const bool live = kListed ? args.runs[blockIdx.y].rows > 0 : blockIdx.y < *args.heads.count;
  if (!live) return wait_for_earlier_kernels();
  WideAttention<kListed> attention(args);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  attention.run();
}

// Grid: runs of query heads, tokens, splits.
ONEBIT_KERNEL(kThreads, 2) wide_attention(ONEBIT_ARGS(AttentionArgs) args) {
  args.runs == nullptr ? attend_if_live<false>(args) : attend_if_live<true>(args);
}

}  // namespace

void register_wide_attention(KernelTable& table) {
  table[Kernel::kWideAttention] = entry(wide_attention);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

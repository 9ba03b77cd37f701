// Prefill attention for MLA latent caches and for heads of more than 256 dimensions, whose outputs
// do not fit one warp's registers. args/kv_layout.h has the cache layout.
//
// A query is one head of one token. A block takes 16 * kTiles consecutive queries of one KV head,
// ordered [token][head], and keeps them in shared memory. It walks the context 128 tokens at a
// time, reading keys and values straight from the cache into registers:
//
//   1. Warp w scores KV group w (16 tokens) against all of the block's queries.
//   2. The warps agree on each query's maximum, and put their softmax weights in shared memory.
//   3. Warp w accumulates value dimensions 64w to 64w + 63, over all eight groups. It also sums
//      the weights of query tile w, by multiplying them with ones.
//
// Head and value sizes must be multiples of 64.

#include "backends/gpu/cuda_hip/attention/attention.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kGroups = kAttentionWarps;                               // KV groups in one pass
constexpr int kValueSteps = kMaxWideTileValue / 16 / kAttentionWarps;  // of 16 dimensions, per warp
constexpr int kInFlight = 2 * kValueSteps;  // cache fragments that each lane keeps loading

// kQuantized admits a quantized KV cache, at the cost of some registers.
template <int kTiles, bool kQuantized>
class WideTileAttention {
 public:
  static constexpr int kQueries = 16 * kTiles;
  static constexpr int kPerLane = (kQueries + kLanes - 1) / kLanes;

  // The query fragments follow this in shared memory, as [step][tile][lane].
  struct Shared {
    uint4 weights[kGroups][kTiles][kLanes];   // softmax weights, as MMA fragments
    float maxima[kAttentionWarps][kQueries];  // each warp's maximum score in this pass
    float totals[kQueries];                   // the softmax denominators, at the end
  };
  static_assert(sizeof(Shared) == wide_tile_shared_bytes(kQueries, 0));

  ONEBIT_DEVICE WideTileAttention(const AttentionArgs& args, const RowRun& run)
      : args_(args),
        run_(run),
        shared_(at<Shared>(shared_bytes())),
        warp_(warp_index()),
        steps_(args.heads.head_size / 16),
        heads_(args.heads.queries.heads / args.kv_heads),
        kv_head_(blockIdx.x % args.kv_heads),
        first_query_(blockIdx.x / args.kv_heads * kQueries) {
    for (float& maximum : maxima_) maximum = kMaskedScore;
  }

  ONEBIT_DEVICE void run() {
    if (first_query_ >= run_.rows * heads_) return;
    const int first_group = first_seen(args_, run_.position + token_of(0)) / 16;
    end_ = end_seen(args_, run_.row, run_.position + token_of(kQueries - 1));
    locate_groups(first_group);
    keys_ = group_at(warp_);
    load_keys(0, 0), load_keys(kValueSteps, 1);
    load_queries();
    __syncthreads();
#pragma unroll 1
    for (int group = first_group; group * 16 < end_; group += kGroups) {
      locate_groups(group);
      float scores[kTiles][2][4] = {};
      score(scores);
      load_values(0, 0), load_values(1, 1);
      prefetch(2 * kGroups + warp_);
      scale_and_mask(scores, (group + warp_) * 16);
      publish_maxima(scores);
      __syncthreads();
      update_softmax(scores);
      __syncthreads();
      accumulate_values(end_ - group * 16);
    }
    write();
  }

 private:
  // The token that one of the block's queries (a token's head) belongs to, counted from `run_.row`.
  // Queries past the end of `run_` repeat its last token.
  ONEBIT_DEVICE int token_of(int query) const {
    return min((first_query_ + query) / heads_, run_.rows - 1);
  }

  ONEBIT_DEVICE int head_of(int query) const {
    return kv_head_ * heads_ + (first_query_ + query) % heads_;
  }

  // Lane 4g + t holds queries g (half 0) and g + 8 (half 1) of each tile.
  static ONEBIT_DEVICE int own_query(int tile, int half) {
    return tile * 16 + half * 8 + lane_index() / 4;
  }

  ONEBIT_DEVICE uint4& query_fragment(int step, int tile) const {
    return reinterpret_cast<uint4*>(&shared_ + 1)[(step * kTiles + tile) * kLanes + lane_index()];
  }

  // Lane l looks up KV group first + l in the page table. Groups past the end repeat the last one,
  // and are masked later.
  ONEBIT_DEVICE void locate_groups(int first) {
    const int group = min(first + lane_index(), (end_ - 1) / 16);
    const int page = args_.heads.pages[(run_.first_page + group / 2) * kPools];
    located_ = (page * args_.kv_heads + kv_head_) * 2 + group % 2;
  }

  // The address of KV group `index`, counted from the `first` of the
  // last locate_groups call. An index from kGroups on is in a later pass over the context.
  ONEBIT_DEVICE const uint8_t* group_at(int index) const {
    const int located = from_lane(located_, index);

    return args_.heads.cache + static_cast<size_t>(located) * args_.heads.format.group_bytes;
  }

  // Neighbouring blocks walk the context together, so all would wait for the same reads from device
  // memory. Each prefetches an eighth of the group to L2, a cache line for each lane.
  ONEBIT_DEVICE void prefetch(int index) const {
    const uint8_t* group = group_at(index);
    const int offset = (first_query_ / kQueries % 8 * kLanes + lane_index()) * 128;
    if (offset < args_.heads.format.group_bytes) prefetch_to_l2(group + offset);
  }

  ONEBIT_DEVICE KvPlane plane(bool is_value) const {
    KvPlane its = is_value ? args_.heads.format.values : args_.heads.format.keys;
    if (!kQuantized) its.bits = 16;
    return its;
  }

  ONEBIT_DEVICE bool is_latent() const { return args_.heads.planes == 1; }

  ONEBIT_DEVICE void load_keys(int step, int half) {
    if (step < steps_)
      load_kv_fragments(plane(false), false, keys_, step, step + kValueSteps, buffer_[half]);
  }

  // In a latent cache the values are the keys' first dimensions. A warp past the last value repeats
  // the last warp's work, and writes nothing.
  ONEBIT_DEVICE void load_values(int index, int half) {
    const int own_step = min(warp_ * kValueSteps, args_.value_size / 16 - kValueSteps);
    load_kv_fragments(plane(true), !is_latent(), group_at(index), own_step, own_step + kValueSteps,
                      buffer_[half]);
  }

  ONEBIT_DEVICE void load_queries() {
    const HeadSource& source = args_.heads.queries;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float* rows[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int query = own_query(tile, half);
        rows[half] = row_of(source.in, run_.row + token_of(query)) + head_of(query) * source.step +
                     lane_index() % 4 * 2;
      }
#pragma unroll 1
      for (int step = warp_; step < steps_; step += kAttentionWarps) {
        const auto pair = [&](int half, int d) {
          const float2 v = load_fresh(reinterpret_cast<const float2*>(rows[half] + step * 16 + d));
          return pack_fp16(v.x, v.y);
        };
        query_fragment(step, tile) = {pair(0, 0), pair(1, 0), pair(0, 8), pair(1, 8)};
      }
    }
  }

  // Computes q . k for this warp's 16 KV tokens, as [tile of queries][eight KV tokens][mma_half's
  // c]. `buffer_` holds the first keys on entry.
  ONEBIT_DEVICE void score(float (&scores)[kTiles][2][4]) {
#pragma unroll 1
    for (int first = 0; first < steps_; first += kInFlight) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int begin = first + half * kValueSteps;
        if (begin >= steps_) break;
        widen_fragments(plane(false), false, buffer_[half]);
#pragma unroll
        for (int i = 0; i < kValueSteps; ++i) {
          const uint4 k = buffer_[half][i];
#pragma unroll
          for (int tile = 0; tile < kTiles; ++tile) {
            const uint4 q = query_fragment(begin + i, tile);
            mma_half(scores[tile][0], {q.x, q.y, q.z, q.w}, k.x, k.y);
            mma_half(scores[tile][1], {q.x, q.y, q.z, q.w}, k.z, k.w);
          }
        }
        load_keys(begin + kInFlight, half);
      }
    }
  }

  // Scales, soft-caps and masks the scores. `position` is that of the first of this warp's 16 KV
  // tokens.
  ONEBIT_DEVICE void scale_and_mask(float (&scores)[kTiles][2][4], int position) const {
    const int last_position = run_.position + run_.rows - 1;
    if (args_.cap == 0 && position >= first_seen(args_, last_position) &&
        position + 16 <= run_.position) {
#pragma unroll
      for (int i = 0; i < 8 * kTiles; ++i) scores[i / 8][i / 4 % 2][i % 4] *= args_.scale;
      return;
    }
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int tile = i / 2;
      const int half = i % 2;
      const int own_position = run_.position + token_of(own_query(tile, half));
      const int begin = first_seen(args_, own_position);
      const int end = args_.causal ? own_position + 1 : end_;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int token = position + j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
        float& score = scores[tile][j / 2][half * 2 + j % 2];
        score = token >= begin && token < end ? score_of<true>(args_, score) : kMaskedScore;
      }
    }
  }

  ONEBIT_DEVICE void publish_maxima(const float (&scores)[kTiles][2][4]) const {
    float maxima[2 * kTiles];
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const float(&early)[4] = scores[i / 2][0];
      const float(&late)[4] = scores[i / 2][1];
      const int c = i % 2 * 2;
      maxima[i] = fmaxf(fmaxf(early[c], early[c + 1]), fmaxf(late[c], late[c + 1]));
      maxima[i] = fmaxf(maxima[i], from_lane_xor(maxima[i], 1));
      maxima[i] = fmaxf(maxima[i], from_lane_xor(maxima[i], 2));
    }
    if (lane_index() % 4 != 0) return;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) shared_.maxima[warp_][own_query(i / 2, i % 2)] = maxima[i];
  }

  // Lane l holds `values` for queries l, l + 32 and so on. Returns the one for own_query(tile,
  // half).
  static ONEBIT_DEVICE float of_own_query(const float (&values)[kPerLane], int tile, int half) {
    return from_lane(values[tile * 16 / kLanes], own_query(tile, half) % kLanes);
  }

  // Turns the scores into softmax weights in shared memory, and rescales the earlier sums.
  ONEBIT_DEVICE void update_softmax(const float (&scores)[kTiles][2][4]) {
    float rescale[kPerLane];
    bool raised = false;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int query = min(i * kLanes + lane_index(), kQueries - 1);
      float maximum = kMaskedScore;
#pragma unroll
      for (const auto& of_warp : shared_.maxima) maximum = fmaxf(maximum, of_warp[query]);
      if (maximum <= maxima_[i] + kMaximumSlack) maximum = maxima_[i];
      raised |= maximum != maxima_[i];
      rescale[i] = fast_exp2(maxima_[i] - maximum);
      maxima_[i] = maximum;
    }
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      uint32_t weights[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float maximum = of_own_query(maxima_, tile, i % 2);
        const float* two = scores[tile][i / 2] + i % 2 * 2;
        weights[i] = pack_fp16(fast_exp2(two[0] - maximum), fast_exp2(two[1] - maximum));
      }
      shared_.weights[warp_][tile][lane_index()] = {weights[0], weights[1], weights[2], weights[3]};
    }
    if (!any_lane(raised)) return;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float factors[2] = {of_own_query(rescale, tile, 0), of_own_query(rescale, tile, 1)};
      scale_rows(sums_[tile], factors);
      if (tile == warp_) scale_rows(totals_, factors);
    }
  }

  // Adds the softmax-weighted values of one pass (eight KV groups of 16 tokens) to the sums.
  // `tokens` counts from the pass's first token to the context's end. On entry `buffer_` holds the
  // values of the first two groups, and on return the next pass's first keys.
  ONEBIT_DEVICE void accumulate_values(int tokens) {
    keys_ = group_at(kGroups + warp_);
#pragma unroll 1
    for (int pair = 0; pair < kGroups; pair += 2) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int index = pair + half;
        uint4 values[kValueSteps];
#pragma unroll
        for (int i = 0; i < kValueSteps; ++i) values[i] = buffer_[half][i];
        widen_fragments(plane(true), !is_latent(), values);
        if (is_latent()) {
#pragma unroll
          for (uint4& v : values) v = as_values(v);
        }
        if (tokens < index * 16 + 16) {
#pragma unroll
          for (uint4& v : values) v = first_values(v, tokens - index * 16);
        }
        if (index + 2 < kGroups) {
          load_values(index + 2, half);
        } else {
          load_keys(half * kValueSteps, half);
        }
        constexpr uint32_t kOnes = 0x3C003C00;
        const uint4 own = shared_.weights[index][min(warp_, kTiles - 1)][lane_index()];
        mma_half(totals_[0], {own.x, own.y, own.z, own.w}, kOnes, kOnes);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          const uint4 p = shared_.weights[index][tile][lane_index()];
#pragma unroll
          for (int i = 0; i < kValueSteps; ++i) {
            mma_half(sums_[tile][2 * i], {p.x, p.y, p.z, p.w}, values[i].x, values[i].y);
            mma_half(sums_[tile][2 * i + 1], {p.x, p.y, p.z, p.w}, values[i].z, values[i].w);
          }
        }
      }
    }
  }

  ONEBIT_DEVICE void write() const {
    if (warp_ < kTiles && lane_index() % 4 == 0) {
      shared_.totals[own_query(warp_, 0)] = totals_[0][0];
      shared_.totals[own_query(warp_, 1)] = totals_[0][2];
    }
    __syncthreads();
    const int first_dimension = warp_ * kValueSteps * 16 + lane_index() % 4 * 2;
    if (first_dimension >= args_.value_size) return;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int tile = i / 2;
      const int half = i % 2;
      const int query = own_query(tile, half);
      if (first_query_ + query >= run_.rows * heads_) continue;
      const float factor = __fdividef(1, shared_.totals[query]);
      float* out = row_of(args_.heads.out, run_.row + token_of(query)) +
                   head_of(query) * args_.value_size + first_dimension;
#pragma unroll
      for (int n = 0; n < 2 * kValueSteps; ++n) {
        const float(&sums)[4] = sums_[tile][n];
        *reinterpret_cast<float2*>(out + n * 8) = {sums[half * 2] * factor,
                                                   sums[half * 2 + 1] * factor};
      }
    }
  }

  const AttentionArgs& args_;
  RowRun run_;
  Shared& shared_;
  int warp_;
  int steps_;  // of 16 dimensions in a key
  int heads_;  // query heads for each KV head
  int kv_head_;
  int first_query_;
  int end_;              // the position after the last that any of the block's queries sees
  int located_;          // the index in the cache of the KV group that this lane looked up
  const uint8_t* keys_;  // the group that this warp scores next
  uint4 buffer_[2][kValueSteps];
  float maxima_[kPerLane];   // the running maxima of queries l, l + 32 and so on, in lane l
  float totals_[1][4] = {};  // the softmax denominators of the 16 queries from 16 * warp_
  float sums_[kTiles][2 * kValueSteps][4] = {};  // [tile][eight dimensions][mma_half's c]
};

// Grid: KV heads times tiles of queries, runs of tokens.
template <int kQueries, bool kQuantized = false>
ONEBIT_KERNEL(kThreads, 1)
wide_tile_attention(ONEBIT_ARGS(AttentionArgs) args) {
  const RowRun run = args.runs[blockIdx.y];
  wait_for_earlier_kernels();
  let_next_kernel_start();
  WideTileAttention<kQueries / 16, kQuantized>(args, run).run();
}

}  // namespace

void register_wide_tile_attention([[maybe_unused]] KernelTable& table) {
  if constexpr (kLargeShared) {
    table[Kernel::kWideTileAttention64] = entry(wide_tile_attention<64>);
    table[Kernel::kWideTileAttention80] = entry(wide_tile_attention<80>);
    table[Kernel::kQuantizedWideTileAttention] = entry(wide_tile_attention<64, true>);
  }
}

}  // namespace onebit::gpu::ONEBIT_BUILD

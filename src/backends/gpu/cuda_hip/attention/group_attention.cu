// Flash attention for prefill on Hopper's warpgroup MMA (wgmma), for heads of 64, 128 and 256
// dimensions with no soft cap. Other cards use tile_attention.cu.
//
// A block takes up to 128 tokens of one query head: 64 for each of two warpgroups, whose softmax
// and MMAs overlap each other's. A third warpgroup copies the context into a ring buffer in shared
// memory, 64 tokens to a stage. It copies through registers rather than by TMA, which lets it
// dequantize the cache and reorder it for wgmma on the way.

#include "backends/gpu/cuda_hip/attention/query_tile.cuh"
#ifdef ONEBIT_GROUP_MMA
#include "backends/gpu/cuda_hip/vendor/group_mma.cuh"
#endif

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

#ifdef ONEBIT_GROUP_MMA

constexpr int kGroups = kGroupAttentionTokens / 16;  // KV groups in a stage, one per copying warp

constexpr int kPrefetchStages = 8;

template <int kSteps>
class GroupAttention {
 public:
  static constexpr int kDepth = group_attention_depth(16 * kSteps);

  struct Shared {
    struct Stage {
      uint8_t keys[kSteps][kGroups][kStepBytes];
      uint8_t values[kGroups][kSteps][kStepBytes];
    } stages[kDepth];
    // Not in registers: nvcc 13.0 overwrites a register operand of wgmma that a loop reuses.
    uint8_t queries[kSteps][kAttentionWarps][kStepBytes];
    Barrier full[kDepth];
    Barrier vacant[kDepth];
  };
  static_assert(sizeof(Shared) <= group_attention_shared_bytes(16 * kSteps));

  ONEBIT_DEVICE GroupAttention(const AttentionArgs& args, const RowRun& run)
      : args_(args),
        run_(run),
        shared_(at<Shared>(shared_bytes())),
        warp_(warp_index()),
        begin_(first_seen(args, run.position) / 16 * 16),
        end_(end_seen(args, run.row, run.position + run.rows - 1)) {}

  ONEBIT_DEVICE void run() {
    if (threadIdx.x < kDepth) {
      shared_.full[threadIdx.x].init(kGroups);
      shared_.vacant[threadIdx.x].init(kAttentionWarps);
    }
    __syncthreads();
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if (run_.rows == 0) return;
    if (warp_ >= kAttentionWarps) {
      give_up_registers<104>();
      copy_context();
    } else {
      take_registers<200>();
      attend();
    }
  }

 private:
  // The KV group of the 16 tokens from `position`, or the context's last if that is earlier.
  ONEBIT_DEVICE const uint8_t* group_at(int position) const {
    const int kv_head = blockIdx.x / (gridDim.x / args_.kv_heads);
    return cached_group(args_.heads, args_.kv_heads, run_.first_page, kv_head,
                        min(position, end_ - 1) / 16);
  }

  // Each warp copies one KV group of every stage, with a batch of keys and one of values in flight.
  ONEBIT_DEVICE void copy_context() {
    constexpr int kBatch = kSteps < 8 ? kSteps : 8;
    const KvFormat& format = args_.heads.format;
    const int own = warp_ - kAttentionWarps;
    const bool prefetches = blockIdx.x % min(4, gridDim.x / args_.kv_heads) == 0;
    int position = begin_ + own * 16;
    const uint8_t* group = group_at(position);
    const uint8_t* next = group_at(position + kGroupAttentionTokens);
    uint4 keys[kBatch];
    uint4 values[kBatch];
    load_kv_fragments(format.keys, false, group, 0, kBatch, keys);
    load_kv_fragments(format.values, true, group, 0, kBatch, values);
#pragma unroll 1
    for (int stage = 0, phase = 0; position - own * 16 < end_; position += kGroupAttentionTokens) {
      const uint8_t* later = group_at(position + 2 * kGroupAttentionTokens);
      const uint8_t* distant = group_at(position + kPrefetchStages * kGroupAttentionTokens);
      if (phase > 0) shared_.vacant[stage].wait(phase - 1);
      typename Shared::Stage& to = shared_.stages[stage];
#pragma unroll
      for (int first = 0; first < kSteps; first += kBatch) {
        const int following = (first + kBatch) % kSteps;
        const uint8_t* source = following > 0 ? group : next;
        widen_fragments(format.keys, false, keys);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) store_block(to.keys[first + i][own], keys[i]);
        load_kv_fragments(format.keys, false, source, following, following + kBatch, keys);
        widen_fragments(format.values, true, values);
        if (position + 16 > end_) {
#pragma unroll
          for (uint4& v : values) v = first_values(v, end_ - position);
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) store_block(to.values[own][first + i], values[i]);
        sync_warp();
        if (following == 0 && lane_index() == 0) shared_.full[stage].arrive();
        load_kv_fragments(format.values, true, source, following, following + kBatch, values);
      }
      // The blocks of one KV head walk the context together, so all would wait for the same reads
      // from device memory. Every fourth block prefetches far ahead.
      if (prefetches && lane_index() == 0) bulk_prefetch_to_l2(distant, format.group_bytes);
      group = next, next = later;
      if (++stage == kDepth) stage = 0, ++phase;
    }
  }

  // Sets the scores of the tokens that a query may not see to minus infinity. The warp's first
  // query sees the stage's tokens up to `diagonal`; if causal, each later query sees one more.
  ONEBIT_DEVICE void mask(float (&scores)[8][4], int diagonal) const {
    const unsigned window = args_.window > 0 ? args_.window : 1U << 30;
    if (diagonal >= kGroupAttentionTokens - 1 && diagonal + 15 < window) return;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int token = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
      const unsigned age = diagonal + (args_.causal ? lane_index() / 4 + i / 2 % 2 * 8 : 0) - token;
      if (age >= window) scores[i / 4][i % 4] = -INFINITY;
    }
  }

  // Turns a stage's scores into softmax weights, as the operands a of four MMAs.
  ONEBIT_DEVICE void update_softmax(QueryTile<kSteps>& tile, const float (&scores)[8][4],
                                    uint32_t (&weights)[kGroups][4]) const {
    float top[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float halves[2] = {-INFINITY, -INFINITY};
#pragma unroll
      for (int i = 0; i < 16; ++i)
        halves[i % 2] = fmaxf(halves[i % 2], scores[i / 2][r * 2 + i % 2]);
      top[r] = fmaxf(halves[0], halves[1]) * args_.scale;
    }
    if (any_lane(top[0] > tile.max_score[0] + kMaximumSlack ||
                 top[1] > tile.max_score[1] + kMaximumSlack)) {
      float rescale[2];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        top[r] = fmaxf(top[r], from_lane_xor(top[r], 1));
        top[r] = fmaxf(fmaxf(top[r], from_lane_xor(top[r], 2)), tile.max_score[r]);
        rescale[r] = fast_exp2(tile.max_score[r] - top[r]);
        tile.max_score[r] = top[r];
        tile.total[r] *= rescale[r];
      }
      scale_rows(tile.sums, rescale);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float* two = scores[i / 2] + i % 2 * 2;
      const float first = fast_exp2(fmaf(two[0], args_.scale, -tile.max_score[i % 2]));
      const float second = fast_exp2(fmaf(two[1], args_.scale, -tile.max_score[i % 2]));
      tile.total[i % 2] += first + second;
      weights[i / 4][i % 4] = pack_fp16(first, second);
    }
  }

  ONEBIT_DEVICE void attend() {
    constexpr int kBlock = kStepBytes / 16;  // what moves a descriptor by one block
    QueryTile<kSteps> tile{kSteps, run_.row + warp_ * 16, run_.rows - warp_ * 16};
    uint32_t queries[kSteps][4];
#pragma unroll
    for (int s = 0; s < kSteps; ++s) tile.load_queries(args_, s, queries[s]);
#pragma unroll
    for (int s = 0; s < kSteps; ++s)
      store_block(shared_.queries[s][warp_],
                  {queries[s][0], queries[s][2], queries[s][1], queries[s][3]});
    sync_group(warp_ / 4);
    const uint64_t shared_queries = describe_blocks(shared_.queries[0][warp_ / 4 * 4]);
    // The end of the positions that this warpgroup's queries see.
    const int first_query = warp_ / 4 * 64;
    const int seen = first_query >= run_.rows ? 0
                     : args_.causal           ? run_.position + first_query + 64
                                              : end_;
    const int last_seen = args_.causal ? run_.position + warp_ * 16 : end_ - 1;
    float scores[8][4] = {};
#pragma unroll 1
    for (int position = begin_, stage = 0, phase = 0; position < end_;
         position += kGroupAttentionTokens) {
      shared_.full[stage].wait(phase);
      if (position < seen) {
        const uint64_t keys = describe_blocks(shared_.stages[stage].keys[0][0]);
        const uint64_t values = keys + kSteps * kGroups * kBlock;
        fence_async_accesses();
        pin(scores);
        begin_group_mma();
#pragma unroll
        for (int s = 0; s < kSteps; ++s) {
          group_mma_64(scores, shared_queries + s * kAttentionWarps * kBlock,
                       keys + s * kGroups * kBlock, s > 0);
        }
        finish_group_mma();
        pin(scores);
        mask(scores, last_seen - position);
        uint32_t weights[kGroups][4];
        update_softmax(tile, scores, weights);
        pin(weights), pin(tile.sums);
        begin_group_mma();
#pragma unroll
        for (int i = 0; i < kSteps; ++i) {
          const int group = i / (kSteps / 4);
          const int step = i % (kSteps / 4) * 4;
          group_mma_64(tile.sums + 2 * step, weights[group],
                       values + (group * kSteps + step) * kBlock, true);
        }
        finish_group_mma();
        pin(tile.sums);
      }
      if (lane_index() == 0) shared_.vacant[stage].arrive();
      if (++stage == kDepth) stage = 0, ++phase;
    }
    tile.write(args_);
  }

  const AttentionArgs& args_;
  RowRun run_;
  Shared& shared_;
  int warp_;
  int begin_;  // the first position of the first stage
  int end_;    // the position after the last that any of the block's queries sees
};

// Grid: query heads, runs of tokens.
template <int kSteps>
ONEBIT_KERNEL(kGroupAttentionThreads, 1)
group_attention(ONEBIT_ARGS(AttentionArgs) args) {
  GroupAttention<kSteps>(args, args.runs[blockIdx.y]).run();
}

#elif defined(ONEBIT_OPTIONAL_KERNELS)

template <int kSteps>
ONEBIT_ABSENT_KERNEL group_attention(ONEBIT_ARGS(AttentionArgs)) {}

#endif

}  // namespace

void register_group_attention([[maybe_unused]] KernelTable& table) {
#ifdef ONEBIT_OPTIONAL_KERNELS
  table[Kernel::kGroupAttention64] = entry(group_attention<4>);
  table[Kernel::kGroupAttention128] = entry(group_attention<8>);
  table[Kernel::kGroupAttention256] = entry(group_attention<16>);
#endif
}

}  // namespace onebit::gpu::ONEBIT_BUILD

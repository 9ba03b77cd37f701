// Attention for prefill (flash attention), and the kernel before it that applies head norms and
// RoPE and writes the KV cache. args/kv_layout.h has the cache layout.
//
// A block takes up to 128 tokens of one query head, 16 for each warp. KV pages pass through a ring
// buffer in shared memory, and each warp keeps an online softmax.

#include "backends/gpu/cuda_hip/attention/query_tile.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

template <int kEach>
ONEBIT_DEVICE void write_head(const HeadsArgs& args, const RowInfo& info, int job,
                              const RopeTerm* rope_terms, float* exchange) {
  const int kv_heads = args.keys.heads;
  const bool is_query = job >= kv_heads + args.values.heads;
  const bool is_value = !is_query && job >= kv_heads;
  const HeadSource& source = is_query ? args.queries : is_value ? args.values : args.keys;
  const int head = job - (is_query ? kv_heads + args.values.heads : is_value * kv_heads);
  const int size = args.head_size;
  float v[kEach];
  prepare_head(row_of(source.in, blockIdx.x) + head * source.step, size, source.norm,
               is_value ? nullptr : rope_terms, source.rotation, exchange, v);
  if (is_query) {
    float* out = row_of(args.out, blockIdx.x) + head * size + lane_index();
    const float* gate = row_of(args.gate.in, blockIdx.x) + head * args.gate.step + lane_index();
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (lane_index() + i * kLanes >= size) continue;
      out[i * kLanes] = args.gate.heads > 0 ? v[i] * sigmoid(load_fresh(gate + i * kLanes)) : v[i];
    }
    return;
  }
  uint8_t* group = cached_group(args, kv_heads, info.first_page, head, info.position / 16);
  store_head(is_value ? args.format.values : args.format.keys, is_value, size, info.position % 16,
             v, [&]<class T>(int offset, T bytes) { at<T>(group + offset) = bytes; });
}

// Grid: tokens, groups of heads. Each warp takes every n-th key, value or query head.
ONEBIT_KERNEL(kThreads, 4) heads(ONEBIT_ARGS(HeadsArgs) args) {
  __shared__ RopeTerm rope_terms[kMaxWideHead];
  __shared__ float exchange[kAttentionWarps][kMaxWideHead];
  const int warp = warp_index();
  const bool live = blockIdx.x < *args.count;
  const RowInfo info = live ? args.rows[blockIdx.x] : RowInfo{};
  compute_rope_terms(args.rope, info.position,
                     args.head_size <= kMaxHeadSize ? kMaxHeadSize : kMaxWideHead, rope_terms);
  __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int jobs = live ? args.queries.heads + args.keys.heads + args.values.heads : 0;
#pragma unroll 1
  for (int job = blockIdx.y * kAttentionWarps + warp; job < jobs;
       job += gridDim.y * kAttentionWarps) {
    if (args.head_size <= 128) {
      write_head<128 / kLanes>(args, info, job, rope_terms, exchange[warp]);
    } else if (args.head_size <= kMaxHeadSize) {
      write_head<kMaxHeadSize / kLanes>(args, info, job, rope_terms, exchange[warp]);
    } else {
      write_head<kMaxWideHead / kLanes>(args, info, job, rope_terms, exchange[warp]);
    }
  }
}

// One warp's 16 rows of one query head, against one page at a time.
template <int kSteps>
struct TileAttention : QueryTile<kSteps> {
  static constexpr bool kMayCap = kSteps * 16 == kMaxHeadSize;
  using Tile = QueryTile<kSteps>;
  using Tile::max_score, Tile::steps, Tile::sums, Tile::total;

  uint32_t queries[kSteps][4];

  // Masks one page's scores and turns them into softmax weights. The warp's first token sees the
  // page's tokens up to `diagonal`; if causal, each later token sees one more.
  ONEBIT_DEVICE void update_softmax(const AttentionArgs& args, float (&scores)[4][4],
                                    int diagonal) {
    float rescale[2];
#pragma unroll
    for (int i = 0; i < 16; ++i)
      scores[i / 4][i % 4] = score_of<kMayCap>(args, scores[i / 4][i % 4]);
    const unsigned window = args.window > 0 ? args.window : 1U << 30;
    if (diagonal < kCachePageTokens - 1 || diagonal + 15 >= window) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int token = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
        const unsigned age =
            diagonal + (args.causal ? lane_index() / 4 + i / 2 % 2 * 8 : 0) - token;
        if (age >= window) scores[i / 4][i % 4] = kMaskedScore;
      }
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float new_max = max_score[r];
#pragma unroll
      for (int i = 0; i < 8; ++i) new_max = fmaxf(new_max, scores[i / 2][r * 2 + i % 2]);
      new_max = fmaxf(new_max, from_lane_xor(new_max, 1));
      new_max = fmaxf(new_max, from_lane_xor(new_max, 2));
      rescale[r] = fast_exp2(max_score[r] - new_max);
      max_score[r] = new_max;
      total[r] *= rescale[r];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& score = scores[i / 2][r * 2 + i % 2];
        score = fast_exp2(score - new_max);
        total[r] += score;
      }
    }
    if (!any_lane(rescale[0] != 1 || rescale[1] != 1)) return;
    scale_rows(sums, rescale);
  }

  ONEBIT_DEVICE void attend(const AttentionArgs& args, const uint8_t* page, int diagonal) {
    float scores[4][4] = {};
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      if (i / 2 >= steps) continue;
      mma_pair(scores[i % 2 * 2], scores[i % 2 * 2 + 1], queries[i / 2],
               page + (i % 2 * 2 * steps + i / 2) * kStepBytes);
    }
    to_mma_layout(scores);
    update_softmax(args, scores, diagonal);
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      const float(&early)[4] = scores[group * 2];
      const float(&late)[4] = scores[group * 2 + 1];
      const uint32_t weights[4] = {pack_fp16(early[0], early[1]), pack_fp16(early[2], early[3]),
                                   pack_fp16(late[0], late[1]), pack_fp16(late[2], late[3])};
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        if (s >= steps) continue;
        mma_pair(sums[2 * s], sums[2 * s + 1], weights,
                 page + ((group * 2 + 1) * steps + s) * kStepBytes);
      }
    }
  }
};

// Copies a page of a quantized cache to shared memory in the FP16 layout. Each warp takes half of
// one group's keys or values.
ONEBIT_DEVICE void dequantize_page(const KvFormat& format, const uint8_t* page, int steps,
                                   uint8_t* to) {
  static_assert(kAttentionWarps == 8);
  const int part = warp_index() / 2;
  const bool is_value = part % 2 == 1;
  const KvPlane& plane = is_value ? format.values : format.keys;
#pragma unroll 1
  for (int step = warp_index() % 2; step < steps; step += 2) {
    uint4 fragment[1];
    load_kv_fragments(plane, is_value, page + part / 2 * format.group_bytes, step, step + 1,
                      fragment);
    widen_fragments(plane, is_value, fragment);
    at<uint4>(to + (part * steps + step) * kStepBytes + lane_index() * 16) = fragment[0];
  }
}

// Grid: query heads, runs of tokens.
template <int kSteps>
ONEBIT_KERNEL(kThreads, kSteps <= 8 ? 2 : 1)
tile_attention(ONEBIT_ARGS(AttentionArgs) args) {
  const RowRun run = args.runs[blockIdx.y];
  const int steps = steps_of<kSteps>(args.heads);
  const int page_bytes = 4 * steps * kStepBytes;
  const int kv_head = blockIdx.x / (gridDim.x / args.kv_heads);
  const int first_page = first_seen(args, run.position) / kCachePageTokens;
  const int end = end_seen(args, run.row, run.position + run.rows - 1);
  const int first = warp_index() * 16;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (run.rows == 0) return;

  const auto fetch = [&](int page, int stage) {
    if (page * kCachePageTokens < end) {
      const uint8_t* from =
          cached_group(args.heads, args.kv_heads, run.first_page, kv_head, page * 2);
      uint8_t* to = shared_bytes() + stage * page_bytes;
      if (2 * args.heads.format.group_bytes == page_bytes) {
        for (int offset = threadIdx.x * 16; offset < page_bytes; offset += kThreads * 16)
          copy_16_bytes(to + offset, from + offset);
      } else {
        dequantize_page(args.heads.format, from, steps, to);
      }
    }
    end_copy_group();
  };
  for (int stage = 0; stage < args.depth - 1; ++stage) fetch(first_page + stage, stage);
  TileAttention<kSteps> tile{{steps, run.row + first, run.rows - first}};
#pragma unroll
  for (int s = 0; s < kSteps; ++s) tile.load_queries(args, s, tile.queries[s]);

#pragma unroll 1
  for (int page = first_page, stage = 0, vacant = args.depth - 1; page * kCachePageTokens < end;
       ++page) {
    uint8_t* bytes = shared_bytes() + stage * page_bytes;
    wait_for_copies(args.depth - 2);
    if (const int tokens = end - page * kCachePageTokens; tokens < kCachePageTokens) {
      __syncthreads();
      for (int offset = threadIdx.x * 16; offset < page_bytes; offset += kThreads * 16) {
        const int part = offset / (steps * kStepBytes);
        if (part % 2 == 1)
          at<uint4>(bytes + offset) =
              first_values(at<uint4>(bytes + offset), tokens - part / 2 * 16);
      }
    }
    __syncthreads();
    fetch(page + args.depth - 1, vacant);
    const int diagonal = (args.causal ? run.position + first : end - 1) - page * kCachePageTokens;
    if (first < run.rows && diagonal + 15 >= 0) tile.attend(args, bytes, diagonal);
    vacant = stage;
    stage = stage + 1 == args.depth ? 0 : stage + 1;
  }
  tile.write(args);
}

}  // namespace

void register_tile_attention(KernelTable& table) {
  table[Kernel::kPrepareHeads] = entry(heads);
  table[Kernel::kTileAttention64] = entry(tile_attention<4>);
  table[Kernel::kTileAttention128] = entry(tile_attention<8>);
  table[Kernel::kTileAttentionAny] = entry(tile_attention<kMaxHeadSize / 16>);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

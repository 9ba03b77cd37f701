#include "backends/gpu/plan/tiling.h"

#include <algorithm>
#include <bit>
#include <span>

#include "backends/gpu/codebook_layout.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

// Bytes of shared memory that the driver keeps for each block.
constexpr int kReservedShared = 1024;
constexpr int kDeepestRing = 8;
constexpr int kMaxBlockTiles = 24;  // per matvec block, whose partial sums take shared memory
// About how many bytes an SM must have in flight to saturate memory bandwidth.
constexpr int kStageBytes = 20 << 10;
// The same at most, for the layouts with sub-blocks, which need more work between two refills.
constexpr int kSubBlockStageBytes = 35 << 10;
// The share of an SM's shared memory for a matvec block when the grid has at most one block per SM.
// The rest is for a block of the next kernel, which overlaps it.
constexpr int kLoneBlockPercent = 60;
// A batched GEMM's tile is sized for this percentage of the mean tokens per expert (or head), so
// that most experts need one tile.
constexpr int kBusyPartPercent = 150;
constexpr int kWidestTile = 64;  // rows of activations, for a GEMM block that shares its SM

std::span<Segment> segments(MatmulArgs& matmul) {
  return {matmul.segments, matmul.segments + matmul.segment_count};
}

int chunk_bytes(MatmulArgs& matmul) {
  return std::ranges::max(segments(matmul), {}, &Segment::chunk_bytes).chunk_bytes;
}

int largest_book(MatmulArgs& matmul) {
  int entries = 0;
  for (const Segment& segment : segments(matmul))
    entries = std::max(entries, book_size(segment.layout));
  return entries;
}

bool is_gated(const MatmulArgs& matmul) { return is_gated(matmul.combine); }

// Gives each block `block_tiles` tiles (16 rows each) of one weight matrix, or of gate and up
// together. Returns the number of blocks.
int assign_tiles(MatmulArgs& matmul, int block_tiles) {
  matmul.block_tiles = block_tiles;
  if (is_gated(matmul)) return ceil_div(matmul.segments[0].rows, block_tiles / 2 * kTileRows);
  int blocks = 0;
  for (Segment& segment : segments(matmul)) {
    segment.first_block = blocks;
    blocks += ceil_div(segment.rows, block_tiles * kTileRows);
  }
  return blocks;
}

// Gives each block the fewest weight tiles that do not add a wave of blocks, when `jobs` such
// matvecs share the launch. Returns the blocks of one matvec.
int assign_in_waves(const Card& card, MatmulArgs& matmul, int jobs,
                    int max_tiles = kMaxBlockTiles) {
  const int fewest_blocks = assign_tiles(matmul, max_tiles) * jobs;
  const int wave_capacity = round_up(fewest_blocks, card.multiprocessors);
  const int stride = is_gated(matmul) ? 2 : 1;
  for (int tiles = stride;; tiles += stride) {
    if (const int blocks = assign_tiles(matmul, tiles); blocks * jobs <= wave_capacity)
      return blocks;
  }
}

// Sets up a matvec's ring buffer of `depth` stages of `span` chunks, and returns its size in bytes.
int lay_out_ring(MatvecArgs& args, int span, int depth) {
  MatmulArgs& matmul = args.matmul;
  matmul.depth = depth;
  matmul.span = span;
  matmul.span_bytes = span * chunk_bytes(matmul);
  const int tile_pairs = ceil_div(matmul.block_tiles, 2);
  const int spans_per_tile = ceil_div(matmul.chunks, span);
  args.refills = depth < tile_pairs * spans_per_tile;
  // A kernel whose weights do not fit the ring is memory-bound, so it prefetches twice as far:
  // that gains it more than it costs the running kernel.
  const int stage_bytes = 2 * matmul.span_bytes;
  const int prefetch_bytes = args.refills ? 2 * kStageBytes : kStageBytes;
  args.window = std::max(1, prefetch_bytes / stage_bytes);
  return depth * stage_bytes;
}

// lay_out_prequantized and lay_out_matvec lay out the shared memory of prequantized_matvec.cu and
// matvec.cu, and return its size.

int lay_out_prequantized(MatvecArgs& args, int span, int depth) {
  args.sums_at = lay_out_ring(args, span, depth);
  args.squares_at =
      args.sums_at + ceil_div(args.matmul.block_tiles, 2) * args.block_runs * kPairSumBytes;
  args.matmul.barriers_at = args.squares_at + kMaxMatvecRows * 4;
  return args.matmul.barriers_at + (depth + 1) * kRingBarrierBytes;
}

int lay_out_matvec(MatvecArgs& args, int span, int depth) {
  MatmulArgs& matmul = args.matmul;
  const int inputs = matmul.chunks * args.rows;
  const int pairs = ceil_div(matmul.block_tiles, 2);
  args.inputs_at = lay_out_ring(args, span, depth);
  args.metadata_at = args.inputs_at + inputs * kMatvecInputBytes;
  args.sums_at = args.metadata_at + inputs * kMatvecMetaBytes;
  args.squares_at = args.sums_at + args.rows * pairs * 2 * kTileRows * kMatvecSumBytes;
  args.book_at = args.squares_at + kMatvecRows * kMatvecWarps * 4;
  matmul.barriers_at = args.book_at + largest_book(matmul) * args.book_stride;
  return matmul.barriers_at + (depth + 1) * kRingBarrierBytes;
}

int percent_of_shared(const Card& card, int percent) {
  return std::min(card.block_shared_bytes, card.shared_bytes * percent / 100 - kReservedShared);
}

// Chooses the grid and ring buffer of matvec.cu or prequantized_matvec.cu. `wanted_span` is the
// 128-column chunks per pipeline stage, if two such stages fit.
std::optional<Geometry> tile_ring(const Card& card, MatvecArgs& args, int jobs, Kernel kernel,
                                  int wanted_span, int (*lay_out)(MatvecArgs&, int, int)) {
  MatmulArgs& matmul = args.matmul;
  const int blocks = assign_in_waves(card, matmul, jobs, kMaxBlockTiles / args.block_runs);
  const bool one_block_per_sm = blocks * jobs <= card.multiprocessors;

  // Two blocks share an SM. If the other belongs to the next kernel, this one may take more than
  // half of the shared memory. The ring buffer gets what the activations and sums leave, but at
  // least a sixth of the SM's.
  const int fixed_bytes = lay_out(args, 1, 0) + kDeepestRing * kRingBarrierBytes;
  const int lone_percent = card.overlaps ? kLoneBlockPercent : 100;
  const int block_budget =
      percent_of_shared(card, one_block_per_sm || args.block_runs > 1 ? lone_percent : 50);
  const int wanted_ring_bytes = std::max(block_budget - fixed_bytes, card.shared_bytes / 6);
  const int ring_bytes = std::min(card.block_shared_bytes - fixed_bytes, wanted_ring_bytes);
  const int ring_chunks = ring_bytes / (2 * chunk_bytes(matmul));  // for each tile of a pair
  if (ring_chunks < 2) return std::nullopt;
  const int span = std::min({wanted_span, matmul.chunks, ring_chunks / 2});
  const int stages = ceil_div(matmul.block_tiles, 2) * ceil_div(matmul.chunks, span);
  const int depth = std::min({ring_chunks / span, stages, kDeepestRing});

  // Pads the grid with idle blocks, so that all SMs are equally full and the next kernel's blocks
  // spread evenly too.
  const int grid = card.overlaps ? std::max(blocks, card.multiprocessors / jobs) : blocks;
  int bytes = lay_out(args, span, depth);
  // After a small kernel two blocks could land on one SM and leave another idle, and that spreads
  // to the kernels after it. Asking for half of the shared memory prevents it, at the cost of some
  // overlap, which a long kernel can spare.
  const bool follows_small = args.quantized.inputs != nullptr || jobs > 1;
  const bool is_long = args.refills || largest_book(matmul) > 0;
  if (card.overlaps && (follows_small || is_long) && one_block_per_sm)
    bytes = std::max(bytes, card.shared_bytes / 2);
  return Geometry{kernel, {grid, jobs, 1}, kMatvecWarps * kLanes, bytes};
}

// Whether the card is a Hopper or a later one for data centres, which has the GEMM for 128 tokens.
bool has_widest_gemm(const Card& card) {
  return card.overlaps && card.block_shared_bytes >= 200 << 10;
}

// The split-K factor of a GEMM that has `blocks` blocks without splitting.
int column_splits(const Card& card, const MatmulArgs& matmul, int blocks, int tile_rows) {
  // One block keeps an SM busy if it has more than 16 tokens and the card's MMAs are asynchronous.
  const int room =
      tile_rows > 16 && has_widest_gemm(card) ? card.multiprocessors : max_split_blocks(card);
  return std::max(1, std::min({room / blocks, matmul.chunks / 2, kMaxSplits}));
}

// The warps per block, from max_count / 2 to max_count, that give the busiest SM the least work.
int balanced_warps(const Card& card, MatmulArgs& matmul, int max_count) {
  const auto load = [&](int warps) {
    const int blocks = assign_tiles(matmul, 2 * warps);
    const int splits = column_splits(card, matmul, blocks, 16);
    const int blocks_per_sm = ceil_div(blocks * splits, card.multiprocessors);
    const int chunks_per_warp = ceil_div(matmul.chunks, splits);
    return blocks_per_sm * warps * chunks_per_warp;
  };
  int best = max_count;
  for (int warps = max_count - 1; warps > 0 && warps >= max_count / 2; --warps) {
    if (load(warps) <= load(best)) best = warps;
  }
  return best;
}

Kernel gemm_kernel(int tile_rows) {
  if (tile_rows == 16) return Kernel::kGemm16;
  if (tile_rows == 32) return Kernel::kGemm32;
  return tile_rows == 64 ? Kernel::kGemm64 : Kernel::kGemm128;
}

// The rows of activations for a GEMM block that shares its SM.
int shared_tile_rows(const Card& card, int rows) {
  if (rows <= 16) return 16;
  // 64 KiB of shared memory cannot hold two stages of the widest tile together with F32 weights.
  const bool small_shared = card.block_shared_bytes <= 64 << 10;
  return rows <= 32 || small_shared ? 32 : kWidestTile;
}

Kernel by_head_size(const AttentionArgs& args, Kernel of_64, Kernel of_128, Kernel of_any) {
  if (args.cap != 0) return of_any;  // only `of_any` applies a soft cap
  if (args.heads.head_size == 64) return of_64;
  return args.heads.head_size == 128 ? of_128 : of_any;
}

}  // namespace

int matvec_bits(const MatvecArgs& args) {
  const auto has_4_bits = [](const Segment& segment) {
    return segment.layout == Layout::kQ4 || segment.layout == Layout::kQ4K;
  };
  const std::span all(args.matmul.segments, args.matmul.segment_count);
  const bool suits = args.rows > 1 || args.jobs.per_row > 0;
  if (suits && std::ranges::all_of(all, has_4_bits)) return 4;
  return integer_bits(all[0].layout);
}

Kernel kernel_for_bits(Kernel first, int bits) {
  return static_cast<Kernel>(static_cast<int>(first) + (bits <= 2 ? bits : bits == 4 ? 3 : 4));
}

Grouping group_jobs(const Card& card, int jobs, int parts) {
  const int busy_part_jobs = ceil_div(jobs * kBusyPartPercent / 100, parts);
  const int tile_rows = shared_tile_rows(card, busy_part_jobs);
  // At worst the last tile of every expert or head holds a single token.
  const int padded_jobs = jobs + parts * (tile_rows - 1);
  return {tile_rows, std::min(jobs, padded_jobs / tile_rows)};
}

std::optional<Geometry> tile_matvec(const Card& card, MatvecArgs& args, int jobs) {
  const int bits = matvec_bits(args);
  const int bytes_for_one = kMatvecWarps * 2 * chunk_bytes(args.matmul);  // chunk a warp
  int warp_chunks = std::max(1, kStageBytes / bytes_for_one);
  if (bits == kSubBlockBits)
    warp_chunks = std::bit_floor<unsigned>(std::max(1, kSubBlockStageBytes / bytes_for_one));
  // A codebook may take a seventh of the shared memory, unless each block is too brief to repay it.
  const int room = jobs > 1 || args.rows > 1 ? 8 << 10 : card.shared_bytes / 7;
  const unsigned entry_room = room / std::max(1, largest_book(args.matmul));
  args.book_stride = std::clamp<int>(std::bit_floor(entry_room), 8, 64);
  return tile_ring(
      card, args, jobs,
      bits == kNotInteger ? Kernel::kMatvecFp16 : kernel_for_bits(Kernel::kMatvecBase3, bits),
      warp_chunks * kMatvecWarps, lay_out_matvec);
}

std::optional<Geometry> tile_prequantized_matvec(const Card& card, MatvecArgs& args) {
  const int bits = matvec_bits(args);
  const int warp_chunks = ceil_div(args.matmul.chunks, kMatvecWarps);
  const int runs = ceil_div(args.total_rows, args.rows);
  // Two runs double the weights that an SM reads if blocks take one each, and otherwise the
  // activations. For long rows, one block for both is faster either way.
  assign_in_waves(card, args.matmul, 1);
  const bool more_weights = args.matmul.block_tiles * chunk_bytes(args.matmul) >
                            args.rows * (kMatvecInputBytes + kMatvecMetaBytes);
  const bool joins = more_weights || warp_chunks > 2 * held_chunks(bits, 1);
  args.block_runs = joins && card.block_shared_bytes > 64 << 10 ? runs : 1;
  const int spans = ceil_div(warp_chunks, held_chunks(bits, args.block_runs));
  const Kernel family =
      args.block_runs == 2 ? Kernel::kTwoRunMatvecBase3 : Kernel::kPrequantizedMatvecBase3;
  auto geometry = tile_ring(card, args, runs / args.block_runs, kernel_for_bits(family, bits),
                            ceil_div(warp_chunks, spans) * kMatvecWarps, lay_out_prequantized);
  // Blocks that share weights are neighbours, so that the second finds them in L2.
  if (geometry) std::swap(geometry->grid[0], geometry->grid[1]);
  return geometry;
}

Geometry spread_after(const Card& card, const Geometry& before, Geometry geometry) {
  const int both = before.shared_bytes + geometry.shared_bytes + 2 * kReservedShared;
  if (card.overlaps && both > card.shared_bytes &&
      geometry.grid[0] * geometry.grid[1] <= card.multiprocessors)
    geometry.shared_bytes = std::max(geometry.shared_bytes, card.shared_bytes / 2);
  return geometry;
}

int gemm_tile_rows(const Card& card, int rows, MatmulArgs matmul) {
  if (!has_widest_gemm(card) || rows % (2 * kWidestTile) != 0) return shared_tile_rows(card, rows);
  // The busiest SM's work. Writing and adding partial sums takes about as long as four chunks.
  const auto cost = [&](int tile_rows) {
    const int blocks = assign_tiles(matmul, 2 * kGemmWarps) * (rows / tile_rows);
    const int splits = column_splits(card, matmul, blocks, tile_rows);
    const int chunks = ceil_div(matmul.chunks, splits) + (splits > 1 ? 4 : 0);
    return int64_t{ceil_div(blocks * splits, card.multiprocessors)} * tile_rows * chunks;
  };
  // Twice the tokens halve the dequantizing, which counts for more where there are sub-blocks.
  const int percent = integer_bits(matmul.segments[0].layout) == kSubBlockBits ? 135 : 110;
  return cost(2 * kWidestTile) * 100 <= cost(kWidestTile) * percent ? 2 * kWidestTile : kWidestTile;
}

Geometry tile_gemm(const Card& card, int rows, int tile_rows, GemmArgs& args) {
  constexpr int kBarrierBytes = kDeepestRing * kRingBarrierBytes;
  MatmulArgs& matmul = args.matmul;
  const int row_tiles = ceil_div(rows, tile_rows);
  const auto bytes_per_chunk = [&](int warps) {
    const int activation_bytes = tile_rows * kChunkColumns * 2;
    const int weight_bytes = warps * 2 * chunk_bytes(matmul);  // a pair of tiles per warp
    return activation_bytes + weight_bytes;
  };
  // wgmma needs a multiple of four warps. Hopper's shared memory always has room for that.
  int warps = kGemmWarps;
  while (warps > 1 && 2 * bytes_per_chunk(warps) + kBarrierBytes > card.block_shared_bytes)
    warps /= 2;
  if (rows <= 16) warps = balanced_warps(card, matmul, warps);
  const int blocks = assign_tiles(matmul, 2 * warps);
  const int splits = column_splits(card, matmul, blocks * row_tiles, tile_rows);
  // One or two blocks per SM, each with at least three pipeline stages where they fit.
  const bool alone = tile_rows > kWidestTile || blocks * row_tiles * splits <= card.multiprocessors;
  const int budget = percent_of_shared(card, alone ? 100 : 50) - kBarrierBytes;
  const int ring_chunks = budget / bytes_per_chunk(warps);
  matmul.span = std::clamp(ring_chunks / 3, 1, 4);
  matmul.span_bytes = matmul.span * chunk_bytes(matmul);
  matmul.depth = std::clamp(ring_chunks / matmul.span, 2, kDeepestRing);
  matmul.barriers_at = matmul.depth * matmul.span * bytes_per_chunk(warps);
  return {gemm_kernel(tile_rows),
          {row_tiles, blocks, splits},
          warps * kLanes,
          matmul.barriers_at + kBarrierBytes};
}

Geometry tile_split_attention(const Card& card, int rows, int context, AttentionArgs& args) {
  const int size = args.heads.head_size;
  const int group = args.heads.queries.heads / args.kv_heads;
  // Shared memory limits how many query heads a block can take.
  args.block_heads = std::min(group, size <= 128 ? kSplitHeads : kSplitHeads / 2);
  const int blocks = args.kv_heads * ceil_div(group, args.block_heads);
  const int splits_to_fill_card = card.multiprocessors / (blocks * rows);
  const int splits = std::clamp(splits_to_fill_card, 1, ceil_div(context, kSplitTokens));
  const int warp_sum_floats = args.block_heads * (size + 4);
  return {by_head_size(args, Kernel::kSplitAttention64, Kernel::kSplitAttention128,
                       Kernel::kSplitAttentionAny),
          {blocks, rows, splits},
          kAttentionWarps * kLanes,
          kAttentionWarps * warp_sum_floats * 4};
}

Geometry tile_prefill_attention(const Card& card, int runs, AttentionArgs& args) {
  const int size = args.heads.head_size;
  if (card.has_group_mma && args.cap == 0 && args.scale > 0 &&
      (size == 64 || size == 128 || size == 256)) {
    return {by_head_size(args, Kernel::kGroupAttention64, Kernel::kGroupAttention128,
                         Kernel::kGroupAttention256),
            {args.heads.queries.heads, runs, 1},
            kGroupAttentionThreads,
            group_attention_shared_bytes(size)};
  }
  const int page_bytes = kCachePageTokens * size * 4;  // one head's keys and values in FP16
  args.depth = std::clamp(percent_of_shared(card, 50) / page_bytes, 2, 4);
  return {by_head_size(args, Kernel::kTileAttention64, Kernel::kTileAttention128,
                       Kernel::kTileAttentionAny),
          {args.heads.queries.heads, runs, 1},
          kAttentionWarps * kLanes,
          args.depth * page_bytes};
}

Geometry tile_wide_attention(const Card& card, int rows, int context, const AttentionArgs& args) {
  const int group = args.heads.queries.heads / args.kv_heads;
  const int blocks = args.kv_heads * ceil_div(group, kSplitHeads);
  const int max_splits = ceil_div(context, kWideSplitPages * kCachePageTokens);
  const int splits = std::clamp(max_split_blocks(card) / (blocks * rows), 1, max_splits);
  return {Kernel::kWideAttention, {blocks, rows, splits}, kAttentionWarps * kLanes};
}

std::optional<Geometry> tile_wide_prefill(const Card& card, int tokens, int runs,
                                          const AttentionArgs& args) {
  const bool has_kernel = card.block_shared_bytes > 64 << 10 && args.heads.head_size % 64 == 0 &&
                          args.value_size % 64 == 0 && args.value_size <= kMaxWideTileValue;
  if (!has_kernel) return std::nullopt;
  const int group = args.heads.queries.heads / args.kv_heads;
  const auto shared_bytes = [&](int queries) {
    return wide_tile_shared_bytes(queries, args.heads.head_size);
  };
  const auto busy_blocks = [&](int queries) {
    return args.kv_heads * ceil_div(tokens * group, queries);
  };
  // An SM holds one block, whose time is about proportional to its queries.
  const auto cost = [&](int queries) {
    return ceil_div(busy_blocks(queries), card.multiprocessors) * queries;
  };
  // One block of this kernel is about as fast as wide_attention.cu on six SMs, so with fewer blocks
  // than a sixth of the SMs that kernel wins.
  if (shared_bytes(64) > card.block_shared_bytes || 6 * busy_blocks(64) < card.multiprocessors)
    return std::nullopt;
  const bool quantized = args.heads.format.keys.bits < 16 || args.heads.format.values.bits < 16;
  const bool larger =
      !quantized && shared_bytes(80) <= card.block_shared_bytes && cost(80) < cost(64);
  const int queries = larger ? 80 : 64;
  const Kernel of_64 =
      quantized ? Kernel::kQuantizedWideTileAttention : Kernel::kWideTileAttention64;
  return Geometry{larger ? Kernel::kWideTileAttention80 : of_64,
                  {args.kv_heads * ceil_div(kAttentionTileRows * group, queries), runs, 1},
                  kAttentionWarps * kLanes,
                  shared_bytes(queries)};
}

int max_split_blocks(const Card& card) { return 2 * card.multiprocessors; }

size_t partial_bytes(const Card& card) {
  constexpr size_t kBlockFloats = kGemmWarps * 2 * kTileRows * kWidestTile;
  static_assert(kBlockFloats >= kSplitHeads * (kMaxWideHead + 4));
  return max_split_blocks(card) * kBlockFloats * sizeof(float);
}

}  // namespace onebit::gpu

#include "backends/gpu/plan/tiling.h"

#include <algorithm>
#include <span>

#include "base/memory.h"

namespace onebit::gpu {
namespace {

constexpr int kReservedShared = 1024;  // the driver's share of each block
constexpr int kDeepestRing = 8;
constexpr int kMaxBlockTiles = 24;  // in a matvec kernel, whose sums take shared memory
constexpr int kStageBytes =
    20 << 10;  // about what a multiprocessor must have on its way to keep the memory busy
constexpr int kLoneBlockPercent = 60;
constexpr int kBusyPartPercent =
    150;  // of the mean count of jobs: a tile should hold all of most parts' jobs
constexpr int kWidestTile = 64;  // rows of activations

std::span<Segment> segments(ProductArgs& product) {
  return {product.segments, product.segments + product.segment_count};
}

int chunk_bytes(ProductArgs& product) {
  return std::ranges::max(segments(product), {}, &Segment::chunk_bytes).chunk_bytes;
}

bool is_gated(const ProductArgs& product) { return is_gated(product.combine); }

// Whether with_common_layout leaves it out.
bool is_rare(Layout layout) { return layout > Layout::kF32; }

// Gives each block this many tiles of one segment, and returns the number of blocks.
int deal_tiles(ProductArgs& product, int block_tiles) {
  product.block_tiles = block_tiles;
  if (is_gated(product)) return ceil_div(product.segments[0].rows, block_tiles / 2 * kTileRows);
  int blocks = 0;
  for (Segment& segment : segments(product)) {
    segment.first_block = blocks;
    blocks += ceil_div(segment.rows, block_tiles * kTileRows);
  }
  return blocks;
}

// The fewest tiles a block that fill a whole number of waves of blocks. Returns the blocks of one
// job.
int deal_in_waves(const Card& card, ProductArgs& product, int jobs) {
  const int room = round_up(deal_tiles(product, kMaxBlockTiles) * jobs, card.multiprocessors);
  const int stride = is_gated(product) ? 2 : 1;
  for (int tiles = stride;; tiles += stride) {
    if (const int blocks = deal_tiles(product, tiles); blocks * jobs <= room) return blocks;
  }
}

// Returns its bytes.
int lay_out_ring(MatvecArgs& args, int span, int depth) {
  ProductArgs& product = args.product;
  product.depth = depth;
  product.span = span;
  product.span_bytes = span * chunk_bytes(product);
  args.refills = depth < ceil_div(product.block_tiles, 2) * ceil_div(product.chunks, span);
  // A kernel that will wait for its weights gains more from an early start than the running one
  // loses.
  args.window = std::max(1, (args.refills ? 2 : 1) * kStageBytes / (2 * product.span_bytes));
  return depth * 2 * product.span_bytes;
}

// Each of these returns the bytes of shared memory.

int lay_out_rounded(MatvecArgs& args, int span, int depth) {
  args.sums_at = lay_out_ring(args, span, depth);
  args.squares_at = args.sums_at + ceil_div(args.product.block_tiles, 2) * kRoundedPairBytes;
  args.product.barriers_at = args.squares_at + kMatvecRows * 4;
  return args.product.barriers_at + (depth + 1) * kRingBarrierBytes;
}

int lay_out_shared(MatvecArgs& args, int span, int depth) {
  ProductArgs& product = args.product;
  const int inputs = product.chunks * args.rows;
  const int pairs = ceil_div(product.block_tiles, 2);
  args.inputs_at = lay_out_ring(args, span, depth);
  args.notes_at = args.inputs_at + inputs * kMatvecInputBytes;
  args.sums_at = args.notes_at + inputs * kMatvecNoteBytes;
  args.squares_at = args.sums_at + args.rows * pairs * 2 * kTileRows * kMatvecSumBytes;
  product.barriers_at = args.squares_at + kMatvecRows * kMatvecWarps * 4;
  return product.barriers_at + (depth + 1) * kRingBarrierBytes;
}

int percent_of_shared(const Card& card, int percent) {
  return std::min(card.block_shared_bytes, card.shared_bytes * percent / 100 - kReservedShared);
}

// `wanted_span` is the chunks of a stage if there is room for two.
std::optional<Geometry> tile_ring(const Card& card, MatvecArgs& args, int jobs, Kernel kernel,
                                  int wanted_span, int (*lay_out)(MatvecArgs&, int, int)) {
  ProductArgs& product = args.product;
  const int blocks = deal_in_waves(card, product, jobs);
  const int fixed = lay_out(args, 1, 0) + kDeepestRing * kRingBarrierBytes;
  // Two blocks share a multiprocessor. Where the other is of the next kernel, this one may take the
  // larger part.
  const int share =
      percent_of_shared(card, blocks * jobs <= card.multiprocessors ? kLoneBlockPercent : 50);
  const int ring_bytes =
      std::min(card.block_shared_bytes - fixed, std::max(share - fixed, card.shared_bytes / 6));
  const int ring_chunks = ring_bytes / (2 * chunk_bytes(product));  // of each tile of a pair
  if (ring_chunks < 2) return std::nullopt;
  const int span = std::min({wanted_span, product.chunks, ring_chunks / 2});
  const int stages = ceil_div(product.block_tiles, 2) * ceil_div(product.chunks, span);
  // Idle blocks keep every multiprocessor equally full, so that the next kernel's blocks spread
  // evenly too.
  const int grid = card.overlaps ? std::max(blocks, card.multiprocessors / jobs) : blocks;
  int bytes = lay_out(args, span, std::min({ring_chunks / span, stages, kDeepestRing}));
  // After a small kernel there is room for two blocks on a multiprocessor, and others would get
  // none.
  const bool follows_small = args.rounded.inputs != nullptr || jobs > 1;
  if (card.overlaps && follows_small && blocks * jobs <= card.multiprocessors)
    bytes = std::max(bytes, card.shared_bytes / 2);
  return Geometry{kernel, {grid, jobs, 1}, kMatvecWarps * kLanes, bytes};
}

int column_splits(const Card& card, const ProductArgs& product, int blocks) {
  constexpr int kMaxSplits = 8;
  return std::max(1, std::min({max_split_blocks(card) / blocks, product.chunks / 2, kMaxSplits}));
}

// The smallest size of block that leaves the busiest multiprocessor with the least to do.
int balanced_warps(const Card& card, ProductArgs& product, int most) {
  const auto load = [&](int warps) {
    const int blocks = deal_tiles(product, 2 * warps);
    const int splits = column_splits(card, product, blocks);
    return ceil_div(blocks * splits, card.multiprocessors) * warps *
           ceil_div(product.chunks, splits);
  };
  int best = most;
  for (int warps = most - 1; warps > 0 && warps >= most / 2; --warps) {
    if (load(warps) <= load(best)) best = warps;
  }
  return best;
}

Kernel by_head_size(const AttentionArgs& args, Kernel of_64, Kernel of_128, Kernel of_any) {
  const int size = args.cap == 0 ? args.heads.head_size : 0;
  return size == 64 ? of_64 : size == 128 ? of_128 : of_any;
}

}  // namespace

int shared_integer_bits(const ProductArgs& product) {
  const int bits = integer_bits(product.segments[0].layout);
  const auto same = [&](const Segment& segment) { return integer_bits(segment.layout) == bits; };
  return std::all_of(product.segments, product.segments + product.segment_count, same)
             ? bits
             : kNotInteger;
}

Kernel of_bits(Kernel first, int bits) {
  return static_cast<Kernel>(static_cast<int>(first) + std::min(bits, 3));
}

Grouping group_jobs(const Card& card, int jobs, int parts) {
  const int tile_rows = gemm_tile_rows(card, ceil_div(jobs * kBusyPartPercent / 100, parts));
  return {tile_rows, std::min(jobs, (jobs + parts * (tile_rows - 1)) / tile_rows)};
}

std::optional<Geometry> tile_matvec(const Card& card, MatvecArgs& args, int jobs) {
  const int bits = shared_integer_bits(args.product);
  const int warp_chunks = std::max(1, kStageBytes / (kMatvecWarps * 2 * chunk_bytes(args.product)));
  return tile_ring(card, args, jobs,
                   bits == kNotInteger ? Kernel::kMatvecHalf : of_bits(Kernel::kMatvecBase3, bits),
                   warp_chunks * kMatvecWarps, lay_out_shared);
}

std::optional<Geometry> tile_rounded_matvec(const Card& card, MatvecArgs& args) {
  const int bits = shared_integer_bits(args.product);
  const int warp_chunks = ceil_div(args.product.chunks, kMatvecWarps);
  const int spans = ceil_div(warp_chunks, held_chunks(bits));
  return tile_ring(card, args, 1, of_bits(Kernel::kRoundedMatvecBase3, bits),
                   ceil_div(warp_chunks, spans) * kMatvecWarps, lay_out_rounded);
}

int gemm_tile_rows(const Card& card, int rows) {
  // The smallest shared memory cannot hold two chunks of the widest tile beside those of F32
  // weights.
  return rows <= 16 ? 16 : rows <= 32 || card.block_shared_bytes <= 64 << 10 ? 32 : kWidestTile;
}

Geometry tile_gemm(const Card& card, int rows, int tile_rows, GemmArgs& args) {
  constexpr int kBarrierBytes = kDeepestRing * kRingBarrierBytes;
  ProductArgs& product = args.product;
  const int columns = ceil_div(rows, tile_rows);
  const auto bytes_per_chunk = [&](int warps) {
    return tile_rows * kChunkColumns * 2 + warps * 2 * chunk_bytes(product);
  };
  // Hopper's wider products need warps in fours, for which its shared memory always has room.
  int warps = kGemmWarps;
  while (warps > 1 && 2 * bytes_per_chunk(warps) + kBarrierBytes > card.block_shared_bytes)
    warps /= 2;
  if (rows <= 16) warps = balanced_warps(card, product, warps);
  const int ring_chunks = (percent_of_shared(card, 50) - kBarrierBytes) / bytes_per_chunk(warps);
  product.span = std::clamp(ring_chunks / 3, 1, 4);
  product.span_bytes = product.span * chunk_bytes(product);
  product.depth = std::clamp(ring_chunks / product.span, 2, kDeepestRing);
  product.barriers_at = product.depth * product.span * bytes_per_chunk(warps);
  const int blocks = deal_tiles(product, 2 * warps);
  const bool rare =
      std::ranges::any_of(segments(product), [](const Segment& s) { return is_rare(s.layout); });
  const Kernel widest = rare ? Kernel::kGemm64 : Kernel::kCommonGemm64;
  const Kernel kernel = tile_rows == 16   ? Kernel::kGemm16
                        : tile_rows == 32 ? Kernel::kGemm32
                                          : widest;
  return {kernel,
          {columns, blocks, column_splits(card, product, blocks * columns)},
          warps * kLanes,
          product.barriers_at + kBarrierBytes};
}

Geometry tile_split_attention(const Card& card, int rows, int context, AttentionArgs& args) {
  const int size = args.heads.head_size;
  const int group = args.heads.queries.heads / args.kv_heads;
  args.block_heads =
      std::min(group, size <= 128 ? kSplitHeads : kSplitHeads / 2);  // what shared memory allows
  const int blocks = args.kv_heads * ceil_div(group, args.block_heads);
  const int splits =
      std::clamp(card.multiprocessors / (blocks * rows), 1, ceil_div(context, kSplitTokens));
  return {by_head_size(args, Kernel::kSplitAttention64, Kernel::kSplitAttention128,
                       Kernel::kSplitAttentionAny),
          {blocks, rows, splits},
          kAttentionWarps * kLanes,
          kAttentionWarps * args.block_heads * (size + 4) * 4};
}

Geometry tile_run_attention(const Card& card, int runs, AttentionArgs& args) {
  const int size = args.heads.head_size;
  const int page_bytes = kCachePageTokens * size * 4;
  args.depth = std::clamp(percent_of_shared(card, 50) / page_bytes, 2, 4);
  return {by_head_size(args, Kernel::kTileAttention64, Kernel::kTileAttention128,
                       Kernel::kTileAttentionAny),
          {args.heads.queries.heads, runs, 1},
          kAttentionWarps * kLanes,
          args.depth * page_bytes};
}

Geometry tile_wide_attention(const Card& card, int rows, int context, const AttentionArgs& args) {
  const int blocks =
      args.kv_heads * ceil_div(args.heads.queries.heads / args.kv_heads, kSplitHeads);
  const int most = ceil_div(context, kWideSplitPages * kCachePageTokens);
  return {Kernel::kWideAttention,
          {blocks, rows, std::clamp(max_split_blocks(card) / (blocks * rows), 1, most)},
          kAttentionWarps * kLanes};
}

int max_split_blocks(const Card& card) { return 2 * card.multiprocessors; }

size_t partial_bytes(const Card& card) {
  constexpr size_t kBlockFloats = kGemmWarps * 2 * kTileRows * kWidestTile;
  static_assert(kBlockFloats >= kSplitHeads * (kMaxWideHead + 4));
  return max_split_blocks(card) * kBlockFloats * sizeof(float);
}

}  // namespace onebit::gpu

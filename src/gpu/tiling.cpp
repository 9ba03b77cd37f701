#include "gpu/tiling.h"

#include <algorithm>
#include <span>

#include "base/memory.h"

namespace onebit::gpu {
namespace {

constexpr int kReservedShared = 1024;  // the driver's share of each block
constexpr int kDeepestRing = 8;
constexpr int kMostBlockTiles = 24;    // in a matvec kernel, whose sums take shared memory
constexpr int kStageBytes = 20 << 10;  // about what a multiprocessor must have on its way to keep the memory busy
constexpr int kWidestTile = 64;        // rows of activations

std::span<Segment> segments(ProductArgs& product) {
  return {product.segments, product.segments + product.segment_count};
}

int chunk_bytes(ProductArgs& product) {
  return std::ranges::max(segments(product), {}, &Segment::chunk_bytes).chunk_bytes;
}

bool is_gated(const ProductArgs& product) {
  return product.combine == Combine::kSilu || product.combine == Combine::kReluSquared;
}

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

// The fewest tiles a block that fill a whole number of waves of blocks.
int deal_in_waves(const Card& card, ProductArgs& product, int most_tiles) {
  const int room = round_up(deal_tiles(product, most_tiles), card.multiprocessors);
  const int stride = is_gated(product) ? 2 : 1;
  for (int tiles = stride;; tiles += stride) {
    if (const int blocks = deal_tiles(product, tiles); blocks <= room) return blocks;
  }
}

Kernel matvec_kernel(ProductArgs& product) {
  const auto all_have = [&](int bits) {
    return std::ranges::all_of(segments(product), [&](const Segment& s) {
      return format_of(s.layout).low_bits == bits && format_of(s.layout).high_bits == 0;
    });
  };
  if (all_have(format_of(Layout::kBase3).low_bits)) return Kernel::kMatvecBase3;
  if (all_have(1)) return Kernel::kMatvecBit1;
  return all_have(2) ? Kernel::kMatvecBit2 : all_have(4) ? Kernel::kMatvecBit4 : Kernel::kMatvecHalf;
}

// Returns the bytes of shared memory.
int lay_out_shared(MatvecArgs& args, int span, int depth) {
  ProductArgs& product = args.product;
  const int inputs = product.chunks * args.rows;
  const int pairs = ceil_div(product.block_tiles, 2);
  product.depth = depth;
  product.span = span;
  product.span_bytes = span * chunk_bytes(product);
  args.refills = depth < pairs * ceil_div(product.chunks, span);
  args.inputs_at = depth * 2 * product.span_bytes;
  args.notes_at = args.inputs_at + inputs * kChunkColumns * 2;
  args.sums_at = args.notes_at + inputs * kMatvecNoteBytes;
  args.squares_at = args.sums_at + args.rows * pairs * 2 * kTileRows * kMatvecSumBytes;
  product.barriers_at = args.squares_at + kMatvecRows * kMatvecWarps * 4;
  return product.barriers_at + (depth + 1) * kRingBarrierBytes;
}

int percent_of_shared(const Card& card, int percent) {
  return std::min(card.block_shared_bytes, card.shared_bytes * percent / 100 - kReservedShared);
}

int column_splits(const Card& card, const ProductArgs& product, int blocks) {
  constexpr int kMostSplits = 8;
  return std::max(1, std::min({most_split_blocks(card) / blocks, product.chunks / 2, kMostSplits}));
}

// The smallest size of block that leaves the busiest multiprocessor with the least to do.
int balanced_warps(const Card& card, ProductArgs& product, int most) {
  const auto load = [&](int warps) {
    const int blocks = deal_tiles(product, 2 * warps);
    const int splits = column_splits(card, product, blocks);
    return ceil_div(blocks * splits, card.multiprocessors) * warps * ceil_div(product.chunks, splits);
  };
  int best = most;
  for (int warps = most - 1; warps > 0 && warps >= most / 2; --warps) {
    if (load(warps) <= load(best)) best = warps;
  }
  return best;
}

Kernel by_head_size(int head_size, Kernel of_64, Kernel of_128, Kernel of_any) {
  return head_size == 64 ? of_64 : head_size == 128 ? of_128 : of_any;
}

}  // namespace

std::optional<Geometry> tile_matvec(const Card& card, MatvecArgs& args) {
  ProductArgs& product = args.product;
  const int blocks = deal_in_waves(card, product, kMostBlockTiles);
  const int pair_bytes = 2 * chunk_bytes(product);
  const int fixed = lay_out_shared(args, 1, 0) + kDeepestRing * kRingBarrierBytes;
  // Two blocks share a multiprocessor. Where the other is of the next kernel, this one may take the larger part.
  const int share = percent_of_shared(card, blocks <= card.multiprocessors ? 60 : 50);
  const int ring_bytes = std::min(card.block_shared_bytes - fixed, std::max(share - fixed, card.shared_bytes / 6));
  const int ring_chunks = ring_bytes / pair_bytes;  // of each tile of a pair
  if (ring_chunks < 2) return std::nullopt;
  const int warp_chunks = std::max(1, kStageBytes / (kMatvecWarps * pair_bytes));
  const int span = std::min({warp_chunks * kMatvecWarps, product.chunks, ring_chunks / 2});
  const int stages = ceil_div(product.block_tiles, 2) * ceil_div(product.chunks, span);
  args.window = std::max(1, kStageBytes / (span * pair_bytes));
  // Idle blocks keep every multiprocessor equally full, so that the next kernel's blocks spread evenly too.
  const int grid = card.overlaps ? std::max(blocks, card.multiprocessors) : blocks;
  return Geometry{matvec_kernel(product),
                  {grid, 1, 1},
                  kMatvecWarps * kLanes,
                  lay_out_shared(args, span, std::min({ring_chunks / span, stages, kDeepestRing}))};
}

int gemm_tile_rows(const Card& card, int rows) {
  // The smallest shared memory cannot hold two chunks of the widest tile beside those of F32 weights.
  return rows <= 16 ? 16 : rows <= 32 || card.block_shared_bytes <= 64 << 10 ? 32 : kWidestTile;
}

Geometry tile_gemm(const Card& card, int rows, GemmArgs& args) {
  constexpr int kBarrierBytes = kDeepestRing * kRingBarrierBytes;
  ProductArgs& product = args.product;
  const int tile_rows = gemm_tile_rows(card, rows);
  const int columns = ceil_div(rows, tile_rows);
  const auto bytes_per_chunk = [&](int warps) {
    return tile_rows * kChunkColumns * 2 + warps * 2 * chunk_bytes(product);
  };
  // Hopper's wider products need warps in fours, for which its shared memory always has room.
  int warps = kGemmWarps;
  while (warps > 1 && 2 * bytes_per_chunk(warps) + kBarrierBytes > card.block_shared_bytes) warps /= 2;
  if (tile_rows == 16) warps = balanced_warps(card, product, warps);
  const int ring_chunks = (percent_of_shared(card, 50) - kBarrierBytes) / bytes_per_chunk(warps);
  product.span = std::clamp(ring_chunks / 3, 1, 4);
  product.span_bytes = product.span * chunk_bytes(product);
  product.depth = std::clamp(ring_chunks / product.span, 2, kDeepestRing);
  product.barriers_at = product.depth * product.span * bytes_per_chunk(warps);
  const int blocks = deal_tiles(product, 2 * warps);
  const Kernel kernel = tile_rows == 16 ? Kernel::kGemm16 : tile_rows == 32 ? Kernel::kGemm32 : Kernel::kGemm64;
  return {kernel,
          {columns, blocks, column_splits(card, product, blocks * columns)},
          warps * kLanes,
          product.barriers_at + kBarrierBytes};
}

Geometry tile_split_attention(const Card& card, int rows, int context, AttentionArgs& args) {
  const int size = args.heads.head_size;
  const int group = args.heads.queries.heads / args.kv_heads;
  args.block_heads = std::min(group, size <= 128 ? kSplitHeads : kSplitHeads / 2);  // what shared memory allows
  const int blocks = args.kv_heads * ceil_div(group, args.block_heads);
  const int splits = std::clamp(card.multiprocessors / (blocks * rows), 1, ceil_div(context, kSplitTokens));
  return {by_head_size(size, Kernel::kSplitAttention64, Kernel::kSplitAttention128, Kernel::kSplitAttentionAny),
          {blocks, rows, splits},
          kAttentionWarps * kLanes,
          kAttentionWarps * args.block_heads * (size + 4) * 4};
}

Geometry tile_run_attention(const Card& card, int runs, AttentionArgs& args) {
  const int size = args.heads.head_size;
  const int page_bytes = kCachePageTokens * size * 4;
  args.depth = std::clamp(percent_of_shared(card, 50) / page_bytes, 2, 4);
  return {by_head_size(size, Kernel::kTileAttention64, Kernel::kTileAttention128, Kernel::kTileAttentionAny),
          {args.heads.queries.heads, runs, 1},
          kAttentionWarps * kLanes,
          args.depth * page_bytes};
}

int most_split_blocks(const Card& card) { return 2 * card.multiprocessors; }

size_t partial_bytes(const Card& card) {
  constexpr size_t kBlockFloats = kGemmWarps * 2 * kTileRows * kWidestTile;
  static_assert(kBlockFloats >= kSplitHeads * (kMaxHeadSize + 4));
  return most_split_blocks(card) * kBlockFloats * sizeof(float);
}

}  // namespace onebit::gpu

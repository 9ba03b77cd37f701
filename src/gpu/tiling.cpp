#include "gpu/tiling.h"

#include <algorithm>
#include <span>

#include "base/memory.h"

namespace onebit::gpu {
namespace {

constexpr int kReservedShared = 1024;  // the driver's share of each block
constexpr int kWidestTile = 64;        // rows of activations

std::span<Segment> segments(ProductArgs& product) {
  return {product.segments, product.segments + product.segment_count};
}

int pair_bytes(ProductArgs& product) {
  return 2 * std::ranges::max(segments(product), {}, &Segment::chunk_bytes).chunk_bytes;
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
    return std::ranges::all_of(segments(product),
                               [&](const Segment& s) { return format_of(s.layout).low_bits == bits; });
  };
  return all_have(1) ? Kernel::kMatvecBit1 : all_have(2) ? Kernel::kMatvecBit2 : Kernel::kMatvecHalf;
}

// Returns the bytes of shared memory.
int lay_out_shared(MatvecArgs& args, int warps, int depth) {
  const int inputs = args.product.chunks * args.rows;
  args.depth = depth;
  args.inputs_at = warps * depth * args.pair_bytes;
  args.steps_at = args.inputs_at + inputs * kChunkColumns * 2;
  args.sums_at = args.steps_at + round_up(inputs * 4, 16);
  args.squares_at = args.sums_at + warps * args.rows * round_up(args.product.block_tiles, 2) * kTileRows * 4;
  return args.squares_at + kMatvecRows * kMatvecWarps * 4;
}

int percent_of_shared(const Card& card, int percent) {
  return std::min(card.block_shared_bytes, card.shared_bytes * percent / 100 - kReservedShared);
}

Kernel by_head_size(int head_size, Kernel of_64, Kernel of_128, Kernel of_any) {
  return head_size == 64 ? of_64 : head_size == 128 ? of_128 : of_any;
}

}  // namespace

std::optional<Geometry> tile_matvec(const Card& card, MatvecArgs& args) {
  ProductArgs& product = args.product;
  const int blocks = deal_in_waves(card, product, 16);
  args.pair_bytes = pair_bytes(product);
  // Idle blocks keep every multiprocessor equally full, so that the next kernel's blocks spread evenly too.
  const int grid = card.overlaps ? std::max(blocks, card.multiprocessors) : blocks;
  const auto geometry = [&](int warps, int depth) {
    return Geometry{matvec_kernel(product), {grid, 1, 1}, warps * kLanes, lay_out_shared(args, warps, depth)};
  };

  // Two kernels share a multiprocessor. One that can hold all its weights may take the larger part.
  const int most_warps = ceil_div(product.chunks, ceil_div(product.chunks, kMatvecWarps));
  const auto whole_depth = [&](int warps) {
    return ceil_div(product.chunks, warps) * ceil_div(product.block_tiles, 2);
  };
  const int whole = lay_out_shared(args, most_warps, whole_depth(most_warps));
  if (whole <= percent_of_shared(card, blocks <= card.multiprocessors ? 60 : 50)) {
    return geometry(most_warps, whole_depth(most_warps));
  }
  const int least_ring = card.shared_bytes / 6;
  const int budget = std::min(card.block_shared_bytes,
                              std::max(percent_of_shared(card, 50), lay_out_shared(args, most_warps, 0) + least_ring));
  for (int warps = most_warps; warps > 0; --warps) {
    const int depth = (budget - lay_out_shared(args, warps, 0)) / (warps * args.pair_bytes);
    if (depth >= 2) return geometry(warps, std::min(depth, whole_depth(warps)));
  }
  return std::nullopt;
}

int gemm_tile_rows(int rows) { return rows <= 32 ? 16 : kWidestTile; }

Geometry tile_gemm(const Card& card, int rows, GemmArgs& args) {
  constexpr int kMostSplits = 8;
  ProductArgs& product = args.product;
  const int tile_rows = gemm_tile_rows(rows);
  args.pair_bytes = pair_bytes(product);
  const auto stage_bytes = [&](int warps) { return tile_rows * kChunkColumns * 2 + warps * args.pair_bytes; };
  // Hopper's products need warps in fours, for which its shared memory always has room.
  int warps = tile_rows == 16 ? 4 : kGemmWarps;
  while (warps > 1 && 2 * stage_bytes(warps) > card.block_shared_bytes) warps /= 2;
  args.depth =
      std::clamp(percent_of_shared(card, tile_rows == 16 ? 25 : 50) / stage_bytes(warps), 2, tile_rows == 16 ? 6 : 4);

  const int columns = ceil_div(rows, tile_rows);
  const int blocks = deal_tiles(product, 2 * warps);
  const int room = tile_rows == 16 ? 2 * card.multiprocessors : 1 * card.multiprocessors;
  const int splits = std::max(1, std::min({room / (blocks * columns), product.chunks / 2, kMostSplits}));
  return {tile_rows == 16 ? Kernel::kGemm16 : Kernel::kGemm64,
          {columns, blocks, splits},
          warps * kLanes,
          args.depth * stage_bytes(warps)};
}

Geometry tile_split_attention(const Card& card, int rows, int context, AttentionArgs& args) {
  const int size = args.heads.head_size;
  const int group = args.heads.queries.heads / args.kv_heads;
  args.block_heads = std::min(group, size <= 128 ? kSplitHeads : kSplitHeads / 2);  // what shared memory allows
  const int blocks = args.kv_heads * ceil_div(group, args.block_heads);
  const int splits = std::clamp(1 * card.multiprocessors / (blocks * rows), 1, ceil_div(context, kSplitTokens));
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

int most_split_blocks(const Card& card) { return 4 * card.multiprocessors; }

size_t partial_bytes(const Card& card) {
  constexpr size_t kBlockFloats = kGemmWarps * 2 * kTileRows * kWidestTile;
  static_assert(kBlockFloats >= kSplitHeads * (kMaxHeadSize + 4));
  return most_split_blocks(card) * kBlockFloats * sizeof(float) / 2;
}

}  // namespace onebit::gpu

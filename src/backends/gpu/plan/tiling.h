#pragma once

// How work is cut into blocks, from the card's properties and the shapes alone.

#include <optional>
#include <vector>

#include "backends/gpu/args/attention.h"
#include "backends/gpu/args/matmul.h"

namespace onebit::gpu {

struct Card {
  int multiprocessors = 0;
  int block_shared_bytes = 0;  // the most that one block may have
  int shared_bytes = 0;        // of a multiprocessor
  bool overlaps = false;       // a kernel may start before the one before it ends
};

struct Geometry {
  Kernel kernel = Kernel::kCount;
  int grid[3] = {1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;
};

// The integer method that takes all of the product's matrices, or kNotInteger.
int shared_integer_bits(const ProductArgs& product);

// Among the kernels of one kind, of which `first` is that for base 3.
Kernel of_bits(Kernel first, int bits);

// How jobs are sorted into tiles of activations, each for one part.
struct Grouping {
  int tile_rows;
  int tiles;  // at most
};
Grouping group_jobs(const Card& card, int jobs, int parts);

// The rows of activations in one block.
int gemm_tile_rows(const Card& card, int rows);

// Each of these fills in the parts of its arguments that describe the tiling, and expects the rest
// to be set.

// Nothing if shared memory is too small.
std::optional<Geometry> tile_matvec(const Card& card, MatvecArgs& args, int jobs = 1);
std::optional<Geometry> tile_rounded_matvec(const Card& card, MatvecArgs& args);

Geometry tile_gemm(const Card& card, int rows, int tile_rows, GemmArgs& args);

Geometry tile_split_attention(const Card& card, int rows, int context, AttentionArgs& args);
Geometry tile_run_attention(const Card& card, int runs, AttentionArgs& args);
Geometry tile_wide_attention(const Card& card, int rows, int context, const AttentionArgs& args);

// Work is split between blocks only while that makes no more blocks than this, which bounds the
// room for partial sums.
int max_split_blocks(const Card& card);
size_t partial_bytes(const Card& card);

}  // namespace onebit::gpu

#pragma once

// Chooses each kernel's grid, tile sizes and shared-memory layout from the card's properties and
// the shapes. Nothing is tuned by measurement at run time.

#include <optional>
#include <vector>

#include "backends/gpu/args/attention.h"
#include "backends/gpu/args/matmul.h"

namespace onebit::gpu {

struct Card {
  int multiprocessors = 0;
  int block_shared_bytes = 0;  // the most that one block may have
  int shared_bytes = 0;        // the shared memory of one SM
  bool overlaps = false;       // supports programmatic dependent launch (sm_90 and later)
  bool has_group_mma = false;  // has the kernels that need Hopper's wgmma
  bool has_resident = false;   // has the resident decode kernel (sm_80 and later)
};

struct Geometry {
  Kernel kernel = Kernel::kCount;
  int grid[3] = {1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;
};

// The method with which a matvec multiplies: the integer_bits() that its matrices must share, or 4
// for the method for Q4_0 and Q4_K alone, which is faster for several tokens and for experts.
int matvec_bits(const MatvecArgs& args);

// The kernel for `bits` in a family of integer kernels. `first` is the family's base-3 kernel.
Kernel kernel_for_bits(Kernel first, int bits);

// The activation tiles of a batched GEMM, each of which holds tokens for one expert or head.
struct Grouping {
  int tile_rows;
  int tiles;  // an upper bound on the tiles needed
};
Grouping group_jobs(const Card& card, int jobs, int parts);

// The rows of activations that one GEMM block takes.
int gemm_tile_rows(const Card& card, int rows, MatmulArgs matmul);

// Each tile_* function returns a kernel's geometry, and fills in the tiling fields of a non-const
// `args`, whose other fields must be set. The two for matvecs return nothing if the card's shared
// memory is too small.

std::optional<Geometry> tile_matvec(const Card& card, MatvecArgs& args, int jobs = 1);
std::optional<Geometry> tile_prequantized_matvec(const Card& card, MatvecArgs& args);

// A launch that does not fit beside the one before starts as SMs fall empty, and two of its blocks
// could take one SM while another gets none. This asks for enough shared memory to prevent that.
Geometry spread_after(const Card& card, const Geometry& before, Geometry geometry);

Geometry tile_gemm(const Card& card, int rows, int tile_rows, GemmArgs& args);

Geometry tile_split_attention(const Card& card, int rows, int context, AttentionArgs& args);
Geometry tile_prefill_attention(const Card& card, int runs, AttentionArgs& args);
Geometry tile_wide_attention(const Card& card, int rows, int context, const AttentionArgs& args);

// The geometry of wide_tile_attention.cu for `tokens` prefill tokens in `runs` runs. Returns
// nothing where wide_attention.cu should take them instead: if they are too few to fill the card
// without splitting the context, or if the kernel does not fit.
std::optional<Geometry> tile_wide_prefill(const Card& card, int tokens, int runs,
                                          const AttentionArgs& args);

// Split-K and split attention never use more blocks than this, which bounds the buffer of partial
// sums.
int max_split_blocks(const Card& card);
size_t partial_bytes(const Card& card);

}  // namespace onebit::gpu

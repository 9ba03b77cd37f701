// The small kernels, and the table of all.

#include "gpu/kernels/common.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

// Grid: chunks, tiles. One warp a block.
__global__ void repack_chunk(ONEBIT_ARGS(RepackArgs) args) {
  pack_lane(args.file, blockIdx.y, blockIdx.x, threadIdx.x, args.tiles);
}

__global__ void read_all(ONEBIT_ARGS(ReadArgs) args) {
  uint32_t seen = 0;
#pragma unroll 4
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < args.vectors; i += gridDim.x * blockDim.x) {
    const uint4 v = load_fresh(static_cast<const uint4*>(args.data) + i);
    seen |= v.x ^ v.y ^ v.z ^ v.w;
  }
  if (seen != 0) *args.sink = seen;
}

// True if the block's row is in the batch. Overlaps the launch with its neighbours.
ONEBIT_DEVICE bool begin_row(const int* count) {
  const bool live = blockIdx.x < *count;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  return live;
}

// Grid: rows, runs of columns.
__global__ void embed(ONEBIT_ARGS(EmbedArgs) args) {
  const int column = blockIdx.y * blockDim.x + threadIdx.x;
  if (!begin_row(args.count) || column >= args.columns) return;
  row_of(args.out, blockIdx.x)[column] =
      packed_weight(args.layout, args.tiles, args.columns, args.rows[blockIdx.x].token, column) * args.scale;
}

// Grid: rows. A warp takes a group.
__global__ void norm(ONEBIT_ARGS(NormArgs) args) {
  if (!begin_row(args.count)) return;
  for (int first = threadIdx.x / kLanes * args.group; first < args.width; first += warp_count() * args.group) {
    const float* in = row_of(args.in, blockIdx.x) + first;
    float squares = 0;
    for (int i = lane_index(); i < args.group; i += kLanes) squares += load_fresh(in + i) * load_fresh(in + i);
    const float factor = 1 / sqrtf(warp_sum(squares) / args.group + args.norm.epsilon);
    for (int i = lane_index(); i < args.group; i += kLanes) {
      row_of(args.out, blockIdx.x)[first + i] = load_fresh(in + i) * factor * args.norm.weights[i];
    }
  }
}

// Grid: rows, runs of columns.
__global__ void elementwise(ONEBIT_ARGS(ElementwiseArgs) args) {
  const int column = blockIdx.y * blockDim.x + threadIdx.x;
  const bool selects = args.combine == Combine::kNone;
  const int row = selects ? args.selected[blockIdx.x] : blockIdx.x;
  if (!begin_row(args.count) || column >= args.width) return;
  const float b = selects ? 0 : load_fresh(row_of(args.b, row) + column);
  row_of(args.out, blockIdx.x)[column] = combined(args.combine, load_fresh(row_of(args.a, row) + column), b);
}

// Grid: rows, parts. The greatest key wins: the logit's order, then the lower id. All ones mark a logit that is not
// finite.
__global__ void argmax(ONEBIT_ARGS(ArgmaxArgs) args) {
  __shared__ uint32_t warp_orders[kLanes];
  __shared__ uint32_t warp_ids[kLanes];
  if (!begin_row(args.count)) return;
  uint32_t order = 0;
  uint32_t id = 0;  // inverted
#pragma unroll 4
  for (int i = blockIdx.y * blockDim.x + threadIdx.x; i < args.width; i += gridDim.y * blockDim.x) {
    const float logit = load_fresh(row_of(args.logits, blockIdx.x) + i);
    const uint32_t bits = logit == 0 ? 0 : bits_as<uint32_t>(logit);
    const uint32_t key = !isfinite(logit) ? ~0U : logit < 0 ? ~bits : bits | 0x80000000;
    if (key > order) order = key, id = ~i;
  }
  const auto reduce = [&] {
    const uint32_t best = warp_max(order);
    id = warp_max(order == best ? id : 0);
    order = best;
  };
  reduce();
  if (lane_index() == 0) warp_orders[threadIdx.x / kLanes] = order, warp_ids[threadIdx.x / kLanes] = id;
  __syncthreads();
  if (lane_index() < warp_count()) order = warp_orders[lane_index()], id = warp_ids[lane_index()];
  reduce();
  if (threadIdx.x != 0) return;
  atomicMax(args.best + blockIdx.x, static_cast<unsigned long long>(order) << 32 | id);
  if (!arrives_last(args.counters + blockIdx.x, gridDim.y)) return;
  const unsigned long long best = atomicExch(args.best + blockIdx.x, 0);
  args.out[blockIdx.x] = best >> 32 == ~0U ? -1 : static_cast<int32_t>(~best);
}

}  // namespace

KernelTable kernel_table() {
  KernelTable table;
  table[Kernel::kRepack] = entry(repack_chunk);
  table[Kernel::kRead] = entry(read_all);
  table[Kernel::kEmbed] = entry(embed);
  table[Kernel::kNorm] = entry(norm);
  table[Kernel::kElementwise] = entry(elementwise);
  table[Kernel::kArgmax] = entry(argmax);
  list_matvec(table);
  list_gemm(table);
  list_split_attention(table);
  list_tile_attention(table);
  list_byte_cache(table);
  return table;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

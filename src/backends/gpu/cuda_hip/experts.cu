// Mixture-of-experts kernels. `route` picks each token's top experts with one warp, `group`
// counting-sorts the (token, expert) jobs by expert into GEMM tiles, and `mix` sums the experts'
// weighted outputs. The matmuls themselves are in matvec.cu and gemm.cu.
//
// A token's routes are a row of floats: its expert ids, then their weights.

#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/route.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

// Grid: rows. One warp a block, with four words of shared memory for each expert.
ONEBIT_KERNEL(kLanes, 1) route(ONEBIT_ARGS(RouteArgs) args) {
  auto* logits = reinterpret_cast<float*>(shared_bytes());
  const bool live = blockIdx.x < *args.count;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (!live) return;
#pragma unroll 4
  for (int i = lane_index(); i < args.experts; i += kLanes)
    logits[i] = load_fresh(row_of(args.logits, blockIdx.x) + i);
  auto* keys = reinterpret_cast<uint32_t*>(logits) + args.experts;
  const float poison = find_scores(args, logits, keys);
  const int chosen = choose_experts(args, keys);
  sync_warp();
  const float weight = routing_weight(args, chosen, logits[chosen] + poison);
  if (lane_index() >= args.used) return;
  float* out = row_of(args.out, blockIdx.x) + lane_index();
  out[0] = chosen;
  out[args.used] = weight;
}

// Counting-sorts the (token, expert or head) pairs into GEMM tiles. Grid: one block, with a thread
// for each expert. The order of an expert's tokens varies from run to run, but no result depends on
// it.
ONEBIT_KERNEL(kMaxParts, 1) group(ONEBIT_ARGS(GroupArgs) args) {
  __shared__ int counts[kMaxParts];
  __shared__ int tiles_taken;
  const int jobs = *args.jobs.row_count * args.jobs.per_row;
  counts[threadIdx.x] = 0;
  if (threadIdx.x == 0) tiles_taken = 0;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  __syncthreads();
#pragma unroll 4
  for (int i = threadIdx.x; i < jobs; i += kMaxParts) {
    if (const Job job(args.jobs, i); job.part >= 0) atomicAdd(counts + job.part, 1);
  }
  __syncthreads();
  const int count = counts[threadIdx.x];
  const int tiles = (count + args.tile_rows - 1) / args.tile_rows;
  const int first = tiles > 0 ? atomicAdd(&tiles_taken, tiles) : 0;
  for (int i = 0; i < tiles; ++i)
    args.groups[first + i] = {static_cast<int>(threadIdx.x),
                              min(args.tile_rows, count - i * args.tile_rows)};
  counts[threadIdx.x] = first * args.tile_rows;  // now this expert's next free row
  __syncthreads();
  for (int i = tiles_taken + threadIdx.x; i < args.tiles; i += kMaxParts) args.groups[i] = {};
#pragma unroll 4
  for (int i = threadIdx.x; i < jobs; i += kMaxParts) {
    const Job job(args.jobs, i);
    args.places[i] = job.part >= 0 ? atomicAdd(counts + job.part, 1) : -1;
  }
}

// Grid: rows, runs of columns.
__global__ void mix(ONEBIT_ARGS(MixArgs) args) {
  constexpr int kTogether = 8;
  const Jobs& jobs = args.jobs;
  const int column = blockIdx.y * blockDim.x + threadIdx.x;
  const bool live = blockIdx.x < *jobs.row_count && column < args.width;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (!live) return;
  const auto result = [&](int index, int its_column) {
    const int job = blockIdx.x * jobs.per_row + index;
    const int row = args.places != nullptr ? max(load_fresh(args.places + job), 0) : job;
    return load_fresh(row_of(args.results, row) + its_column);
  };
  float* out = row_of(args.out, blockIdx.x) + column;
  if (jobs.routes.data == nullptr) {
    *out = result(column / jobs.out_step, column % jobs.out_step);
    return;
  }
  const float* routes = row_of(jobs.routes, blockIdx.x);
  const float residual =
      args.residual.data != nullptr ? load_fresh(row_of(args.residual, blockIdx.x) + column) : 0;
  float sum = 0;
  for (int first = 0; first < jobs.per_row; first += kTogether) {
    float ids[kTogether], weights[kTogether], results[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int index = min(first + i, jobs.per_row - 1);
      ids[i] = load_fresh(routes + index);
      weights[i] = load_fresh(routes + jobs.per_row + index);
      results[i] = result(index, column);
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (first + i < jobs.per_row && ids[i] < jobs.parts) sum += weights[i] * results[i];
    }
  }
  *out = residual + sum;
}

}  // namespace

void register_experts(KernelTable& table) {
  table[Kernel::kRoute] = entry(route);
  table[Kernel::kGroup] = entry(group);
  table[Kernel::kMix] = entry(mix);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

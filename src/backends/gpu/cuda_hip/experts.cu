// Mixture-of-experts kernels. `route` picks each token's top experts with one warp, `group`
// counting-sorts the (token, expert) jobs by expert into GEMM tiles, and `mix` sums the experts'
// weighted outputs. The matmuls themselves are in matvec.cu and gemm.cu.
//
// A token's routes are a row of floats: its expert ids, then their weights.

#include "backends/gpu/args/experts.h"
#include "backends/gpu/cuda_hip/activations.cuh"
#include "backends/gpu/cuda_hip/inputs.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

// A warp-wide argmax over sort keys. Lane l owns entries l, l + 32 and so on. A key of 0 is
// excluded.
struct Best {
  uint32_t key = 0;
  int index = 0;

  // Finds the largest key in [first, end). Ties go to the lowest index.
  ONEBIT_DEVICE Best(const uint32_t* keys, int first, int end) {
#pragma unroll 4
    for (int i = first + (lane_index() - first & kLanes - 1); i < end; i += kLanes) {
      if (keys[i] > key) key = keys[i], index = i;
    }
    const uint32_t own = key;
    key = warp_max(own);
    index = ~warp_max(own == key ? ~static_cast<uint32_t>(index) : 0U);
  }
};

ONEBIT_DEVICE uint32_t key_of(float value) { return max(ordered_bits(value), 1U); }

// Computes each expert's score and sort key. Returns 0, or NaN if a logit is not finite.
ONEBIT_DEVICE float find_scores(const RouteArgs& args, float* scores, uint32_t* keys) {
  uint32_t top = 0;
  float poison = 0;
#pragma unroll 4
  for (int i = lane_index(); i < args.experts; i += kLanes) {
    const float logit = load_fresh(row_of(args.logits, blockIdx.x) + i);
    scores[i] = logit;
    poison += logit * 0;
    top = max(top, ordered_bits(logit));
  }
  const float greatest = from_ordered_bits(warp_max(top));
  float total = 0;
#pragma unroll 4
  for (int i = lane_index(); i < args.experts; i += kLanes) {
    scores[i] = args.softmax ? expf(scores[i] - greatest) : 1 / (1 + expf(-scores[i]));
    total += scores[i];
  }
  const float factor = args.softmax ? 1 / warp_sum(total) : 1;
#pragma unroll 4
  for (int i = lane_index(); i < args.experts; i += kLanes) {
    scores[i] *= factor;
    keys[i] = key_of(scores[i] + (args.bias != nullptr ? args.bias[i] : 0));
  }
  return warp_sum(poison);
}

// Group-limited routing: zeroes the sort keys of the experts outside the best groups. `spare` is
// room for a copy of `keys`.
ONEBIT_DEVICE void choose_groups(const RouteArgs& args, uint32_t* keys, uint32_t* spare,
                                 uint32_t* merits) {
  const int size = args.experts / args.groups;
  for (int i = lane_index(); i < args.experts; i += kLanes) spare[i] = keys[i];
  for (int group = 0; group < args.groups; ++group) {
    float merit = 0;
    for (int i = 0; i < args.group_merit; ++i) {
      const Best best(spare, group * size, (group + 1) * size);
      merit += from_ordered_bits(best.key);
      if (best.index % kLanes == lane_index()) spare[best.index] = 0;
    }
    if (group % kLanes == lane_index()) merits[group] = key_of(merit);
  }
  for (int i = 0; i < args.groups_used; ++i) {
    const Best best(merits, 0, args.groups);
    if (best.index % kLanes == lane_index()) merits[best.index] = 0;
  }
  sync_warp();
  for (int i = lane_index(); i < args.experts; i += kLanes) {
    if (merits[i / size] != 0) keys[i] = 0;
  }
}

// Grid: rows. One warp a block, with four words of shared memory for each expert.
ONEBIT_KERNEL(kLanes, 1) route(ONEBIT_ARGS(RouteArgs) args) {
  auto* scores = reinterpret_cast<float*>(shared_bytes());
  auto* keys = reinterpret_cast<uint32_t*>(shared_bytes()) + args.experts;
  const bool live = blockIdx.x < *args.count;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (!live) return;
  const float poison = find_scores(args, scores, keys);
  if (args.groups > 1) choose_groups(args, keys, keys + args.experts, keys + 2 * args.experts);
  int chosen = 0;  // lane l keeps the l-th expert chosen
  for (int i = 0; i < args.used; ++i) {
    const Best best(keys, 0, args.experts);
    if (best.index % kLanes == lane_index()) keys[best.index] = 0;
    if (i == lane_index()) chosen = best.index;
  }
  sync_warp();
  float weight = lane_index() < args.used ? scores[chosen] + poison : 0;
  if (args.normalise) weight /= fmaxf(warp_sum(weight), 0x1p-14F);
  if (lane_index() >= args.used) return;
  float* out = row_of(args.out, blockIdx.x) + lane_index();
  out[0] = chosen;
  out[args.used] =
      weight * args.scale * (args.expert_scales != nullptr ? args.expert_scales[chosen] : 1);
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

// Picks the likeliest tokens from the logits, so that the host need not fetch them all.

#include "backends/gpu/args/rows.h"
#include "backends/gpu/cuda_hip/activations.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

// Grid: rows, parts. The greatest key wins: the logit's order, then the lower id. All ones mark a
// logit that is not finite.
__global__ void argmax(ONEBIT_ARGS(ArgmaxArgs) args) {
  __shared__ uint32_t warp_orders[kLanes];
  __shared__ uint32_t warp_ids[kLanes];
  const bool live = blockIdx.x < *args.count;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (!live) return;
  uint32_t order = 0;
  uint32_t id = 0;  // inverted
#pragma unroll 4
  for (int i = blockIdx.y * blockDim.x + threadIdx.x; i < args.width; i += gridDim.y * blockDim.x) {
    const float logit = load_fresh(row_of(args.logits, blockIdx.x) + i);
    const uint32_t key = isfinite(logit) ? ordered_bits(logit) : ~0U;
    if (key > order) order = key, id = ~i;
  }
  const auto reduce = [&] {
    const uint32_t best = warp_max(order);
    id = warp_max(order == best ? id : 0);
    order = best;
  };
  reduce();
  if (lane_index() == 0)
    warp_orders[threadIdx.x / kLanes] = order, warp_ids[threadIdx.x / kLanes] = id;
  __syncthreads();
  if (lane_index() < warp_count()) order = warp_orders[lane_index()], id = warp_ids[lane_index()];
  reduce();
  if (threadIdx.x != 0) return;
  atomicMax(args.best + blockIdx.x, static_cast<unsigned long long>(order) << 32 | id);
  if (!arrives_last(args.counters + blockIdx.x, gridDim.y)) return;
  const unsigned long long best = atomicExch(args.best + blockIdx.x, 0);
  args.out[blockIdx.x] = best >> 32 == ~0U ? -1 : static_cast<int32_t>(~best);
}

using Key = unsigned long long;  // as above; 0 stands for no token
constexpr int kEach = kCandidateKeys / kCandidateThreads;

// Calls `keep` with a place and a key for each of the block's `count` greatest keys. Returns how
// many there were.
template <class Keep>
ONEBIT_DEVICE int keep_greatest(const Key (&keys)[kEach], int count, Keep keep) {
  __shared__ int tallies[65];  // for each bit, and of the keys kept
  __syncthreads();
  if (threadIdx.x < 65) tallies[threadIdx.x] = 0;
  __syncthreads();
  Key least = 0;
#pragma unroll 1
  for (int bit = 63; bit >= 0; --bit) {
    const Key trial = least | Key{1} << bit;
    int above = 0;
#pragma unroll
    for (const Key key : keys) above += key >= trial;
    above = warp_sum(above);
    if (lane_index() == 0) atomicAdd(tallies + bit, above);
    __syncthreads();
    if (tallies[bit] >= count) least = trial;
    if (tallies[bit] == count) break;
  }
#pragma unroll
  for (const Key key : keys) {
    if (key >= least && key != 0) keep(atomicAdd(tallies + 64, 1), key);
  }
  __syncthreads();
  return tallies[64];
}

// Grid: rows, parts. Each block chooses from its part of the logits, and the last to finish from
// all that were chosen.
ONEBIT_KERNEL(kCandidateThreads, 1) candidates(ONEBIT_ARGS(CandidateArgs) args) {
  __shared__ bool last;
  const int count = args.counts->candidates;
  const bool live = blockIdx.x < args.counts->outputs;
  wait_for_earlier_kernels();
  if (!live) return;
  const float* logits = row_of(args.logits, blockIdx.x);
  Key keys[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const uint32_t id = (i * gridDim.y + blockIdx.y) * kCandidateThreads + threadIdx.x;
    keys[i] = id < args.width ? Key{ordered_bits(load_fresh(logits + id))} << 32 | ~id : 0;
  }
  Key* finalists = args.finalists + blockIdx.x * gridDim.y * count;
  Key* own = finalists + blockIdx.y * count;
  const int kept = keep_greatest(keys, count, [&](int place, Key key) { own[place] = key; });
  if (threadIdx.x >= kept && threadIdx.x < count) own[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x == 0) last = arrives_last(args.counters + blockIdx.x, gridDim.y);
  __syncthreads();
  if (!last) return;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int index = i * kCandidateThreads + threadIdx.x;
    keys[i] = index < gridDim.y * count ? load_fresh(finalists + index) : 0;
  }
  keep_greatest(keys, count, [&](int place, Key key) {
    args.out[blockIdx.x * count + place] = {static_cast<int32_t>(~key),
                                            from_ordered_bits(key >> 32)};
  });
}

}  // namespace

void list_picking(KernelTable& table) {
  table[Kernel::kArgmax] = entry(argmax);
  table[Kernel::kCandidates] = entry(candidates);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

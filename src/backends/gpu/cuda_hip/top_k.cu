// Argmax and top-k over rows of FP32 logits, so that the host need not download them all. Both
// compare 64-bit keys: the logit's ordered bits, then the inverted token id, so that ties go to the
// lower id. Top-k finds its threshold by a radix search, one bit at a time.

#include "backends/gpu/args/rows.h"
#include "backends/gpu/cuda_hip/activations.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

// Grid: rows, parts of the vocabulary. Writes -1 if a logit is not finite.
__global__ void argmax(ONEBIT_ARGS(ArgmaxArgs) args) {
  __shared__ uint32_t warp_orders[kLanes];
  __shared__ uint32_t warp_ids[kLanes];
  const bool live = blockIdx.x < *args.count;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (!live) return;
  uint32_t order = 0;
  uint32_t id = 0;  // the token id, inverted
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

using Key = unsigned long long;  // 0 stands for no token
constexpr int kEach = kCandidateKeys / kCandidateThreads;

// Calls keep(index, key) for each of the block's `count` largest keys, and returns how many there
// were.
template <class Keep>
ONEBIT_DEVICE int keep_largest(const Key (&keys)[kEach], int count, Keep keep) {
  __shared__ int tallies[65];  // a count for each bit, then the number of keys kept
  __syncthreads();
  if (threadIdx.x < 65) tallies[threadIdx.x] = 0;
  __syncthreads();
  Key threshold = 0;
#pragma unroll 1
  for (int bit = 63; bit >= 0; --bit) {
    const Key trial = threshold | Key{1} << bit;
    int above = 0;
#pragma unroll
    for (const Key key : keys) above += key >= trial;
    above = warp_sum(above);
    if (lane_index() == 0) atomicAdd(tallies + bit, above);
    __syncthreads();
    if (tallies[bit] >= count) threshold = trial;
    if (tallies[bit] == count) break;
  }
#pragma unroll
  for (const Key key : keys) {
    if (key >= threshold && key != 0) keep(atomicAdd(tallies + 64, 1), key);
  }
  __syncthreads();
  return tallies[64];
}

// Grid: rows, parts of the vocabulary. Each block finds the top k of its part, and the last to
// finish finds the top k of those.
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
  const int kept = keep_largest(keys, count, [&](int place, Key key) { own[place] = key; });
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
  keep_largest(keys, count, [&](int place, Key key) {
    args.out[blockIdx.x * count + place] = {static_cast<int32_t>(~key),
                                            from_ordered_bits(key >> 32)};
  });
}

}  // namespace

void register_top_k(KernelTable& table) {
  table[Kernel::kArgmax] = entry(argmax);
  table[Kernel::kCandidates] = entry(candidates);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

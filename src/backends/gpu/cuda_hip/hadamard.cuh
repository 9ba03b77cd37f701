#pragma once

// The fast Walsh-Hadamard transform of each run of `block` columns, without the 1 / sqrt(block)
// factor. Each thread holds four consecutive columns. Butterflies use registers, then warp
// shuffles, then shared memory in radix-8 passes.

#include "backends/gpu/cuda_hip/common.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

ONEBIT_DEVICE float4 plus_times(float4 a, float4 b, float factor) {
  return {fmaf(b.x, factor, a.x), fmaf(b.y, factor, a.y), fmaf(b.z, factor, a.z),
          fmaf(b.w, factor, a.w)};
}

ONEBIT_DEVICE float4 scaled(float4 v, float factor) {
  return times(v, {factor, factor, factor, factor});
}

// The butterflies of a Hadamard transform of size `block` that stay within a warp's 128 columns.
ONEBIT_DEVICE float4 rotate_chunk(float4 v, int block) {
  if (block >= 2) v = {v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w};
  if (block >= 4) v = {v.x + v.z, v.y + v.w, v.x - v.z, v.y - v.w};
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) {
    if (block < 8 * mask) break;
    const float4 other{from_lane_xor(v.x, mask), from_lane_xor(v.y, mask), from_lane_xor(v.z, mask),
                       from_lane_xor(v.w, mask)};
    v = plus_times(other, v, (lane_index() & mask) != 0 ? -1 : 1);
  }
  return v;
}

struct SyncBlock {
  ONEBIT_DEVICE void operator()() const { __syncthreads(); }
};

// The unscaled Hadamard transform of each run of `block` columns, four columns a thread. All the
// threads that `sync` waits for must call this, and must cover whole runs. `exchange` is shared
// memory with a float4 for each thread.
template <class Sync = SyncBlock>
ONEBIT_DEVICE float4 rotate_in_block(float4 v, int block, float4* exchange, Sync sync = {}) {
  constexpr int kRadix = 8;
  v = rotate_chunk(v, block);
#pragma unroll 1
  for (int apart = kLanes; apart * 4 < block; apart *= kRadix) {
    const int count = min(kRadix, block / 4 / apart);
    const int own = threadIdx.x / apart & (count - 1);
    sync();
    exchange[threadIdx.x] = v;
    sync();
    v = {};
#pragma unroll
    for (int i = 0; i < kRadix; ++i) {
      const bool negated = (0x96 >> (own & i) & 1) != 0;  // the parity of three bits
      if (i < count) v = plus_times(v, exchange[threadIdx.x + (i - own) * apart], negated ? -1 : 1);
    }
  }
  return v;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

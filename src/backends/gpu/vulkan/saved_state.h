#pragma once

// Converts KV pages and recurrent states between the shaders' layouts and the device-independent
// form of graph/backend.h. shaders/kv_cache.glsl describes a page.

#include "graph/backend.h"

namespace onebit::gpu::vulkan {

int bits_of(KvCacheType type);

// The keys or the values of one KV cache.
struct Plane {
  const KvCache& cache;
  KvCacheType type;
  int index;  // 0 for keys, 1 for values

  size_t page_bytes() const;
  // `fp16` is the whole device-independent page, of which these touch only this plane's part.
  void unpack(const uint8_t* page, uint16_t* fp16) const;
  void pack(const uint16_t* fp16, uint8_t* page) const;
};

std::vector<Plane> planes_of(const KvCache& cache, KvCacheTypes types);

// Copies a state into or out of the device's order, in which each head's matrix is transposed.
void transpose_state(const Program& program, StateId state, bool for_device, const float* from,
                     float* to);

}  // namespace onebit::gpu::vulkan

#pragma once

// Converts KV pages and recurrent states between the device's layout and the device-independent
// form of graph/backend.h, for saving and restoring them.

#include "backends/gpu/args/kv_layout.h"
#include "graph/backend.h"

namespace onebit::gpu {

KvFormat kv_format(const KvCache& cache, KvCacheTypes types);
// The block of the Hadamard rotation of a plane of this cache, or 0 if it is not rotated.
int plane_rotation(const KvCache& cache, const KvPlane& plane);

size_t page_bytes(const KvCache& cache, KvCacheTypes types);
void unpack_page(const KvCache& cache, KvCacheTypes types, const uint8_t* page, uint16_t* fp16);
void pack_page(const KvCache& cache, KvCacheTypes types, const uint16_t* fp16, uint8_t* page);

// Copies a state into or out of the device's order. Only Mamba's state differs: each head's matrix
// is transposed.
void reorder_state(const Program& program, StateId state, bool for_device, const float* from,
                   float* to);

}  // namespace onebit::gpu

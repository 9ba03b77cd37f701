#pragma once

// Converts KV pages and recurrent states between the device's layout and the device-independent
// form of graph/backend.h, for saving and restoring them.

#include "graph/backend.h"

namespace onebit::gpu {

size_t page_bytes(const KvCache& cache, KvCacheType type);
void unpack_page(const KvCache& cache, KvCacheType type, const uint8_t* page, uint16_t* fp16);
void pack_page(const KvCache& cache, KvCacheType type, const uint16_t* fp16, uint8_t* page);

// Copies a state into or out of the device's order. Only Mamba's state differs: each head's matrix
// is transposed.
void reorder_state(const Program& program, StateId state, bool for_device, const float* from,
                   float* to);

}  // namespace onebit::gpu

#pragma once

// Between the device's layouts of pages and states and the forms that belong to no device (see
// graph/backend.h).

#include "graph/backend.h"

namespace onebit::gpu {

size_t page_bytes(const KvCache& cache, KvCacheType type);
void unpack_page(const KvCache& cache, KvCacheType type, const uint8_t* page, uint16_t* halves);
void pack_page(const KvCache& cache, KvCacheType type, const uint16_t* halves, uint8_t* page);

// Only a scan's state has another order on the device.
void reorder_state(const Program& program, StateId state, bool for_device, const float* from,
                   float* to);

}  // namespace onebit::gpu

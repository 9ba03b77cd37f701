#pragma once

#include "backends/cpu/weights.h"
#include "backends/streaming/expert_cache.h"

namespace onebit::cpu {

// An entry of the cache holds one expert's strips: those of its gate, its up and its down.
size_t expert_entry_bytes(const Program& program, const Kernels& kernels);
size_t offset_in_entry(const Weights& weights, const Experts& op, WeightId weight);

std::unique_ptr<ExpertCache> make_expert_cache(const Program& program, const Kernels& kernels,
                                               const Weights& weights, size_t bytes);

}  // namespace onebit::cpu

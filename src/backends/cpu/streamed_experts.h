#pragma once

// Connects the CPU's weight layouts to the cache of experts that are streamed from disk.

#include "backends/cpu/weights.h"
#include "backends/streaming/expert_cache.h"

namespace onebit::cpu {

// Returns the size of an expert cache entry. It holds one expert's repacked weights: its gate
// matrix, then its up, then its down.
size_t expert_entry_bytes(const Program& program, const Kernels& kernels);
size_t offset_in_entry(const Weights& weights, const Experts& op, WeightId weight);

std::unique_ptr<ExpertCache> make_expert_cache(const Program& program, const Kernels& kernels,
                                               const Weights& weights, size_t bytes);

}  // namespace onebit::cpu

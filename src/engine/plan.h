#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/backend.h"
#include "models/registry.h"

namespace onebit {

struct PlanOptions {
  int context = 0;       // tokens in one sequence; 0 for the model's own, or as much of it as fits
  int sequences = 1;     // that run at once
  int cache_tokens = 0;  // that all sequences share; at least the context
  int batch_rows = 0;    // 0 for the device's choice
  CacheType cache_type = CacheType::kF16;
  std::optional<int> checkpoints;  // of recurrent state or sliding windows; by default, as many as memory allows
  int drafted = 0;                 // the most guessed tokens that a sequence checks in a step
};

struct Plan {
  Limits limits;
  MemoryNeeds memory;
  int checkpoints = 0;
  size_t available = 0;              // on the device
  std::vector<std::string> kernels;  // for each node

  bool fits() const { return memory.total() <= available; }
};

// Places the whole program on the device and sizes its memory, without reading a weight. Throws, naming the op, if the
// device cannot run one. The plan may not fit.
Plan make_plan(const ModelProgram& model, const Backend& backend, const PlanOptions& options);

// "weights 1.1 GiB + cache 4.5 GiB + scratch 40.0 MiB = 5.6 GiB"
std::string itemise(const MemoryNeeds& memory);

// Throws kOutOfMemory, with the numbers, unless the plan fits.
void require_fit(const Plan& plan, const Backend& backend);

}  // namespace onebit

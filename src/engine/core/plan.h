#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/device.h"
#include "graph/backend.h"
#include "models/registry.h"

namespace onebit {

struct Model;

struct Speculation {
  enum class Kind { kOff, kLookup, kModel, kHead /* needs ProgramOptions::drafting_head */ };
  Kind kind = Kind::kOff;
  int max_draft_tokens = 16;  // guesses for one sequence in one step
  bool adapts = true;         // makes only as many as pay
  std::string model_path;     // for kModel
};

struct StateOptions {
  std::string cache_folder;  // of the prompt cache on disk; empty for none
  uint64_t cache_bytes = uint64_t{8} << 30;

  // Either of these reads long prompts in place of the engine's own device.
  std::optional<DeviceOptions> prefill_device;
  std::string provider;  // a command
  double provider_seconds = 600;
};

struct PlanOptions {
  int context = 0;       // tokens in one sequence; 0 for the model's own, or as much of it as fits
  int sequences = 1;     // that run at once
  int cache_tokens = 0;  // that all sequences share; at least the context
  int batch_rows = 0;    // 0 for the device's choice
  KvCacheType cache_type = KvCacheType::kF16;
  std::optional<int>
      checkpoints;  // of recurrent state or sliding windows; by default, as many as memory allows
  size_t memory_budget = 0;             // of the device; 0 for all that is free
  std::optional<bool> streams_experts;  // by default, only if the model does not fit otherwise
  Speculation speculation;
  StateOptions state;
};

struct Plan {
  Limits limits;
  MemoryNeeds memory;
  int checkpoints = 0;
  size_t available = 0;              // on the device
  std::vector<std::string> kernels;  // for each node

  Speculation speculation;
  std::shared_ptr<const Model> draft;  // for Speculation::Kind::kModel; `memory` counts it
  Limits draft_limits;
  StateOptions state;

  bool fits() const { return memory.total() <= available; }
};

// How to build a model that will be planned with these options.
ProgramOptions program_options(const PlanOptions& options);

// Places the whole program on the device and sizes its memory, without reading a weight. Throws,
// naming the op, if the device cannot run one. The plan may not fit.
Plan make_plan(const ModelProgram& model, const Backend& backend, const PlanOptions& options);

// "weights 1.1 GiB + cache 4.5 GiB + scratch 40.0 MiB = 5.6 GiB"
std::string itemise(const MemoryNeeds& memory);

// Throws kOutOfMemory, with the numbers, unless the plan fits.
void require_fit(const Plan& plan, const Backend& backend);

}  // namespace onebit

#pragma once

// The memory planner. Before any weight is read, it checks that a device has a kernel for every op
// of a model, and chooses the context length and the sizes of the KV cache and the batch.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/device.h"
#include "graph/backend.h"
#include "models/registry.h"

namespace onebit {

struct Model;

// The settings of speculative decoding.
struct Speculation {
  // Where draft tokens come from: n-gram lookup, a draft model, or the model's own multi-token
  // prediction (MTP) head, which needs ProgramOptions::drafting_head.
  enum class Kind { kOff, kLookup, kModel, kHead };
  Kind kind = Kind::kOff;
  int max_draft_tokens = 16;  // for one sequence in one step
  bool adapts = true;         // whether drafts are cut to the length that is expected to be fastest
  std::string model_path;     // of the draft model
};

// The settings of the prompt cache on disk and of disaggregated prefill.
struct StateOptions {
  std::string cache_folder;  // of the prompt cache; empty for none
  uint64_t cache_bytes = uint64_t{8} << 30;

  // Long prompts are prefilled on `prefill_device`, or by the `provider` command, if either is set.
  std::optional<DeviceOptions> prefill_device;
  std::string provider;           // a command that turns token ids into a state file
  double provider_seconds = 600;  // the time limit of `provider`
};

struct PlanOptions {
  int context = 0;       // tokens in one sequence; 0 for the model's own, or as much of it as fits
  int sequences = 1;     // how many run at once
  int cache_tokens = 0;  // the size of the KV cache that all sequences share; at least the context
  int batch_rows = 0;    // tokens in one step; 0 for the device's choice
  KvCacheTypes cache_types = {};
  // How many checkpoints (saved recurrent or sliding-window states, for prefix caching) to make
  // room for. By default, as memory allows.
  std::optional<int> checkpoints;
  size_t memory_budget = 0;  // bytes of the device's memory; 0 for all that is free
  // Plans as if at least this many bytes were free, for a caller that will unload other models
  // before it loads this one.
  size_t assumed_free_bytes = 0;
  // Whether routed experts stay on the disk. By default, only if the model does not fit otherwise.
  std::optional<bool> streams_experts;
  bool reads_images = true;  // whether to make room for the model's vision tower, if it has one
  Speculation speculation;
  StateOptions state;
};

struct Plan {
  Limits limits;
  MemoryNeeds memory;
  int checkpoints = 0;
  size_t available = 0;              // bytes of the device's memory, within any budget
  std::vector<std::string> kernels;  // the name of the kernel for each node of the program

  Speculation speculation;
  std::shared_ptr<const Model> draft;  // the draft model, if any; `memory` includes it
  Limits draft_limits;
  StateOptions state;

  // If not empty, why the model's vision tower cannot run here. `memory` then leaves it out.
  std::string why_no_images;

  bool fits() const { return memory.total() <= available; }
};

// Returns the options with which to build a model's program for a make_plan() with `options`.
ProgramOptions program_options(const PlanOptions& options);

// Plans the whole program on one device. Throws, naming the op, if the device cannot run one. The
// plan may not fit: see require_fit().
Plan make_plan(const ModelProgram& model, const Backend& backend, const PlanOptions& options);

// Returns `trained_context` if it fits, and otherwise the largest multiple of 512 tokens that does,
// or 512 if none does.
int largest_context(int trained_context, const std::function<bool(int context)>& fits);

// Returns text such as "weights 1.1 GiB + cache 4.5 GiB + scratch 40.0 MiB = 5.6 GiB".
std::string itemise(const MemoryNeeds& memory);

// Throws kOutOfMemory, with the sizes and a remedy, unless the plan fits.
void require_fit(const Plan& plan, const DeviceInfo& device);

}  // namespace onebit

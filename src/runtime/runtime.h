#pragma once

// The one way from a model's name to a loaded Engine, for the CLI, the server, the C API and eval:
// resolve and open (the constructor), plan (fit), and load. generation.h takes it from there.

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "runtime/options.h"

namespace onebit::runtime {

// Resolves the model and reads its header, without checking that it can run.
ModelFile open_file(const ModelOptions& options, const Platform& platform);

// Upper limits for Runtime::fit.
struct Ceilings {
  int context = 0;           // in tokens; 0 for none
  size_t memory = SIZE_MAX;  // bytes of weights, KV cache and scratch together
};

// A checked model and the device that it will run on. No weight is read until load().
class Runtime {
 public:
  // `file` is the result of open_file(), if the caller has that already.
  explicit Runtime(const ModelOptions& options, const Platform& platform = {},
                   std::optional<ModelFile> file = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  const Model& model() const { return model_; }
  DeviceInfo device() const { return device_->info(); }
  Backend* backend() const { return device_->backend(); }  // null for the NPU

  // The plan for `plan_options` and the memory that is free now. It may not fit.
  Plan plan() const { return device_->plan(model_.graph, plan_options); }

  // Plans the memory, and writes the chosen context and number of state checkpoints (saved states
  // for prefix reuse) to `plan_options`. A context that was 0 is lowered to meet the ceilings; one
  // that was asked for is kept. Throws if the plan does not fit the device. The result may still
  // exceed Ceilings::memory.
  Plan fit(const Ceilings& ceilings);

  // Plans afresh and loads the weights. It may be called again, as the server does after it has
  // unloaded a model. The Runtime must outlive the engine.
  std::unique_ptr<Engine> load() const { return device_->load(model_, plan_options); }

  // Throws kBadInput if `text` alone has more tokens than the context in `plan_options` or, if that
  // is 0, than the model's trained context. It stops counting at that limit.
  void require_prompt_fits(std::string_view text) const;

  // ModelOptions::plan, with its speculation resolved. Callers may adjust it before fit() and
  // load(), but the RoPE scaling stays that of the context first given.
  PlanOptions plan_options;

 private:
  const std::unique_ptr<Device> device_;
  const Model model_;
};

}  // namespace onebit::runtime

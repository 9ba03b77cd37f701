#pragma once

// The entry to running a model on an AMD XDNA 2 NPU. The NPU is not a Backend: its vendor's runtime
// takes whole models and text, so it has an Engine of its own and never sees our programs.

#include "engine/core/engine.h"
#include "hub/resolve.h"
#include "npu/diagnosis.h"

namespace onebit::npu {

class Device {
 public:
  // Throws, listing each problem and its remedy, unless this machine's NPU can be used.
  explicit Device(Options options);

  DeviceInfo info() const;

  // Estimates the runtime's memory and chooses a context, as make_plan() does for a back end.
  Plan plan(const ModelProgram& model, const PlanOptions& options) const;

  // Starts the runtime with this model, which must outlive the engine. A context of 0 is the
  // runtime's default. Throws for options that the runtime cannot honour.
  std::unique_ptr<Engine> start(const Model& model, const PlanOptions& options,
                                const ProgressFn& progress) const;

 private:
  Options options_;
  Diagnosis machine_;
};

// As onebit::open_model_file, but it leaves the tiles of a Q4NX folder packed, and refuses a family
// that the NPU does not run.
ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path);

}  // namespace onebit::npu

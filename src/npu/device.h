#pragma once

// The entry to running a model on an AMD XDNA 2 NPU. The NPU is not a Backend: its vendor's runtime
// takes whole models and text, so it has an Engine of its own and never sees our programs.

#include "hub/resolve.h"
#include "npu/diagnosis.h"
#include "runtime/options.h"

namespace onebit::npu {

class Device final : public runtime::Device {
 public:
  // Throws, listing each problem and its remedy, unless this machine's NPU can be used.
  Device(Options options, ProgressFn progress);

  DeviceInfo info() const override;

  // Estimates the runtime's memory and chooses a context, as make_plan() does for a back end.
  Plan plan(const ModelProgram& model, const PlanOptions& options) const override;

  // Starts the runtime with this model, which must outlive the engine. A context of 0 is the
  // runtime's default. Throws for options that the runtime cannot honour.
  std::unique_ptr<Engine> load(const Model& model, const PlanOptions& options) override;

 private:
  Options options_;
  Diagnosis machine_;
  ProgressFn progress_;  // for repacking a model's weights
};

// As onebit::open_model_file, but it leaves the tiles of a Q4NX folder packed, and refuses a family
// that the NPU does not run.
ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path);

}  // namespace onebit::npu

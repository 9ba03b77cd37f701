#pragma once

// Runs a model on an AMD XDNA 2 NPU. The NPU is not a Backend: its runtime, the separate program
// FastFlowLM, takes whole models and text and not compute graphs, so it has an Engine of its own.

#include "hub/resolve.h"
#include "npu/diagnosis.h"
#include "runtime/options.h"

namespace onebit::npu {

class Device final : public runtime::Device {
 public:
  // Throws, listing each problem and its remedy, unless this machine's NPU can be used.
  Device(Options options, ProgressFn progress);

  DeviceInfo info() const override;

  // Estimates FastFlowLM's memory and chooses a context, as make_plan() does for a back end.
  Plan plan(const ModelProgram& model, const PlanOptions& options) const override;

  // Starts FastFlowLM with this model, which must outlive the engine. A context of 0 means
  // FastFlowLM's default, or less if that does not fit. Throws for options that FastFlowLM cannot
  // honour.
  std::unique_ptr<Engine> load(const Model& model, const PlanOptions& options) override;

 private:
  Options options_;
  Diagnosis machine_;
  ProgressFn progress_;  // for repacking a model's weights
};

// As onebit::open_model_file, but it does not unpack the weights of a folder in the NPU's Q4NX
// format, and it refuses an architecture that the NPU does not run.
ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path);

}  // namespace onebit::npu

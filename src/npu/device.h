#pragma once

#include "engine/core/engine.h"
#include "hub/resolve.h"
#include "npu/diagnosis.h"

namespace onebit::npu {

// The NPU, as far as it is a back end: it can be planned for, and it loads no program. start()
// takes a whole model.
class Device final : public Backend {
 public:
  explicit Device(
      Options options);  // throws, with each remedy, unless the diagnosis finds all in order

  // A context of 0 is the runtime's default. The model must outlive the engine.
  std::unique_ptr<Engine> start(const Model& model, const PlanOptions& options,
                                const ProgressFn& progress) const;

  DeviceInfo info() const override;
  Support supports(const Program& program, const Op& op) const override;
  MemoryNeeds needs(const Program& program, const Limits& limits) const override;  // an estimate
  std::unique_ptr<Executor> load(const Program& program, const Limits& limits) override;
  size_t available_bytes() const override;
  double measure_read_bandwidth(size_t bytes) override;

 private:
  std::string description() const;

  Options options_;
  Diagnosis machine_;
};

// As open_model_file, but it leaves the tiles of a Q4NX folder packed, and refuses a family that
// the NPU does not run.
ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path);

}  // namespace onebit::npu

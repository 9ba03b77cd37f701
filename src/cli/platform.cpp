#include "cli/platform.h"

#include "base/fail.h"
#include "cli/progress.h"
#include "hub/settings.h"
#include "npu/device.h"

namespace onebit::cli {
namespace {

class NpuDevice final : public runtime::Device {
 public:
  DeviceInfo info() const override { return device_.info(); }
  Plan plan(const ModelProgram& graph, const PlanOptions& options) const override {
    return device_.plan(graph, options);
  }
  std::unique_ptr<Engine> load(const Model& model, const PlanOptions& options) override {
    return device_.start(model, options, progress_bar());
  }
  Backend& backend() override {
    fail(ErrorCode::kUnsupported, "the NPU's runtime only generates text, for run, chat and serve");
  }

 private:
  npu::Device device_{npu_options()};
};

}  // namespace

runtime::Platform platform() {
  return {.resolve = [](const std::string& name) { return resolve_model(name, {progress_bar()}); },
          .open_npu = [] { return std::make_unique<NpuDevice>(); },
          .open_file_for_npu = npu::open_model_file,
          .gate_cache = [] { return hub::settings_from_environment().onebit_cache; },
          .logs_plan = true};
}

npu::Options& npu_options() {
  static npu::Options options;
  return options;
}

}  // namespace onebit::cli

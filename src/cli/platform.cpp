#include "cli/platform.h"

#include "cli/progress.h"
#include "hub/settings.h"
#include "npu/device.h"

namespace onebit::cli {

runtime::Platform platform() {
  return {.resolve = [](const std::string& name) { return resolve_model(name, {progress_bar()}); },
          .open_npu = [] { return std::make_unique<npu::Device>(npu_options(), progress_bar()); },
          .open_file_for_npu = npu::open_model_file,
          .gate_cache = [] { return hub::settings_from_environment().onebit_cache; },
          .logs_plan = true};
}

npu::Options& npu_options() {
  static npu::Options options;
  return options;
}

}  // namespace onebit::cli

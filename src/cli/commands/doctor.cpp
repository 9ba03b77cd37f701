// The command `doctor`: it lists the devices or, with --gate, checks one against the CPU reference.

#include "backends/gpu/vendor/vendors.h"
#include "base/fail.h"
#include "base/memory.h"
#include "cli/commands/npu.h"
#include "cli/output.h"
#include "cli/platform.h"
#include "gate/gate.h"

namespace onebit::cli {
namespace {

void show_device(const std::string& name, DeviceOptions options) {
  options.device = name;
  try {
    const auto backend = open_device(options);
    print(fmt::format("{}: {}; {} free{}\n", name, backend->info().description,
                      format_bytes(backend->available_bytes()),
                      backend->info().proven ? "" : "; an untried kind, which --gate checks"));
  } catch (const Error& error) {
    print(fmt::format("{}: unusable: {}\n", name, error.what()));
  }
}

void show_devices(const DeviceOptions& options) {
  show_device("cpu", options);
  const std::vector<gpu::Sighting> gpus = gpu::all_gpus();
  if (gpus.empty()) print(fmt::format("gpu: none: {}\n", gpu::survey().why_none));
  for (const gpu::Sighting& gpu : gpus) {
    if (gpu.problem.empty()) {
      show_device(gpu.label, {});
    } else {
      print(fmt::format("{}: unusable: {}\n", gpu.label, gpu.problem));
    }
  }
}

// Exits with status 2, which tells a gate that could not run from one that failed (status 1).
[[noreturn]] void cannot_run(const Error& error) {
  fail(ErrorCode::kUsage, "the gate could not run: {}", error.what());
}

void run_gate(const ModelOptions& options) {
  std::unique_ptr<Backend> backend;
  std::optional<Model> model;
  try {
    backend = open_device(options.device);
    if (!options.model.empty()) model = make_model(runtime::open_file(options, platform()));
  } catch (const Error& error) {
    cannot_run(error);
  }
  print(fmt::format("onebit {} on the {}: {}\n", ONEBIT_VERSION, backend->info().name,
                    backend->info().description));
  int failures = 0;
  const auto report = [&](const gate::Result& result) {
    failures += result.passed ? 0 : 1;
    print(fmt::format("{}  {}{}{}\n", result.passed ? "passed" : "FAILED", result.name,
                      result.detail.empty() ? "" : ": ", result.detail));
  };
  try {
    gate::check_ops(*backend, gate::Form::kFull, report);
    if (model) gate::check_model(*backend, *model, report);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kOutOfMemory) cannot_run(error);
    throw;
  }
  if (failures > 0) fail(ErrorCode::kDevice, "{} of the gate's checks failed", failures);
}

}  // namespace

void doctor(const ModelOptions& model, bool gate) {
  if (gate) return model.device.device == "npu" ? run_npu_gate(model) : run_gate(model);
  show_devices(model.device);
  show_npu(model);
}

}  // namespace onebit::cli

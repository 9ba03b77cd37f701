#include "engine/device.h"

#include <unistd.h>

#include <charconv>
#include <optional>

#include "base/fail.h"
#include "base/log.h"
#include "cpu/backend.h"
#include "gpu/backend.h"

namespace onebit {
namespace {

// "gpu", or the names that llama.cpp and Lemonade give to GPUs.
std::optional<int> gpu_index(std::string_view name) {
  if (name == "gpu") return 0;
  for (const std::string_view kind : {"gpu", "CUDA", "ROCm", "Vulkan", "HRX"}) {
    if (!name.starts_with(kind)) continue;
    int index = 0;
    const auto [end, error] = std::from_chars(name.data() + kind.size(), name.data() + name.size(), index);
    if (error == std::errc() && end == name.data() + name.size() && index >= 0) return index;
  }
  return std::nullopt;
}

bool has_usable_gpu() {
  const gpu::Survey survey = gpu::survey();
  if (survey.names.empty() && access("/dev/nvidiactl", F_OK) == 0) {
    log_warning(fmt::format("this machine's NVIDIA GPU cannot be used, so the CPU will be: {}", survey.why_none));
  }
  return !survey.names.empty();
}

}  // namespace

std::unique_ptr<Backend> open_device(const DeviceOptions& options) {
  std::string name = options.device;
  if (name == "none" || options.gpu_layers == "0") {
    name = "cpu";
  } else if (!options.gpu_layers.empty()) {
    log_info("--n-gpu-layers is ignored: all layers run on one device; see --device");
  }
  if (name == "auto") name = options.isa.empty() && has_usable_gpu() ? "gpu" : "cpu";
  if (name == "cpu") return cpu::make_backend({.isa = options.isa, .threads = options.threads});
  if (const std::optional<int> index = gpu_index(name)) {
    if (!options.isa.empty()) fail(ErrorCode::kUsage, "--isa applies to the CPU, not to --device {}", name);
    return gpu::make_backend({.index = *index});
  }
  if (name == "npu" || name == "hybrid") fail(ErrorCode::kUnsupported, "--device {} is not implemented", name);
  fail(ErrorCode::kUsage, "unknown device '{}'; the choices are auto, cpu, gpu, and a numbered GPU such as CUDA1",
       printable(name));
}

}  // namespace onebit

#include "engine/core/device.h"

#include <charconv>
#include <optional>

#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "backends/gpu/vendor/vendors.h"
#include "base/fail.h"
#include "base/log.h"

namespace onebit {
namespace {

struct Numbered {
  std::string_view kind;
  int number = 0;
};

// Parses "gpu", or one of the names that llama.cpp and Lemonade give to GPUs, such as "CUDA1".
std::optional<Numbered> parse_gpu(std::string_view name) {
  if (name == "gpu") return Numbered{"gpu"};
  for (const std::string_view kind : {"gpu", "CUDA", "ROCm", "Vulkan", "HRX"}) {
    if (!name.starts_with(kind)) continue;
    int number = 0;
    const auto [end, error] =
        std::from_chars(name.data() + kind.size(), name.data() + name.size(), number);
    if (error == std::errc() && end == name.data() + name.size() && number >= 0)
      return Numbered{kind, number};
  }
  return std::nullopt;
}

// Returns the index among all usable GPUs. The number in a vendor's name, such as "ROCm1", counts
// only that vendor's GPUs, if the machine has any.
int gpu_index(const Numbered& gpu) {
  if (gpu.kind == "gpu" || gpu.kind == "Vulkan") return gpu.number;
  return gpu::index_among(gpu.kind == "HRX" ? "ROCm" : gpu.kind, gpu.number).value_or(gpu.number);
}

bool has_usable_gpu() {
  if (gpu::has_usable_gpu()) return true;
  for (const gpu::DetectedGpu& gpu : gpu::all_gpus()) {
    log_warning(
        fmt::format("this machine's GPU cannot be used, so the CPU will be: {}", gpu.problem));
  }
  return false;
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
  if (const std::optional<Numbered> numbered = parse_gpu(name)) {
    if (!options.isa.empty())
      fail(ErrorCode::kUsage, "--isa applies to the CPU, not to --device {}", name);
    return gpu::make_backend({.index = gpu_index(*numbered)});
  }
  if (name == "npu" || name == "hybrid") {
    fail(ErrorCode::kUnsupported,
         "device '{}' cannot be used here; run, chat and serve take it as --device", name);
  }
  fail(ErrorCode::kUsage,
       "unknown device '{}'; the choices are auto, cpu, gpu, npu, and a numbered GPU such as CUDA1 "
       "or ROCm0",
       printable(name));
}

}  // namespace onebit

#include "engine/core/device.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "backends/gpu/vendor/vendors.h"
#include "backends/gpu/vulkan/backend.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "engine/core/fastest_device.h"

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

using Backends = std::vector<std::unique_ptr<Backend>>;

std::unique_ptr<Backend> fastest_of(Backends devices) {
  const std::filesystem::path cache = user_cache_folder();
  return fastest_device(std::move(devices), cache.empty() ? cache : cache / "onebit");
}

bool is_usable(const gpu::vulkan::FoundDevice& device) {
  return device.problem.empty() && !device.is_software;
}

// The prefix of the vendor whose own API the name asks for, or "" if it asks for none.
std::string_view vendor_of(const Numbered& gpu) {
  if (gpu.kind == "gpu" || gpu.kind == "Vulkan") return "";
  return gpu.kind == "HRX" ? "ROCm" : gpu.kind;
}

// Opens a GPU through the API that --gpu-backend names. Its number counts that API's devices.
std::unique_ptr<Backend> open_through(const std::string& api, const Numbered& gpu) {
  if (api == "vulkan") return gpu::vulkan::make_backend({.index = gpu.number});
  const std::optional<int> index = gpu::index_among(api == "cuda" ? "CUDA" : "ROCm", gpu.number);
  if (!index)
    fail(ErrorCode::kDevice, "--gpu-backend {} finds no GPU; `onebit doctor` says why", api);
  return gpu::make_backend({.index = *index});
}

// The ways to run GPU `number`: CUDA alone if it has that GPU, and otherwise HIP and Vulkan.
// Without a number, each API's first usable GPU.
Backends gpu_candidates(std::optional<int> number) {
  Backends candidates;
  const int index = number.value_or(0);
  const bool is_nvidia = index < gpu::usable_count("CUDA");
  if (is_nvidia || index < std::ssize(gpu::survey().names))
    candidates.push_back(gpu::make_backend({.index = index}));
  if (is_nvidia) return candidates;
  const auto found = gpu::vulkan::find_devices().found;
  const auto chosen = number ? *number : std::ranges::find_if(found, is_usable) - found.begin();
  if (chosen >= std::ssize(found) || !is_usable(found[chosen])) return candidates;
  try {
    candidates.push_back(gpu::vulkan::make_backend({.index = static_cast<int>(chosen)}));
  } catch (const Error& error) {
    log_warning(fmt::format("{} is passed over: {}", found[chosen].name, error.what()));
  }
  return candidates;
}

// Opens a GPU through the fastest API. The number in a vendor's name, such as "ROCm1", counts only
// that vendor's GPUs, if the machine has any.
std::unique_ptr<Backend> open_gpu(const Numbered& gpu) {
  if (const std::string_view vendor = vendor_of(gpu); !vendor.empty()) {
    if (const std::optional<int> index = gpu::index_among(vendor, gpu.number))
      return gpu::make_backend({.index = *index});
  }
  if (Backends candidates = gpu_candidates(gpu.number); !candidates.empty())
    return fastest_of(std::move(candidates));
  const auto found = gpu::vulkan::find_devices().found;
  if (gpu::has_usable_gpu() || found.empty() || found[0].is_software)
    return gpu::make_backend({.index = gpu.number});  // which says what is missing
  if (gpu.number < std::ssize(found) && found[gpu.number].is_software) {
    fail(ErrorCode::kDevice,
         "Vulkan{} is a software device, which only --gpu-backend vulkan admits", gpu.number);
  }
  return gpu::vulkan::make_backend({.index = gpu.number});
}

std::unique_ptr<Backend> open_cpu(const DeviceOptions& options) {
  return cpu::make_backend({.isa = options.isa, .threads = options.threads});
}

std::unique_ptr<Backend> open_best_device(const DeviceOptions& options) {
  Backends candidates = gpu_candidates(std::nullopt);
  // A GPU that CUDA or HIP drives beats the CPU, but a weak integrated one may not.
  if (!gpu::has_usable_gpu()) {
    for (const gpu::DetectedGpu& gpu :
         candidates.empty() ? gpu::all_gpus() : std::vector<gpu::DetectedGpu>()) {
      log_warning(
          fmt::format("this machine's GPU cannot be used, so the CPU will be: {}", gpu.problem));
    }
    candidates.insert(candidates.begin(), open_cpu(options));
  }
  return fastest_of(std::move(candidates));
}

}  // namespace

std::unique_ptr<Backend> open_device(const DeviceOptions& options) {
  std::string name = options.device;
  if (name == "none" || options.gpu_layers == "0") {
    name = "cpu";
  } else if (!options.gpu_layers.empty()) {
    log_info("--n-gpu-layers is ignored: all layers run on one device; see --device");
  }
  const bool names_api = options.gpu_backend != "auto";
  if (name == "auto" && !options.isa.empty()) name = "cpu";
  if (name == "auto" && !names_api) return open_best_device(options);
  if (name == "auto") name = "gpu";
  if (name == "cpu") return open_cpu(options);
  if (const std::optional<Numbered> numbered = parse_gpu(name)) {
    if (!options.isa.empty())
      fail(ErrorCode::kUsage, "--isa applies to the CPU, not to --device {}", name);
    return names_api ? open_through(options.gpu_backend, *numbered) : open_gpu(*numbered);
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

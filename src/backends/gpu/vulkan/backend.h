#pragma once

// The Vulkan back end, for any GPU with a Vulkan 1.3 driver. It shares the planner's fusion and
// step packing with the CUDA and HIP back end, and has its own shaders and memory layouts.

#include "backends/gpu/backend.h"

namespace onebit::gpu::vulkan {

struct FoundDevice {
  std::string name;
  std::string problem;  // why it cannot be used, if it cannot
  bool is_software = false;
};

struct Devices {
  // By Options::index: discrete GPUs, then integrated ones, then software devices.
  std::vector<FoundDevice> found;
  std::string why_none;
};

Devices find_devices();

// Throws, naming the cause, if that device is absent or unusable. Options::portable leaves out
// cooperative matrices, and keeps to 32 KiB of shared memory.
std::unique_ptr<Backend> make_backend(const Options& options);

}  // namespace onebit::gpu::vulkan

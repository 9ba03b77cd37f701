#pragma once

// Chooses and opens the back end that --device names.

#include <memory>
#include <string>

#include "graph/backend.h"

namespace onebit {

struct DeviceOptions {
  std::string device = "auto";  // auto, cpu, gpu, or a numbered GPU such as CUDA1
  std::string isa;              // the CPU's instruction set; naming one makes "auto" mean the CPU
  int threads = 0;
  std::string gpu_layers;  // llama.cpp's -ngl: "0" means the CPU, and other values are ignored
  std::string gpu_backend = "auto";  // the API that drives a GPU: auto, cuda, hip or vulkan
};

// "auto" is the first CUDA GPU, or else the fastest of the first HIP GPU, the first Vulkan GPU and
// the CPU. Throws if a device that is named is absent.
// The NPU is not a back end: see npu/device.h.
std::unique_ptr<Backend> open_device(const DeviceOptions& options);

}  // namespace onebit

#pragma once

#include <functional>
#include <memory>
#include <string>

#include "graph/backend.h"

namespace onebit {

struct DeviceOptions {
  std::string device = "auto";  // auto, cpu, gpu, or a numbered GPU such as CUDA1
  std::string isa;              // naming one makes "auto" mean the CPU
  int threads = 0;
  std::string gpu_layers;  // llama.cpp's -ngl: "0" means the CPU, and no other value splits a model
  std::function<std::unique_ptr<Backend>()> open_npu;  // set by whoever links the NPU route
};

// "auto" is the first usable GPU if there is one. A device that is asked for and absent is an
// error.
std::unique_ptr<Backend> open_device(const DeviceOptions& options);

}  // namespace onebit

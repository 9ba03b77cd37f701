#pragma once

// What the planner of dispatches needs to know about a device.

#include <cstdint>

namespace onebit::gpu::vulkan {

// A cooperative matrix multiplication: m x k times k x n, FP16 to FP32.
struct MatrixShape {
  int m = 0;  // 0 if the device, or this build, has none
  int n = 0;
  int k = 0;
};

struct Traits {
  int subgroup = 32;  // the size at which every shader runs
  int cores = 16;     // SMs or compute units; a guess where the driver does not say
  int shared_bytes = 32 << 10;
  int max_threads = 256;  // in a workgroup
  MatrixShape matrix;
  bool is_amd = false;
  bool is_nvidia = false;
  bool is_software = false;  // it compiles slowly, so it gets few and small pipelines
  uint64_t max_buffer_bytes = uint64_t{1} << 30;
};

}  // namespace onebit::gpu::vulkan

#pragma once

// Lists the physical devices, with what each offers and whether the shaders can run on it.

#include "backends/gpu/vulkan/api.h"
#include "backends/gpu/vulkan/traits.h"

namespace onebit::gpu::vulkan {

struct PhysicalDevice {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  VkPhysicalDeviceProperties properties{};
  std::string driver;   // its name and version
  std::string problem;  // why it cannot be used, if it cannot
  Traits traits;
  uint32_t queue_family = 0;
  bool sets_subgroup_size = false;
  bool has_fast_dot_product = false;
  bool has_memory_budget = false;
  bool offers_matrices = false;  // whether or not `traits` uses them

  bool is_integrated() const {
    return properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  }

  // The device, its driver, and the features that the shaders use.
  std::string description() const;

  // The bytes that can still be allocated, less a reserve for the driver.
  uint64_t free_bytes() const;
};

// Discrete GPUs, then integrated ones, then software devices.
std::vector<PhysicalDevice> physical_devices();

}  // namespace onebit::gpu::vulkan

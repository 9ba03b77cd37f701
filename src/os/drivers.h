#pragma once

// Finding the drivers of GPUs and NPUs, and loading their libraries at run time.

#include <string>

namespace onebit::os {

// Whether that vendor's GPU driver is installed. The GPU may still be unusable.
bool has_nvidia_driver();
bool has_amd_driver();

// Loads a shared library for the life of the process, or returns null. It then sets `problem`,
// unless the library is simply not installed.
void* open_library(const std::string& name, std::string& problem);
void* find_symbol(void* library, const char* name);

const char* vulkan_loader_name();

// The rest is used only on Linux, by the HIP and NPU code.

inline constexpr const char* kAmdNode = "/dev/kfd";

// The paths from here to kOwnLimits are relative to the file system's root, which tests replace
// with a folder.
inline constexpr const char* kPciDevices = "sys/bus/pci/devices";
inline constexpr const char* kIommus = "sys/class/iommu";
inline constexpr const char* kXdnaModule = "sys/module/amdxdna";
inline constexpr const char* kAcceleratorNodes = "dev/accel";
inline constexpr const char* kKernelRelease = "proc/sys/kernel/osrelease";
inline constexpr const char* kOwnLimits = "proc/self/limits";

}  // namespace onebit::os

#pragma once

// Where accelerators' drivers show themselves.

#include <string>

namespace onebit::os {

// Whether the system has a driver for such a GPU, usable or not.
bool has_nvidia_driver();
bool has_amd_driver();

// The rest is for the back ends that only Linux has.

inline constexpr const char* kAmdNode = "/dev/kfd";

// Each is below a root, which tests replace.
inline constexpr const char* kPciDevices = "sys/bus/pci/devices";
inline constexpr const char* kIommus = "sys/class/iommu";
inline constexpr const char* kXdnaModule = "sys/module/amdxdna";
inline constexpr const char* kAcceleratorNodes = "dev/accel";
inline constexpr const char* kKernelRelease = "proc/sys/kernel/osrelease";
inline constexpr const char* kOwnLimits = "proc/self/limits";

// It stays loaded. Null for a failure; `problem` is then set, unless there is simply no such
// library.
void* open_library(const std::string& name, std::string& problem);
void* find_symbol(void* library, const char* name);

}  // namespace onebit::os

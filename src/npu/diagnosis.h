#pragma once

// What the NPU needs of this machine, read from sysfs and /proc without opening the device.

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

namespace onebit::npu {

struct Options {
  std::string runtime;               // flm or oflm; empty: look for them
  std::filesystem::path root = "/";  // of /dev, /sys, /proc and /lib; any other is a stand-in
  double timeout = 300;  // seconds that the runtime may take to start, or stay silent in a request

  bool stands_in() const { return root != "/"; }
};

struct Runtime {
  std::filesystem::path program;
  std::filesystem::path model_list;
  bool open = false;  // OpenFlowLM

  std::string name() const { return open ? "OpenFlowLM" : "FastFlowLM"; }
  std::string variable(const char* suffix) const {
    return (open ? "OFLM_" : "FLM_") + std::string(suffix);
  }
};

struct Finding {
  std::string part;    // "driver"
  std::string state;   // what was found
  std::string remedy;  // empty if nothing is wrong
};

struct Diagnosis {
  std::vector<Finding> findings;  // device, driver, firmware, IOMMU, memlock limit, runtime
  std::filesystem::path node;     // /dev/accel/accel0
  uint64_t memlock = 0;           // the hard limit, in bytes
  Runtime runtime;

  bool usable() const {
    return std::ranges::all_of(findings,
                               [](const Finding& finding) { return finding.remedy.empty(); });
  }
};

Diagnosis diagnose(const Options& options);

inline constexpr const char* kMemlockRemedy =
    "add `* - memlock unlimited` to /etc/security/limits.conf and log in again, or "
    "LimitMEMLOCK=infinity to a service";

}  // namespace onebit::npu

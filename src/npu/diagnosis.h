#pragma once

// Checks that this machine has what the NPU needs. It reads sysfs and /proc, and does not open the
// device.

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

namespace onebit::npu {

struct Options {
  std::string runtime;               // the flm or oflm program; empty to search the PATH
  std::filesystem::path root = "/";  // the root of /dev, /sys, /proc and /lib; tests replace it
  // Seconds that the flm or oflm program may take to start, or stay silent in a request.
  double timeout = 300;

  bool stands_in() const { return root != "/"; }
};

// An installation of the program that runs models on the NPU: FastFlowLM or its fork OpenFlowLM.
struct Runtime {
  std::filesystem::path program;
  std::filesystem::path model_list;
  bool open = false;  // whether it is OpenFlowLM

  std::string name() const { return open ? "OpenFlowLM" : "FastFlowLM"; }
  std::string variable(const char* suffix) const {
    return (open ? "OFLM_" : "FLM_") + std::string(suffix);
  }
};

// The result of checking one requirement.
struct Finding {
  std::string part;    // such as "driver"
  std::string state;   // what was found
  std::string remedy;  // empty if nothing is wrong
};

struct Diagnosis {
  std::vector<Finding> findings;  // device, driver, firmware, IOMMU, memlock limit, runtime
  std::filesystem::path node;     // such as /dev/accel/accel0
  uint64_t memlock = 0;           // the hard limit on locked memory, in bytes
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

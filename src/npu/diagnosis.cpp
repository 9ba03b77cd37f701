#include "npu/diagnosis.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "hub/disk.h"
#include "os/drivers.h"
#include "os/file.h"
#include "os/system.h"

namespace onebit::npu {
namespace {

namespace fs = std::filesystem;

// The least usable memlock limit. The NPU's runtime locks the weights and 512 MiB more.
constexpr uint64_t kMinMemlock = uint64_t{1} << 30;

std::string first_line(const fs::path& path, std::string_view start = {}) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(start)) return printable(line.substr(start.size()));
  }
  return {};
}

bool is_at_least(const std::string& version, int major, int minor) {
  std::pair<int, int> found;
  char dot = 0;
  std::istringstream(version) >> found.first >> dot >> found.second;
  return found >= std::pair(major, minor);
}

Finding find_device(const fs::path& root, fs::path& device) {
  bool older = false;
  for (const fs::path& each : hub::children(root / os::kPciDevices)) {
    if (first_line(each / "vendor") != "0x1022") continue;
    const std::string id = first_line(each / "device");
    older |= id == "0x1502";
    if (id != "0x17f0") continue;
    device = each;
    return {"device", "XDNA 2 at " + printable(each.filename().native())};
  }
  if (older)
    return {"device", "only the first XDNA",
            "the runtimes need XDNA 2 (Ryzen AI 300 or later); use the CPU or the GPU"};
  return {"device", "no XDNA 2 on the PCI bus",
          "on a Ryzen AI 300 or later, turn on the NPU (or IPU) in the BIOS"};
}

Finding check_driver(const fs::path& root, const fs::path& device, fs::path& node) {
  const std::vector<fs::path> nodes =
      device.empty() ? std::vector<fs::path>() : hub::children(device / "accel");
  if (nodes.empty()) {
    if (hub::is_folder(root / os::kXdnaModule)) {
      if (device.empty()) return {"driver", "amdxdna is loaded"};
      return {
          "driver", "amdxdna is loaded but has not taken the device",
          "mend the firmware and the IOMMU first; `sudo dmesg | grep amdxdna` gives its reason"};
    }
    const std::string kernel = first_line(root / os::kKernelRelease);
    return {"driver", "amdxdna is not loaded, on Linux " + kernel,
            is_at_least(kernel, 6, 14) ? "run `sudo modprobe amdxdna`"
                                       : "the driver is in Linux 6.14 and later, and FastFlowLM "
                                         "asks for 6.17; upgrade the kernel"};
  }
  node = root / os::kAcceleratorNodes / nodes.front().filename();
  if (std::error_code ignored; !fs::exists(node, ignored)) {
    return {"driver", "amdxdna, but there is no " + node.string(),
            "in a container, pass it in with --device"};
  }
  if (!os::may(os::Use::kReadAndWrite, node)) {
    return {"driver", "amdxdna, but this user may not open " + node.string(),
            "run `sudo usermod -aG render $USER` and log in again"};
  }
  return {"driver", "amdxdna, at " + node.string()};
}

Finding check_firmware(const fs::path& root, const fs::path& device) {
  const std::string remedy =
      "install a newer linux-firmware (Debian: firmware-amd-graphics) and reboot";
  if (const std::string version = device.empty() ? "" : first_line(device / "fw_version");
      !version.empty()) {
    if (is_at_least(version, 1, 1)) return {"firmware", version};
    return {"firmware", version + ", where 1.1 is needed", remedy};
  }
  const std::string revision = device.empty() ? "" : first_line(device / "revision", "0x");
  for (const char* place : {"lib/firmware/updates/amdnpu", "lib/firmware/amdnpu"}) {
    for (const fs::path& folder : hub::children(root / place)) {
      if (!folder.filename().native().starts_with("17f0_" + revision) ||
          hub::children(folder).empty())
        continue;
      return {"firmware", "in " + folder.string()};
    }
  }
  return {"firmware",
          fmt::format("nothing in /lib/firmware/amdnpu/17f0_{}", revision.empty() ? "*" : revision),
          remedy};
}

Finding check_iommu(const fs::path& root, const fs::path& device) {
  const bool on = device.empty() ? !hub::children(root / os::kIommus).empty()
                                 : hub::is_folder(device / "iommu_group");
  if (on) return {"IOMMU", "on"};
  return {
      "IOMMU", "off",
      "turn it on in the BIOS, and take amd_iommu=off or iommu=off off the kernel's command line"};
}

Finding check_memlock(const fs::path& root, uint64_t& bytes) {
  std::string soft;
  std::string hard;  // the NPU's runtime is started with its soft limit raised to this
  std::istringstream(first_line(root / os::kOwnLimits, "Max locked memory")) >> soft >> hard;
  bytes = hard == "unlimited" ? UINT64_MAX : std::strtoull(hard.c_str(), nullptr, 10);
  return {"memlock limit", hard == "unlimited" ? hard : format_bytes(bytes),
          bytes < kMinMemlock ? kMemlockRemedy : ""};
}

fs::path find_program(const std::string& wanted) {
  const auto runs = [](const fs::path& path) {
    return hub::is_file(path) && os::may(os::Use::kRun, path);
  };
  if (wanted.find('/') != std::string::npos) return runs(wanted) ? fs::absolute(wanted) : "";
  for (const std::string& name :
       wanted.empty() ? std::vector<std::string>{"flm", "oflm"} : std::vector{wanted}) {
    std::istringstream folders(os::variable("PATH"));
    for (std::string folder; std::getline(folders, folder, ':');) {
      if (folder.starts_with('/') && runs(fs::path(folder) / name)) return fs::path(folder) / name;
    }
  }
  return {};
}

Finding find_runtime(const std::string& wanted, Runtime& runtime) {
  runtime.program = find_program(wanted);
  if (runtime.program.empty()) {
    return {"runtime",
            wanted.empty() ? "neither flm nor oflm is on the PATH"
                           : printable(wanted, 400) + " is not a program",
            "install FastFlowLM or OpenFlowLM, or name its program with --npu-runtime"};
  }
  runtime.open = runtime.program.filename().native().starts_with("oflm");
  const fs::path beside = fs::canonical(runtime.program).parent_path();
  const fs::path shared = fs::path("share") / (runtime.open ? "oflm" : "flm") / "model_list.json";
  const std::string state = fmt::format("{} at {}", runtime.name(), runtime.program.string());
  for (const fs::path& list :
       {fs::path(os::variable(runtime.variable("CONFIG_PATH"))), beside / "model_list.json",
        beside.parent_path() / shared, "/opt/fastflowlm" / shared}) {
    runtime.model_list = list;
    if (hub::is_file(list)) return {"runtime", state};
  }
  return {"runtime", state + ", without its model_list.json",
          fmt::format("set {} to that file", runtime.variable("CONFIG_PATH"))};
}

}  // namespace

Diagnosis diagnose(const Options& options) {
  Diagnosis result;
  fs::path device;
  result.findings = {
      find_device(options.root, device),           check_driver(options.root, device, result.node),
      check_firmware(options.root, device),        check_iommu(options.root, device),
      check_memlock(options.root, result.memlock), find_runtime(options.runtime, result.runtime)};
  return result;
}

}  // namespace onebit::npu

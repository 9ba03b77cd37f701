#include "os/system.h"

#include <algorithm>
#include <vector>

#include "os/windows/win32.h"

namespace onebit::os {

// Counts the cores of one processor group (up to 64 logical processors), since before Windows 11 a
// process's threads stay within one group.
int usable_cores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) == FALSE || allowed == 0)
    allowed = ~DWORD_PTR{0};
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(
      bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  GetLogicalProcessorInformation(parts.data(), &bytes);
  const auto cores =
      std::ranges::count_if(parts, [&](const SYSTEM_LOGICAL_PROCESSOR_INFORMATION& part) {
        return part.Relationship == RelationProcessorCore && (part.ProcessorMask & allowed) != 0;
      });
  return std::max(1, static_cast<int>(cores));
}

bool has_arm_dot_product() {
  constexpr DWORD kDotProduct = 43;  // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
  return IsProcessorFeaturePresent(kDotProduct) != FALSE;
}

bool request_amx() { return false; }

std::string variable(const std::string& name) {
  return narrow(text_from([&](wchar_t* text, DWORD room) {
    return GetEnvironmentVariableW(widen(name).c_str(), text, room);
  }));
}

std::string home_folder() {
  const std::string profile = variable("USERPROFILE");
  return profile.empty() ? variable("HOMEDRIVE") + variable("HOMEPATH") : profile;
}

}  // namespace onebit::os

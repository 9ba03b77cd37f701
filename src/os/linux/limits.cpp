#include "os/linux/limits.h"

#include <algorithm>
#include <fstream>
#include <vector>

namespace onebit::os {
namespace {

// Returns the folders of this process's cgroup and its ancestors, the topmost last. A container
// sees its own group as the topmost. `root` is a prefix for /proc and /sys, for tests. An empty
// `controller` selects cgroup v2.
std::vector<std::string> group_folders(const std::string& root, const std::string& controller) {
  const std::string top = root + "/sys/fs/cgroup" + (controller.empty() ? "" : "/" + controller);
  std::ifstream in(root + "/proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(":/", first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = "," + line.substr(first + 1, second - first - 1) + ",";
    if (controllers.find("," + controller + ",") == std::string::npos) continue;
    std::vector<std::string> folders;
    for (std::string group = line.substr(second + 1) + "/"; !group.empty();) {
      group.erase(group.rfind('/'));
      folders.push_back(top + group);
    }
    return folders;
  }
  return {top};
}

uint64_t headroom(uint64_t limit, std::optional<uint64_t> used) {
  return limit - std::min(limit, used.value_or(0));
}

uint64_t cores_of(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? static_cast<uint64_t>((quota - 1) / period + 1) : UINT64_MAX;
}

}  // namespace

std::optional<uint64_t> read_number(const std::string& path, std::string_view key) {
  std::ifstream in(path);
  for (std::string word; !key.empty() && in >> word && word != key;) {
  }
  uint64_t value = 0;
  return in >> value ? std::optional(value) : std::nullopt;
}

uint64_t control_group_headroom(const std::string& root) {
  uint64_t least = UINT64_MAX;
  for (const std::string& folder : group_folders(root, "")) {
    if (const auto limit = read_number(folder + "/memory.max"))
      least = std::min(least, headroom(*limit, read_number(folder + "/memory.stat", "anon")));
  }
  // In cgroup v1, hierarchical_memory_limit already accounts for the ancestors.
  for (const std::string& folder : group_folders(root, "memory")) {
    if (const auto limit = read_number(folder + "/memory.stat", "hierarchical_memory_limit"))
      return std::min(least, headroom(*limit, read_number(folder + "/memory.stat", "total_rss")));
  }
  return least;
}

uint64_t control_group_cores(const std::string& root) {
  uint64_t least = UINT64_MAX;
  for (const std::string& folder : group_folders(root, "")) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(folder + "/cpu.max") >> quota >> period;
    least = std::min(least, cores_of(quota, period));
  }
  for (const std::string& folder : group_folders(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    least = std::min(least, cores_of(quota, period));
  }
  return least;
}

}  // namespace onebit::os

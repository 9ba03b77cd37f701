#include "os/linux/topology.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <set>

#include "os/linux/limits.h"

namespace onebit::os {
namespace {

struct Cpu {
  std::string siblings;  // names its physical core
  uint64_t capacity;     // the scheduler's estimate of its speed; 0 if unknown
  uint64_t frequency;    // its highest; 0 if unknown
};

// Returns whether `own` is known, and under this percentage of `best`.
bool is_below(uint64_t own, uint64_t best, int percent) {
  return own != 0 && own * 100 < best * percent;
}

}  // namespace

Topology read_topology(const std::string& root, const std::vector<int>& cpus) {
  std::vector<Cpu> found;
  Cpu best{};
  std::set<int> nodes;
  for (const int number : cpus) {
    const std::string folder = root + "/sys/devices/system/cpu/cpu" + std::to_string(number);
    Cpu cpu{std::to_string(number), read_number(folder + "/cpu_capacity").value_or(0),
            read_number(folder + "/cpufreq/cpuinfo_max_freq").value_or(0)};
    std::ifstream(folder + "/topology/thread_siblings_list") >> cpu.siblings;
    best.capacity = std::max(best.capacity, cpu.capacity);
    best.frequency = std::max(best.frequency, cpu.frequency);
    found.push_back(cpu);
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
      const std::string name = entry.path().filename();
      int node = -1;
      if (name.starts_with("node")) std::from_chars(&name[4], name.data() + name.size(), node);
      if (node >= 0) nodes.insert(node);
    }
  }
  // Intel's efficiency cores pass both tests. Arm's little cores fail the first, and Intel's
  // low-power ones the second.
  std::set<std::string> cores;
  for (const Cpu& cpu : found) {
    if (!is_below(cpu.capacity, best.capacity, 45) && !is_below(cpu.frequency, best.frequency, 56))
      cores.insert(cpu.siblings);
  }
  return {std::max(1, static_cast<int>(cores.size())), {nodes.begin(), nodes.end()}};
}

}  // namespace onebit::os

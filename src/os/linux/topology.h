#pragma once

// The processor's cores and NUMA nodes, from /sys.

#include <string>
#include <vector>

namespace onebit::os {

struct Topology {
  // Physical cores, without those far slower than the fastest, such as a phone's little cores or a
  // laptop's low-power ones. A thread on one delays each barrier by more than it contributes.
  int cores = 0;
  std::vector<int> nodes;  // ascending; empty if the kernel has no NUMA support
};

// Describes the given logical CPUs. `root` is a prefix for /sys, which is empty except in tests.
Topology read_topology(const std::string& root, const std::vector<int>& cpus);

}  // namespace onebit::os

#ifdef __linux__

#include "os/linux/limits.h"
#include "os/linux/topology.h"
#include "os/scratch.h"

namespace onebit::os {
namespace {

using ControlGroups = Scratch;

TEST_F(ControlGroups, NoneIsNoLimit) {
  EXPECT_EQ(control_group_cores(folder), UINT64_MAX);
  EXPECT_EQ(control_group_headroom(folder), UINT64_MAX);
}

TEST_F(ControlGroups, InVersionTwoTheTightestAboveCounts) {
  write("proc/self/cgroup", "0::/slice/service\n");
  write("sys/fs/cgroup/slice/service/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/slice/service/memory.max", "max\n");
  write("sys/fs/cgroup/slice/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/slice/memory.max", "1000\n");
  write("sys/fs/cgroup/slice/memory.stat", "file 500\nanon 300\n");
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(control_group_cores(folder), 3U);
  EXPECT_EQ(control_group_headroom(folder), 700U);
}

TEST_F(ControlGroups, InVersionOneAContainerSeesItsOwnAsTheTop) {
  write("proc/self/cgroup",
        "5:cpuset:/other\n4:memory:/docker/id\n3:cpu,cpuacct:/docker/id\n0::/\n");
  write("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 1000\ntotal_rss 100\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(control_group_headroom(folder), 900U);
  EXPECT_EQ(control_group_cores(folder), UINT64_MAX);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
  EXPECT_EQ(control_group_cores(folder), 4U);
  write("sys/fs/cgroup/cpu/docker/id/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/docker/id/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(control_group_cores(folder), 1U);
}

class Cores : public Scratch {
 protected:
  // Adds `count` cores of `threads` logical CPUs, with the files that are not 0.
  void add(int count, int threads, int capacity, int megahertz, int node = 0) {
    for (int i = 0; i < count * threads; ++i) {
      const auto cpu = static_cast<int>(cpus_.size());
      const std::string at = "sys/devices/system/cpu/cpu" + std::to_string(cpu);
      write(at + "/topology/thread_siblings_list", std::to_string(cpu - i % threads) + "-\n");
      write(at + "/node" + std::to_string(node) + "/uevent", "");
      if (capacity != 0) write(at + "/cpu_capacity", std::to_string(capacity) + "\n");
      if (megahertz != 0)
        write(at + "/cpufreq/cpuinfo_max_freq", std::to_string(megahertz) + "000\n");
      cpus_.push_back(cpu);
    }
  }

  std::vector<int> cpus_;
};

TEST_F(Cores, ALaptopsEfficiencyCoresCountButNotItsLowPowerOnes) {
  add(6, 2, 0, 4800);
  add(8, 1, 0, 3800);
  add(2, 1, 0, 2500);
  EXPECT_EQ(read_topology(folder, cpus_).cores, 14);
}

TEST_F(Cores, LittleCoresCountOnlyIfTheProcessHasNoOthers) {
  add(4, 1, 414, 1800);
  add(4, 1, 1024, 2400);
  EXPECT_EQ(read_topology(folder, cpus_).cores, 4);
  EXPECT_EQ(read_topology(folder, {0, 1, 2}).cores, 3);
}

TEST_F(Cores, NodesAreThoseOfTheAllowedCpus) {
  add(2, 2, 0, 0, 0);
  add(2, 2, 0, 0, 11);
  EXPECT_EQ(read_topology(folder, cpus_).nodes, (std::vector{0, 11}));
  EXPECT_EQ(read_topology(folder, {4, 5, 6}).nodes, std::vector{11});
  EXPECT_EQ(read_topology(folder + "/absent", {0, 1}).cores, 2);
}

}  // namespace
}  // namespace onebit::os

#endif

#ifdef __linux__

#include "os/linux/limits.h"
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

}  // namespace
}  // namespace onebit::os

#endif

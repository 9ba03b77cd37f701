// The Linux versions of the functions that differ between POSIX systems.

#include "os/posix/host.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "os/file.h"
#include "os/linux/limits.h"
#include "os/linux/topology.h"
#include "os/memory.h"
#include "os/system.h"

namespace onebit::os {
namespace {

std::string own_path(Descriptor file) { return "/proc/self/fd/" + std::to_string(file); }

// Describes the CPUs in this process's affinity mask.
Topology allowed_topology() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return {static_cast<int>(std::max(1U, std::thread::hardware_concurrency())), {}};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) != 0) cpus.push_back(cpu);
  }
  return read_topology("", cpus);
}

}  // namespace

Descriptor open_uncached(const std::string& path) {
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
}

void drop_cached(Descriptor file, uint64_t offset, uint64_t bytes) {
  posix_fadvise(file, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_DONTNEED);
}

Descriptor create_unnamed(const std::string& neighbour, Readers readers) {
  if (!may(Use::kSee, "/proc/self/fd")) return -1;  // give_name() needs /proc
  const size_t slash = neighbour.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : neighbour.substr(0, slash + 1);
  return open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC,
              readers == Readers::kOwner ? 0600 : 0666);
}

bool give_name(Descriptor file, const std::string& path) {
  return linkat(AT_FDCWD, own_path(file).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

Stream memory_file() {
  const Descriptor file = memfd_create("onebit", MFD_CLOEXEC);
  return Stream(file < 0 ? nullptr : fdopen(file, "w+"));
}

std::string path_of(std::FILE* file) { return own_path(fileno(file)); }

void prefer_huge_pages(void* data, size_t bytes) { madvise(data, bytes, MADV_HUGEPAGE); }

void interleave_pages(void* data, size_t bytes, int threads) {
  constexpr int kDefaultPolicy = 0;  // MPOL_DEFAULT
  constexpr int kInterleave = 3;     // MPOL_INTERLEAVE
  constexpr size_t kWordBits = 8 * sizeof(unsigned long);
  const Topology topology = allowed_topology();
  const auto nodes = static_cast<int>(topology.nodes.size());
  if (nodes < 2 || threads * nodes <= topology.cores) return;
  int policy = kDefaultPolicy;
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 ||
      policy != kDefaultPolicy)
    return;
  std::vector<unsigned long> mask(topology.nodes.back() / kWordBits + 1);
  for (const int node : topology.nodes) mask[node / kWordBits] |= 1UL << node % kWordBits;
  syscall(SYS_mbind, data, bytes, kInterleave, mask.data(), mask.size() * kWordBits + 1, 0U);
}

size_t available_memory() {
  const uint64_t physical = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  uint64_t bytes = read_number("/proc/meminfo", "MemAvailable:").value_or(physical / 1024) * 1024;
  bytes = std::min(bytes, control_group_headroom(""));
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const uint64_t used = read_number("/proc/self/status", "VmSize:").value_or(0) * 1024;
    bytes = std::min<uint64_t>(bytes, limit.rlim_cur - std::min<uint64_t>(limit.rlim_cur, used));
  }
  return bytes;
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void use_one_heap() {
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, 1);
#endif
}

int usable_cores() {
  return static_cast<int>(std::min<uint64_t>(allowed_topology().cores, control_group_cores("")));
}

bool has_arm_dot_product() {
#ifdef __aarch64__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

bool request_amx() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, since Linux 5.16
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

int withhold_other_files(posix_spawn_file_actions_t& actions) {
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  return 0;
}

void close_files_except(int kept) {
  for (int file = 0; file < kept; ++file) close(file);
  closefrom(kept + 1);
}

void limit_memory(pid_t program, uint64_t bytes) {
  const rlimit limit{bytes, bytes};
  prlimit(program, RLIMIT_DATA, &limit, nullptr);
}

void limit_own_growth(uint64_t bytes) {
  const std::optional<uint64_t> kibibytes = read_number("/proc/self/status", "VmData:");
  rlimit limit{};
  if (!kibibytes || getrlimit(RLIMIT_DATA, &limit) != 0) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur, *kibibytes * 1024 + bytes);
  setrlimit(RLIMIT_DATA, &limit);
}

char** raw_environment() { return environ; }

}  // namespace onebit::os

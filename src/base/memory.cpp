#include "base/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <optional>

#include "base/fail.h"

namespace onebit {
namespace {

// The number after the word `key` in a file of the kernel's, or the file's first number if `key` is empty.
std::optional<size_t> read_number(const std::string& path, std::string_view key = {}) {
  std::ifstream in(path);
  for (std::string word; !key.empty() && in >> word && word != key;) {
  }
  size_t value = 0;
  return in >> value ? std::optional(value) : std::nullopt;
}

size_t headroom(size_t limit, size_t used) { return limit - std::min(limit, used); }

// The least headroom of this process's control group (version 2) and the groups above it.
size_t control_group_headroom() {
  size_t least = std::numeric_limits<size_t>::max();
  std::ifstream in("/proc/self/cgroup");
  std::string line;
  while (std::getline(in, line) && !line.starts_with("0::")) {
  }
  if (!line.starts_with("0::/")) return least;
  for (std::string group = line.substr(3) + "/"; !group.empty();) {
    group.erase(group.rfind('/'));
    const std::string folder = "/sys/fs/cgroup" + group;
    if (const auto limit = read_number(folder + "/memory.max")) {
      least = std::min(least, headroom(*limit, read_number(folder + "/memory.stat", "anon").value_or(0)));
    }
  }
  return least;
}

// The same for version 1, whose statistics hold the least limit of the groups above.
size_t old_control_group_headroom() {
  constexpr std::string_view kController = ":memory:";
  std::ifstream in("/proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    const size_t at = line.find(kController);
    if (at == std::string::npos) continue;
    for (const std::string& group :
         {line.substr(at + kController.size()), std::string()}) {  // a container sees only its own
      const std::string statistics = "/sys/fs/cgroup/memory" + group + "/memory.stat";
      if (const auto limit = read_number(statistics, "hierarchical_memory_limit")) {
        return headroom(*limit, read_number(statistics, "total_rss").value_or(0));
      }
    }
  }
  return std::numeric_limits<size_t>::max();
}

}  // namespace

HostBuffer::HostBuffer(size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) fail(ErrorCode::kOutOfMemory, "cannot allocate {} of memory", format_bytes(bytes));
  data_ = data;
  madvise(data_, bytes, MADV_HUGEPAGE);
}

HostBuffer::~HostBuffer() {
  if (data_ != nullptr) munmap(data_, size_);
}

size_t available_host_bytes() {
  const size_t physical = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
  size_t bytes = read_number("/proc/meminfo", "MemAvailable:").value_or(physical / 1024) * 1024;
  bytes = std::min({bytes, control_group_headroom(), old_control_group_headroom()});
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    bytes = std::min(bytes, headroom(limit.rlim_cur, read_number("/proc/self/status", "VmSize:").value_or(0) * 1024));
  }
  return bytes;
}

void release_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::string format_bytes(uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (uint64_t rest = bytes; rest >= 1024; rest /= 1024) ++unit;
  const double value = static_cast<double>(bytes) / static_cast<double>(uint64_t{1} << (10 * unit));
  return fmt::format("{:.{}f} {}", value, unit > 0 && value < 100 ? 1 : 0, kUnits[unit]);
}

}  // namespace onebit

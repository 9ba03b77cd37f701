// The macOS versions of the functions that differ between POSIX systems.

#include "os/posix/host.h"

#include <crt_externs.h>
#include <fcntl.h>
#include <mach/mach.h>
#include <malloc/malloc.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

#include "os/file.h"
#include "os/memory.h"
#include "os/system.h"

namespace onebit::os {
namespace {

// Reads a sysctl, or returns 0 if there is no such setting.
template <class Number>
Number setting(const char* name) {
  Number value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

Descriptor open_uncached(const std::string& path) {
  const Descriptor file = open_to_read(path);
  if (file >= 0) fcntl(file, F_NOCACHE, 1);
  return file;
}

void drop_cached(Descriptor /*file*/, uint64_t /*offset*/, uint64_t /*bytes*/) {}

Descriptor create_unnamed(const std::string& /*neighbour*/, Readers /*readers*/) {
  errno = ENOTSUP;
  return -1;
}

bool give_name(Descriptor /*file*/, const std::string& /*path*/) {
  errno = ENOTSUP;
  return false;
}

Stream memory_file() { return temporary_file(); }

std::string path_of(std::FILE* file) { return "/dev/fd/" + std::to_string(fileno(file)); }

void prefer_huge_pages(void* /*data*/, size_t /*bytes*/) {}

// Physical memory less what Activity Monitor counts as used: application memory, and wired and
// compressed pages.
size_t available_memory() {
  static const mach_port_t host = mach_host_self();
  const auto physical = setting<uint64_t>("hw.memsize");
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) !=
      KERN_SUCCESS) {
    return physical;
  }
  const uint64_t held =
      uint64_t{pages.internal_page_count} + pages.wire_count + pages.compressor_page_count;
  const uint64_t used = (held - pages.purgeable_count) * vm_kernel_page_size;
  return used < physical ? physical - used : 0;
}

void interleave_pages(void* /*data*/, size_t /*bytes*/, int /*threads*/) {}

void trim_heap() { malloc_zone_pressure_relief(nullptr, 0); }

void use_one_heap() {}

// Counts only the performance cores on a chip that has efficiency cores too.
int usable_cores() {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    if (const int cores = setting<int32_t>(name); cores > 0) return cores;
  }
  return 1;
}

bool has_arm_dot_product() {
#ifdef __aarch64__
  return true;  // all Apple silicon has the dot-product instructions
#else
  return false;
#endif
}

bool request_amx() { return false; }

int withhold_other_files(posix_spawn_file_actions_t& actions) {
  posix_spawn_file_actions_addinherit_np(&actions, STDERR_FILENO);
  return POSIX_SPAWN_CLOEXEC_DEFAULT;
}

void close_files_except(int kept) {
  for (int file = getdtablesize() - 1; file >= 0; --file) {
    if (file != kept) close(file);
  }
}

void limit_memory(pid_t /*program*/, uint64_t /*bytes*/) {}
void limit_own_growth(uint64_t /*bytes*/) {}

char** raw_environment() { return *_NSGetEnviron(); }

}  // namespace onebit::os

// The WebAssembly versions of the functions that differ from POSIX. In a browser, files live in the
// heap, which has 32-bit addresses and never shrinks.

#include <emscripten/heap.h>
#include <emscripten/threading.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "os/file.h"
#include "os/memory.h"
#include "os/posix/host.h"
#include "os/system.h"

// The system call behind emscripten's mmap(), which itself refuses sizes of 2 GiB or more. It
// returns a negative errno on failure.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" intptr_t __syscall_mmap2(intptr_t address, size_t bytes, int protection, int flags,
                                    int file, off_t offset);

namespace onebit::os {
namespace {

constexpr size_t kPageBytes = 4096;

uintptr_t heap_end() { return reinterpret_cast<uintptr_t>(sbrk(0)); }

}  // namespace

// Only reused memory is cleared: what lies past the heap's old end is zero already, and takes no
// physical memory until it is touched. So a KV cache costs only as much as has been filled. This
// relies on no other thread freeing memory while a model loads.
void* allocate_pages(size_t bytes) {
  const uintptr_t fresh = heap_end();
  void* data = memalign(kPageBytes, bytes);
  const auto start = reinterpret_cast<uintptr_t>(data);
  if (data != nullptr && start < fresh)
    std::memset(data, 0, std::min<size_t>(bytes, fresh - start));
  return data;
}

void free_pages(void* data, size_t /*bytes*/) { std::free(data); }

const uint8_t* map_file(Descriptor file, size_t bytes) {
  constexpr intptr_t kMaxErrno = 4095;
  const intptr_t result = __syscall_mmap2(0, bytes, PROT_READ, MAP_SHARED, file, 0);
  if (result < 0 && result >= -kMaxErrno) {
    errno = static_cast<int>(-result);
    return nullptr;
  }
  return std::bit_cast<const uint8_t*>(result);
}

bool mapping_has_faulted(const uint8_t* /*data*/) { return false; }

void unmap_file(const uint8_t* data, size_t bytes) { munmap(const_cast<uint8_t*>(data), bytes); }

void release_mapped(const uint8_t* /*data*/, size_t /*bytes*/) {}

size_t available_memory() { return emscripten_get_heap_max() - heap_end(); }

void interleave_pages(void* /*data*/, size_t /*bytes*/, int /*threads*/) {}

void trim_heap() {}
void use_one_heap() {}

int usable_cores() {
  return emscripten_has_threading_support() != 0 ? std::max(1, emscripten_num_logical_cores()) : 1;
}

bool has_arm_dot_product() { return false; }

bool request_amx() { return false; }

Descriptor open_uncached(const std::string& path) { return open_to_read(path); }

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

std::string path_of(std::FILE* file) { return "/proc/self/fd/" + std::to_string(fileno(file)); }

int withhold_other_files(posix_spawn_file_actions_t& /*actions*/) { return 0; }

void close_files_except(int /*kept*/) {}

void limit_memory(pid_t /*program*/, uint64_t /*bytes*/) {}
void limit_own_growth(uint64_t /*bytes*/) {}

char** raw_environment() { return environ; }

}  // namespace onebit::os

// emscripten declares posix_spawnp() but does not define it.
int posix_spawnp(pid_t* /*child*/, const char* /*program*/,
                 const posix_spawn_file_actions_t* /*actions*/,
                 const posix_spawnattr_t* /*attributes*/, char* const* /*arguments*/,
                 char* const* /*environment*/) {
  return ENOSYS;
}

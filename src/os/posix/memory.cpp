#include "os/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "os/posix/host.h"

namespace onebit::os {

void* allocate_pages(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  prefer_huge_pages(data, bytes);
  return data;
}

void free_pages(void* data, size_t bytes) { munmap(data, bytes); }

uint64_t physical_memory() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

}  // namespace onebit::os

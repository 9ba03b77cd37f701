#include <sys/mman.h>
#include <unistd.h>

#include "os/file.h"

namespace onebit::os {

const uint8_t* map_file(Descriptor file, size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
  return data == MAP_FAILED ? nullptr : static_cast<const uint8_t*>(data);
}

void unmap_file(const uint8_t* data, size_t bytes) { munmap(const_cast<uint8_t*>(data), bytes); }

void release_mapped(const uint8_t* data, size_t bytes) {
  const size_t lead =
      reinterpret_cast<uintptr_t>(data) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(const_cast<uint8_t*>(data) - lead, bytes + lead, MADV_DONTNEED);
}

}  // namespace onebit::os

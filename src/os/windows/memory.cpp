#include "os/memory.h"

#include <algorithm>

#include "os/windows/win32.h"

namespace onebit::os {

void* allocate_pages(size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void free_pages(void* data, size_t /*bytes*/) { VirtualFree(data, 0, MEM_RELEASE); }

// ullAvailPageFile is what this process may still commit. Even untouched pages count against it.
size_t available_memory() {
  MEMORYSTATUSEX memory{.dwLength = sizeof memory};
  GlobalMemoryStatusEx(&memory);
  return std::min(memory.ullAvailPhys, memory.ullAvailPageFile);
}

uint64_t physical_memory() {
  MEMORYSTATUSEX memory{.dwLength = sizeof memory};
  GlobalMemoryStatusEx(&memory);
  return memory.ullTotalPhys;
}

void interleave_pages(void* /*data*/, size_t /*bytes*/, int /*threads*/) {}

void trim_heap() {}

void use_one_heap() {}

}  // namespace onebit::os

#include "base/memory.h"

#include <array>

#include "base/fail.h"
#include "os/memory.h"

namespace onebit {

HostBuffer::HostBuffer(size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  data_ = os::allocate_pages(bytes);
  if (data_ == nullptr)
    fail(ErrorCode::kOutOfMemory, "cannot allocate {} of memory", format_bytes(bytes));
}

HostBuffer::~HostBuffer() {
  if (data_ != nullptr) os::free_pages(data_, size_);
}

size_t available_host_bytes() { return os::available_memory(); }

void release_freed_memory() { os::trim_heap(); }

std::string format_bytes(uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (uint64_t rest = bytes; rest >= 1024; rest /= 1024) ++unit;
  const double value = static_cast<double>(bytes) / static_cast<double>(uint64_t{1} << (10 * unit));
  return fmt::format("{:.{}f} {}", value, unit > 0 && value < 100 ? 1 : 0, kUnits[unit]);
}

}  // namespace onebit

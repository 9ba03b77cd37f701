#pragma once

// Host memory: page-aligned buffers, how much is free, and rounding and printing sizes.

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace onebit {

template <class T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
constexpr T round_down(T value, T multiple) {
  return value / multiple * multiple;
}

// Zeroed, page-aligned memory from the operating system, which becomes resident only as it is
// touched.
class HostBuffer {
 public:
  HostBuffer() = default;
  explicit HostBuffer(size_t bytes);
  HostBuffer(HostBuffer&& other) noexcept { *this = std::move(other); }
  HostBuffer& operator=(HostBuffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~HostBuffer();

  template <class T = uint8_t>
  T* data() const {
    return static_cast<T*>(data_);
  }
  size_t size() const { return size_; }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

// The bytes that this process can still allocate without swapping or exceeding its cgroup or
// rlimit.
size_t available_host_bytes();

// Returns the memory that malloc has freed, but still holds, to the operating system.
void release_freed_memory();

// Returns text such as "1.2 GiB" or "640 MiB". size.h has the parser.
std::string format_bytes(uint64_t bytes);

}  // namespace onebit

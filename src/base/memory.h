#pragma once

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

// What this process can still take without swapping, within its control group's and its own limits.
size_t available_host_bytes();

// Gives the system back the freed memory that the allocator is keeping.
void release_freed_memory();

// "1.2 GiB", "640 MiB".
std::string format_bytes(uint64_t bytes);

}  // namespace onebit

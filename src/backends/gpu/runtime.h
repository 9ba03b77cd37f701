#pragma once

// Device memory and streams, the same for CUDA and HIP. Every failure is thrown as an Error.

#include <memory>
#include <span>
#include <string>

#include "backends/gpu/vendor/driver.h"

namespace onebit::gpu {

struct Memory {
  Handle handle;

  template <class T = uint8_t>
  T* data() const {
    return static_cast<T*>(handle.get());
  }
};

class Device {
 public:
  explicit Device(const Options& options);

  const Card& card() const { return driver_->card; }
  const std::string& description() const { return driver_->description; }

  // Makes this the calling thread's current device. A Stream's calls require that.
  void select() const;

  size_t free_bytes() const;

  // `purpose` completes the out-of-memory message, "the GPU has no room for ...".
  Memory allocate(size_t bytes, std::string_view purpose) const;
  // Pinned host memory that the device can access at the same address.
  Memory allocate_on_host(size_t bytes, std::string_view purpose) const;

 private:
  friend class Stream;
  std::unique_ptr<Driver> driver_;
};

// A CUDA or HIP stream: its work runs in order, asynchronously.
class Stream {
 public:
  explicit Stream(const Device& device);

  void zero(void* to, size_t bytes);
  // Memory that is not from allocate_on_host may be reused as soon as this returns.
  void upload(void* to, const void* from, size_t bytes);
  void copy(void* to, const void* from, size_t bytes);  // within the device
  void download(void* to, const void* from, size_t bytes);
  void download_rows(float* to, const Floats& from, int rows, int width);

  void launch(const Launch& launch, bool overlap = false);
  // Launches each kernel so that it overlaps the one before (programmatic dependent launch), on
  // cards that can.
  void run(std::span<const Launch> launches);
  // Captures the same launches as a graph, for `replay`.
  Handle record(std::span<const Launch> launches);
  void replay(const Handle& graph);

  void wait();

 private:
  const Driver& driver_;
  Handle stream_;
};

}  // namespace onebit::gpu

#pragma once

// Either vendor's runtime behind plain names. Every failure is thrown as an Error.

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

  // Makes this the calling thread's device, which a Stream's calls require.
  void select() const;

  size_t free_bytes() const;

  // `purpose` completes "for ..." in the message if there is no room.
  Memory allocate(size_t bytes, std::string_view purpose) const;
  Memory allocate_on_host(
      size_t bytes, std::string_view purpose) const;  // the device can reach it at the same address

 private:
  friend class Stream;
  std::unique_ptr<Driver> driver_;
};

// A queue of work, done in order.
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
  void run(
      std::span<const Launch> launches);  // each overlapping the one before, where the card can
  Handle record(std::span<const Launch> launches);
  void replay(const Handle& graph);

  void wait();

 private:
  const Driver& driver_;
  Handle stream_;
};

}  // namespace onebit::gpu

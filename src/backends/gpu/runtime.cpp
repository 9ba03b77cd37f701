#include "backends/gpu/runtime.h"

#include <algorithm>

#include "backends/gpu/vendor/vendors.h"
#include "base/fail.h"
#include "base/memory.h"

namespace onebit::gpu {

Device::Device(const Options& options) : driver_(open_driver(options)) {}

void Device::select() const { driver_->select(); }

size_t Device::free_bytes() const {
  select();
  return driver_->free_bytes();
}

Memory Device::allocate(size_t bytes, std::string_view purpose) const {
  select();
  Handle handle = driver_->allocate(std::max<size_t>(bytes, 1));
  if (!handle) {
    fail(ErrorCode::kOutOfMemory, "the GPU has no room for {}: {} needed, {} free", purpose,
         format_bytes(bytes), format_bytes(free_bytes()));
  }
  return {std::move(handle)};
}

Memory Device::allocate_on_host(size_t bytes, std::string_view purpose) const {
  select();
  Handle handle = driver_->allocate_on_host(std::max<size_t>(bytes, 1));
  if (!handle) {
    fail(ErrorCode::kOutOfMemory, "the GPU failed to lock {} of the host's memory for {}",
         format_bytes(bytes), purpose);
  }
  return {std::move(handle)};
}

Stream::Stream(const Device& device)
    : driver_(*device.driver_), stream_((device.select(), driver_.new_stream())) {}

void Stream::zero(void* to, size_t bytes) { driver_.zero(stream_.get(), to, bytes); }
void Stream::upload(void* to, const void* from, size_t bytes) {
  driver_.upload(stream_.get(), to, from, bytes);
}
void Stream::copy(void* to, const void* from, size_t bytes) {
  driver_.copy(stream_.get(), to, from, bytes);
}

void Stream::download(void* to, const void* from, size_t bytes) {
  driver_.download(stream_.get(), to, from, bytes, bytes, 1);
}

void Stream::download_rows(float* to, const Floats& from, int rows, int width) {
  driver_.download(stream_.get(), to, from.data, width * sizeof(float), from.stride * sizeof(float),
                   rows);
}

void Stream::launch(const Launch& launch, bool overlap) {
  driver_.launch(stream_.get(), launch, overlap);
}

void Stream::run(std::span<const Launch> launches) {
  for (const Launch& each : launches)
    launch(each, driver_.card.overlaps && &each != launches.data());
}

Handle Stream::record(std::span<const Launch> launches) {
  driver_.begin_recording(stream_.get());
  try {
    run(launches);
  } catch (const Error&) {
    driver_.abandon_recording(stream_.get());
    throw;
  }
  return driver_.end_recording(stream_.get());
}

void Stream::replay(const Handle& graph) { driver_.replay(stream_.get(), graph.get()); }
void Stream::wait() { driver_.wait(stream_.get()); }

}  // namespace onebit::gpu

#pragma once

// Recording and running command buffers, and moving bytes between the host and the device.

#include "backends/gpu/vulkan/pipelines.h"

namespace onebit::gpu::vulkan {

// A recorded list of commands, which can be run many times. It sees all earlier work's results, and
// the host sees its results after wait().
class Commands {
 public:
  explicit Commands(const Device& device);
  ~Commands();  // waits, if they are running

  // Each of these records. Commands may overlap unless a barrier parts them.
  void barrier();
  void zero(const Buffer& buffer);
  void copy(Place to, Place from, uint64_t bytes);
  void copy_rows(Place to, uint64_t to_stride, Place from, uint64_t from_stride, uint64_t bytes,
                 int rows);
  // Adds barriers between the dispatches. Starts a new command buffer after every `most_together`,
  // since a driver resets a GPU that spends seconds on one.
  void dispatch(Pipelines& pipelines, uint64_t arena, std::span<const Dispatch> dispatches,
                size_t most_together = SIZE_MAX);

  // The first call ends the recording.
  void start();
  void wait();

 private:
  void begin_buffer();

  const Device& device_;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
  std::vector<VkCommandBuffer> buffers_;
  bool recording_ = true;
  bool running_ = false;
};

// Copies to and from the device through a buffer in host memory, many small pieces at a time.
class Transfer {
 public:
  explicit Transfer(const Device& device) : device_(device) {}

  // Returns room for bytes that will go to `to`. Fill it before the next call.
  uint8_t* stage(Place to, size_t bytes);
  // Sends what is staged, and waits for it.
  void flush();
  // Returns a copy of the device's bytes, which lasts until the next call.
  const uint8_t* fetch(Place from, size_t bytes);

 private:
  Commands& make_room(size_t bytes);

  const Device& device_;
  Buffer staging_;
  size_t used_ = 0;
  std::unique_ptr<Commands> pending_;
};

}  // namespace onebit::gpu::vulkan

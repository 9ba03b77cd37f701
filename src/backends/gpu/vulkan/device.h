#pragma once

// An open Vulkan device, with its queue and its memory.

#include <memory>
#include <mutex>
#include <type_traits>

#include "backends/gpu/vulkan/physical_device.h"

namespace onebit::gpu::vulkan {

// Owns an object of a device. Handles are pointers, since the back end is built for 64 bits only.
template <class Handle>
struct Destroy {
  VkDevice device = VK_NULL_HANDLE;
  void(VKAPI_PTR* destroy)(VkDevice, Handle, const VkAllocationCallbacks*) = nullptr;
  void operator()(Handle handle) const { destroy(device, handle, nullptr); }
};
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle>>;

struct Buffer {
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> handle;
  uint64_t bytes = 0;
  uint64_t address = 0;
  uint8_t* mapped = nullptr;  // only for a buffer in host memory
};

// A place in a buffer.
struct Place {
  const Buffer* buffer = nullptr;
  uint64_t offset = 0;

  uint64_t address() const { return buffer->address + offset; }
  Place operator+(uint64_t bytes) const { return {buffer, offset + bytes}; }
};

// Several threads may use a Device at once.
class Device {
 public:
  explicit Device(PhysicalDevice physical);

  const PhysicalDevice& physical() const { return physical_; }
  const Traits& traits() const { return physical_.traits; }
  VkDevice handle() const { return device_.get(); }

  // `purpose` completes the out-of-memory message, "the GPU has no room for ...".
  Buffer allocate(uint64_t bytes, std::string_view purpose) const;
  // Mapped, coherent memory that shaders can also reach.
  Buffer allocate_on_host(uint64_t bytes, std::string_view purpose) const;

  // Queues the commands. The fence, if any, is signalled when all queued work has ended.
  void submit(VkCommandBuffer commands, VkFence fence) const;

  // Calls one of Vulkan's vkCreate functions, and owns the result.
  template <class Handle, class Info>
  Owned<Handle> create(VkResult(VKAPI_PTR* make)(VkDevice, const Info*,
                                                 const VkAllocationCallbacks*, Handle*),
                       decltype(Destroy<Handle>::destroy) destroy,
                       const std::type_identity_t<Info>& info) const {
    Handle made = VK_NULL_HANDLE;
    check(make(handle(), &info, nullptr, &made), "create an object");
    return {made, {handle(), destroy}};
  }

 private:
  Buffer allocate_in(uint64_t bytes, bool on_host, std::string_view purpose) const;

  PhysicalDevice physical_;
  std::unique_ptr<std::remove_pointer_t<VkDevice>, void (*)(VkDevice)> device_;
  VkQueue queue_ = VK_NULL_HANDLE;
  mutable std::mutex queue_mutex_;
};

}  // namespace onebit::gpu::vulkan

#include "backends/gpu/vulkan/device.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit::gpu::vulkan {
namespace {

VkDevice open_device(const PhysicalDevice& physical) {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = physical.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .queueCreateInfoCount = 1,
                          .pQueueCreateInfos = &queue};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  features.features.shaderInt64 = v12.bufferDeviceAddress = VK_TRUE;
  v13.subgroupSizeControl = v13.computeFullSubgroups = VK_TRUE;
  v13.shaderIntegerDotProduct = v13.maintenance4 = VK_TRUE;
  chain(info, features);
  chain(info, v12);
  chain(info, v13);
  std::vector<const char*> extensions;
  if (physical.has_memory_budget) extensions.push_back("VK_EXT_memory_budget");
#ifdef ONEBIT_HAS_MATRICES
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
      .cooperativeMatrix = VK_TRUE};
  if (physical.traits.matrix.m > 0) {
    v12.shaderFloat16 = v12.vulkanMemoryModel = v12.vulkanMemoryModelDeviceScope = VK_TRUE;
    chain(info, matrices);
    extensions.push_back("VK_KHR_cooperative_matrix");
  }
#endif
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  VkDevice device = VK_NULL_HANDLE;
  check(vk().CreateDevice(physical.handle, &info, nullptr, &device), "start");
  return device;
}

// The memory types to try, best first.
std::vector<uint32_t> memory_types(const PhysicalDevice& physical, uint32_t allowed, bool on_host) {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  constexpr VkMemoryPropertyFlags kMapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  VkPhysicalDeviceMemoryProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  vk().GetPhysicalDeviceMemoryProperties2(physical.handle, &all);
  // An integrated GPU's heaps are all as fast, so it may use any. A card never spills to the host.
  const VkMemoryPropertyFlags needed = on_host ? kMapped : physical.is_integrated() ? 0 : kLocal;
  const auto flags = [&](uint32_t type) {
    return all.memoryProperties.memoryTypes[type].propertyFlags;
  };
  std::vector<uint32_t> types;
  for (uint32_t type = 0; type < all.memoryProperties.memoryTypeCount; ++type) {
    const bool ordinary = (flags(type) & ~(kLocal | kMapped | kCached)) == 0;
    if ((allowed >> type & 1) != 0 && ordinary && (flags(type) & needed) == needed)
      types.push_back(type);
  }
  std::ranges::sort(types, {}, [&](uint32_t type) {
    return std::pair((flags(type) & (on_host ? kCached : kLocal)) == 0, type);
  });
  return types;
}

}  // namespace

Device::Device(PhysicalDevice physical)
    : physical_(std::move(physical)), device_(open_device(physical_), [](VkDevice device) {
        vk().DestroyDevice(device, nullptr);
      }) {
  vk().GetDeviceQueue(handle(), physical_.queue_family, 0, &queue_);
}

Buffer Device::allocate(uint64_t bytes, std::string_view purpose) const {
  return allocate_in(bytes, false, purpose);
}

Buffer Device::allocate_on_host(uint64_t bytes, std::string_view purpose) const {
  return allocate_in(bytes, true, purpose);
}

Buffer Device::allocate_in(uint64_t bytes, bool on_host, std::string_view purpose) const {
  Buffer buffer{.bytes = round_up<uint64_t>(std::max<uint64_t>(bytes, 1), 256)};
  if (buffer.bytes > traits().max_buffer_bytes) {
    fail(ErrorCode::kOutOfMemory,
         "the GPU has no room for {}: {} needed in one piece, and its driver allows {}", purpose,
         format_bytes(bytes), format_bytes(traits().max_buffer_bytes));
  }
  buffer.handle = create(
      vk().CreateBuffer, vk().DestroyBuffer,
      {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
       .size = buffer.bytes,
       .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT});
  VkMemoryRequirements needs{};
  vk().GetBufferMemoryRequirements(handle(), buffer.handle.get(), &needs);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  for (const uint32_t type : memory_types(physical_, needs.memoryTypeBits, on_host)) {
    const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                    type};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    if (vk().AllocateMemory(handle(), &info, nullptr, &memory) != VK_SUCCESS) continue;
    buffer.memory = {memory, {handle(), vk().FreeMemory}};
    break;
  }
  if (!buffer.memory) {
    fail(ErrorCode::kOutOfMemory, "the GPU has no room for {}: {} needed, {} free", purpose,
         format_bytes(bytes),
         format_bytes(on_host ? available_host_bytes() : physical_.free_bytes()));
  }
  check(vk().BindBufferMemory(handle(), buffer.handle.get(), buffer.memory.get(), 0),
        "bind memory");
  const VkBufferDeviceAddressInfo address{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = buffer.handle.get()};
  buffer.address = vk().GetBufferDeviceAddress(handle(), &address);
  if (on_host) {
    void* mapped = nullptr;
    check(vk().MapMemory(handle(), buffer.memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped),
          "map memory");
    buffer.mapped = static_cast<uint8_t*>(mapped);
  }
  return buffer;
}

void Device::submit(VkCommandBuffer commands, VkFence fence) const {
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .commandBufferCount = 1,
                          .pCommandBuffers = &commands};
  const std::scoped_lock lock(queue_mutex_);
  check(vk().QueueSubmit(queue_, 1, &info, fence), "start its work");
}

}  // namespace onebit::gpu::vulkan

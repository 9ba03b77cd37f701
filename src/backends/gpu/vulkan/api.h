#pragma once

// Vulkan's functions, from a loader that is opened at run time, and the process's one instance.

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string>
#include <string_view>
#include <vector>

// clang-format off
#define ONEBIT_VULKAN_FUNCTIONS(F)                                                                \
  F(AllocateCommandBuffers) F(AllocateMemory) F(BeginCommandBuffer) F(BindBufferMemory)           \
  F(CmdBindPipeline) F(CmdCopyBuffer) F(CmdDispatch) F(CmdFillBuffer) F(CmdPipelineBarrier)       \
  F(CmdPushConstants) F(CreateBuffer) F(CreateCommandPool) F(CreateComputePipelines)              \
  F(CreateDevice) F(CreateFence) F(CreatePipelineCache) F(CreatePipelineLayout)                   \
  F(CreateShaderModule) F(DestroyBuffer) F(DestroyCommandPool) F(DestroyDevice) F(DestroyFence)   \
  F(DestroyPipeline) F(DestroyPipelineCache) F(DestroyPipelineLayout) F(DestroyShaderModule)      \
  F(EndCommandBuffer) F(EnumerateDeviceExtensionProperties) F(EnumeratePhysicalDevices)           \
  F(FreeMemory) F(GetBufferDeviceAddress) F(GetBufferMemoryRequirements) F(GetDeviceQueue)        \
  F(GetPhysicalDeviceFeatures2) F(GetPhysicalDeviceMemoryProperties2)                             \
  F(GetPhysicalDeviceProperties) F(GetPhysicalDeviceProperties2)                                  \
  F(GetPhysicalDeviceQueueFamilyProperties) F(GetPipelineCacheData) F(MapMemory) F(QueueSubmit)   \
  F(ResetFences) F(WaitForFences)
// clang-format on

namespace onebit::gpu::vulkan {

struct Api {
  VkInstance instance = VK_NULL_HANDLE;
  std::string problem;  // why there is no instance, if there is none
  PFN_vkGetInstanceProcAddr GetInstanceProcAddr = nullptr;
#define ONEBIT_DECLARE(name) PFN_vk##name name = nullptr;
  ONEBIT_VULKAN_FUNCTIONS(ONEBIT_DECLARE)
#undef ONEBIT_DECLARE
};

// The first call opens the loader and creates the instance, which lasts until the process ends.
const Api& vk();

// Throws unless the call succeeded. `doing` completes "the GPU failed to ...".
void check(VkResult result, std::string_view doing);

// Makes the two calls by which Vulkan returns a list. Each element starts as `blank`.
template <class T, class Call>
std::vector<T> list_of(Call call, const T& blank = {}) {
  uint32_t count = 0;
  call(&count, static_cast<T*>(nullptr));
  std::vector<T> list(count, blank);
  call(&count, list.data());
  list.resize(count);
  return list;
}

// Appends `next` to the pNext chain of `head`.
template <class Head, class Next>
void chain(Head& head, Next& next) {
  next.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &next;
}

}  // namespace onebit::gpu::vulkan

#include "backends/gpu/vulkan/api.h"

#include "base/fail.h"
#include "os/drivers.h"

namespace onebit::gpu::vulkan {
namespace {

std::string describe_result(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "it is out of memory";
    case VK_ERROR_DEVICE_LOST:
      return "the device was lost, as after a fault or a driver's timeout, so restart the program";
    case VK_ERROR_INITIALIZATION_FAILED: return "the driver could not start";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "no Vulkan driver is installed";
    case VK_ERROR_LAYER_NOT_PRESENT: return "a Vulkan layer that was asked for is absent";
    default: return fmt::format("Vulkan's error {}", static_cast<int>(result));
  }
}

Api open_api() {
  Api api;
  void* loader = os::open_library(os::vulkan_loader_name(), api.problem);
  if (loader == nullptr) {
    if (api.problem.empty())
      api.problem =
          fmt::format("the Vulkan loader, {}, is not installed", os::vulkan_loader_name());
    return api;
  }
  api.GetInstanceProcAddr =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(os::find_symbol(loader, "vkGetInstanceProcAddr"));
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(
      api.GetInstanceProcAddr(VK_NULL_HANDLE, "vkCreateInstance"));
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pApplicationName = "onebit",
                                      .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  if (const VkResult result = create(&info, nullptr, &api.instance); result != VK_SUCCESS) {
    api.problem = describe_result(result);
    return api;
  }
#define ONEBIT_FIND(name)                                                                       \
  api.name = reinterpret_cast<PFN_vk##name>(api.GetInstanceProcAddr(api.instance, "vk" #name)); \
  if (api.name == nullptr) api.problem = "the Vulkan loader is too old: it lacks vk" #name;
  ONEBIT_VULKAN_FUNCTIONS(ONEBIT_FIND)
#undef ONEBIT_FIND
  return api;
}

}  // namespace

const Api& vk() {
  static const Api api = open_api();
  return api;
}

void check(VkResult result, std::string_view doing) {
  if (result == VK_SUCCESS) return;
  const bool full =
      result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
  fail(full ? ErrorCode::kOutOfMemory : ErrorCode::kDevice, "the GPU failed to {}: {}", doing,
       describe_result(result));
}

}  // namespace onebit::gpu::vulkan

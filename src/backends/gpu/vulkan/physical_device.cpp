#include "backends/gpu/vulkan/physical_device.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"
#include "os/memory.h"
#include "os/system.h"

// Vulkan's structs start as zeros, which its queries fill in.
// NOLINTBEGIN(bugprone-invalid-enum-default-initialization)

namespace onebit::gpu::vulkan {
namespace {

constexpr uint32_t kAmd = 0x1002;
constexpr uint32_t kNvidia = 0x10DE;
constexpr uint32_t kIntel = 0x8086;

#ifdef ONEBIT_HAS_MATRICES
constexpr bool kMatricesBuiltIn = true;

// A shape that gemm.comp and flash_attention.comp can use, if the device offers one.
MatrixShape find_matrix_shape(const PhysicalDevice& device) {
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  chain(features, v12);
  chain(features, matrices);
  vk().GetPhysicalDeviceFeatures2(device.handle, &features);
  const auto get = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      vk().GetInstanceProcAddr(vk().instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (!matrices.cooperativeMatrix || !v12.shaderFloat16 || !v12.vulkanMemoryModelDeviceScope ||
      get == nullptr)
    return {};
  const int subgroup = device.traits.subgroup;
  MatrixShape best;
  for (const auto& offer : list_of<VkCooperativeMatrixPropertiesKHR>(
           [&](auto... list) { get(device.handle, list...); },
           {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR})) {
    const MatrixShape shape{static_cast<int>(offer.MSize), static_cast<int>(offer.NSize),
                            static_cast<int>(offer.KSize)};
    const bool types_suit = offer.AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                            offer.BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                            offer.CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                            offer.ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                            offer.scope == VK_SCOPE_SUBGROUP_KHR;
    // These are the two shapes that the shaders have run at. lavapipe offers its shape at any
    // subgroup size, and crashes above 8.
    const bool shape_suits = shape.m == shape.n && shape.m == shape.k &&
                             ((shape.m == 16 && subgroup == 32) || (shape.m == 8 && subgroup == 8));
    if (types_suit && shape_suits) best = shape;
  }
  return best;
}
#else
constexpr bool kMatricesBuiltIn = false;
MatrixShape find_matrix_shape(const PhysicalDevice& /*device*/) { return {}; }
#endif

// Returns the first thing that the shaders need and the device lacks, or "".
std::string find_lack(const PhysicalDevice& device, const VkPhysicalDeviceVulkan11Properties& v11) {
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  vk().GetPhysicalDeviceFeatures2(device.handle, &features);
  constexpr VkSubgroupFeatureFlags kOperations =
      VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_BALLOT_BIT |
      VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT;
  const VkPhysicalDeviceLimits& limits = device.properties.limits;
  if (!features.features.shaderInt64) return "64-bit integers in shaders";
  if ((v11.subgroupSupportedOperations & kOperations) != kOperations)
    return "subgroup arithmetic and shuffles";
  if (device.traits.subgroup < 8 || device.traits.subgroup > 64)
    return "subgroups of a fixed size from 8 to 64";
  if (limits.maxComputeSharedMemorySize < 32 << 10) return "32 KiB of shared memory";
  if (device.traits.max_threads < 256) return "workgroups of 256 threads";
  return "";
}

void examine(PhysicalDevice& device) {
  const auto extensions = list_of<VkExtensionProperties>([&](auto... list) {
    vk().EnumerateDeviceExtensionProperties(device.handle, nullptr, list...);
  });
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(extensions,
                               [&](const auto& each) { return name == each.extensionName; });
  };
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  chain(all, v11);
  chain(all, v12);
  chain(all, v13);
  if (has("VK_NV_shader_sm_builtins")) chain(all, nvidia);
  if (has("VK_AMD_shader_core_properties2")) chain(all, amd);
  vk().GetPhysicalDeviceProperties2(device.handle, &all);

  const uint32_t vendor = device.properties.vendorID;
  Traits& traits = device.traits;
  device.driver = fmt::format("{} {}", v12.driverName, v12.driverInfo);
  device.sets_subgroup_size = (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  device.has_fast_dot_product = v13.integerDotProduct4x8BitPackedSignedAccelerated;
  device.has_memory_budget = has("VK_EXT_memory_budget");
  device.offers_matrices = has("VK_KHR_cooperative_matrix");
  // Intel's subgroups of 32 have too few registers.
  const uint32_t subgroup =
      std::clamp<uint32_t>(vendor == kIntel ? 16 : 32, v13.minSubgroupSize, v13.maxSubgroupSize);
  traits.subgroup = static_cast<int>(device.sets_subgroup_size ? subgroup : v11.subgroupSize);
  const uint32_t guess = traits.is_software ? 2 : device.is_integrated() ? 8 : 32;
  const uint32_t cores = std::max(nvidia.shaderSMCount, amd.activeComputeUnitCount);
  traits.cores = static_cast<int>(cores > 0 ? cores : guess);
  traits.shared_bytes = static_cast<int>(device.properties.limits.maxComputeSharedMemorySize);
  const VkPhysicalDeviceLimits& limits = device.properties.limits;
  traits.max_threads = static_cast<int>(
      std::min<uint64_t>({limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0],
                          uint64_t{v13.maxComputeWorkgroupSubgroups} * traits.subgroup}));
  traits.is_amd = vendor == kAmd;
  traits.is_nvidia = vendor == kNvidia;
  traits.max_buffer_bytes = std::min(v11.maxMemoryAllocationSize, v13.maxBufferSize);
  const bool has_matrix_units = vendor == kNvidia || vendor == kAmd || traits.is_software;
  if (device.offers_matrices && has_matrix_units && os::variable("ONEBIT_VULKAN_MATRICES") != "0")
    traits.matrix = find_matrix_shape(device);

  // A queue without graphics leaves the desktop responsive, and waits less between dispatches.
  const auto families = list_of<VkQueueFamilyProperties>(
      [&](auto... list) { vk().GetPhysicalDeviceQueueFamilyProperties(device.handle, list...); });
  const auto suitability = [](const VkQueueFamilyProperties& family) {
    if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) return 0;
    return (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) != 0 ? 1 : 2;
  };
  const auto family = std::ranges::max_element(families, {}, suitability);
  device.queue_family = static_cast<uint32_t>(family - families.begin());
  const bool computes = family != families.end() && suitability(*family) > 0;
  if (const std::string lack = computes ? find_lack(device, v11) : "a compute queue"; !lack.empty())
    device.problem = fmt::format("{} lacks {}", device.properties.deviceName, lack);
}

}  // namespace

std::string PhysicalDevice::description() const {
  const char* matrices = traits.matrix.m > 0 ? ", cooperative matrices"
                         : offers_matrices && !kMatricesBuiltIn
                             ? ", cooperative matrices left out by this build's old glslc"
                             : "";
  return fmt::format("{}, Vulkan ({}), subgroups of {}{}{}", properties.deviceName, driver,
                     traits.subgroup, has_fast_dot_product ? ", integer dot products" : "",
                     matrices);
}

uint64_t PhysicalDevice::free_bytes() const {
  constexpr uint64_t kReserve = 256 << 20;
  VkPhysicalDeviceMemoryProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  if (has_memory_budget) chain(all, budget);
  vk().GetPhysicalDeviceMemoryProperties2(handle, &all);
  uint64_t free = 0;
  uint64_t size = 0;
  for (uint32_t i = 0; i < all.memoryProperties.memoryHeapCount; ++i) {
    const VkMemoryHeap& heap = all.memoryProperties.memoryHeaps[i];
    const uint64_t allowed = has_memory_budget ? budget.heapBudget[i] : heap.size;
    const uint64_t left = allowed - std::min(allowed, budget.heapUsage[i]);
    size += heap.size;
    if (is_integrated()) {
      free += left;
    } else if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) {
      free = std::max(free, left);
    }
  }
  if (is_integrated()) {
    // The heaps are the host's memory, but for what the firmware has set aside. That is at least
    // their excess over all that the host has.
    const uint64_t set_aside = size - std::min(size, os::physical_memory());
    free = std::min<uint64_t>(free, available_host_bytes() + set_aside);
  }
  return free - std::min(free, kReserve);
}

std::vector<PhysicalDevice> physical_devices() {
  if (!vk().problem.empty()) return {};
  std::vector<PhysicalDevice> devices;
  for (VkPhysicalDevice handle : list_of<VkPhysicalDevice>(
           [](auto... list) { vk().EnumeratePhysicalDevices(vk().instance, list...); })) {
    PhysicalDevice& device = devices.emplace_back(PhysicalDevice{handle});
    vk().GetPhysicalDeviceProperties(handle, &device.properties);
    device.traits.is_software = device.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    if (const uint32_t version = device.properties.apiVersion; version < VK_API_VERSION_1_3) {
      device.problem = fmt::format("the driver of {} has Vulkan 1.{}, and 1.3 is needed",
                                   device.properties.deviceName, VK_API_VERSION_MINOR(version));
    } else {
      examine(device);
    }
  }
  std::vector<PhysicalDevice> sorted;
  for (int rank = 0; rank < 3; ++rank) {
    std::ranges::copy_if(devices, std::back_inserter(sorted), [&](const PhysicalDevice& device) {
      return rank == (device.traits.is_software ? 2 : device.is_integrated() ? 1 : 0);
    });
  }
  return sorted;
}

}  // namespace onebit::gpu::vulkan

// NOLINTEND(bugprone-invalid-enum-default-initialization)

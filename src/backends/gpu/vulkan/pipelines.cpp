#include "backends/gpu/vulkan/pipelines.h"

#include <filesystem>
#include <set>

#include "backends/gpu/vulkan/parallel.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/half.h"

namespace onebit::gpu::vulkan {
namespace {

// Old versions' pipelines pile up in the file, so one that has grown past this starts afresh.
constexpr size_t kMaxCacheBytes = 64 << 20;
constexpr uint32_t kFirstDeviceConstant = 20;

std::string cache_path(const VkPhysicalDeviceProperties& properties) {
  const std::string folder = user_cache_folder();
  if (folder.empty()) return "";
  return fmt::format("{}/onebit/vulkan-v1/{:04x}-{:04x}.pipelines", folder, properties.vendorID,
                     properties.deviceID);
}

// The file is the driver's data and then a hash of it, because drivers trust damaged data.
std::string read_cache(const std::string& path) {
  try {
    std::string data = read_file(path, kMaxCacheBytes);
    if (data.size() < sizeof(size_t)) return "";
    const auto hash = load_unaligned<size_t>(&data[data.size() - sizeof(size_t)]);
    data.resize(data.size() - sizeof(size_t));
    return std::hash<std::string>()(data) == hash ? data : "";
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

Pipelines::Pipelines(const Device& device)
    : device_(device), path_(cache_path(device.physical().properties)) {
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(uint64_t) + kMaxArgBytes};
  layout_ = device.create(vk().CreatePipelineLayout, vk().DestroyPipelineLayout,
                          {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                           .pushConstantRangeCount = 1,
                           .pPushConstantRanges = &range});
  const std::string data = read_cache(path_);
  loaded_bytes_ = data.size();
  cache_ = device.create(vk().CreatePipelineCache, vk().DestroyPipelineCache,
                         {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                          .initialDataSize = data.size(),
                          .pInitialData = data.data()});
}

Pipelines::~Pipelines() {
  try {
    save();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next run compiles again
  }
}

void Pipelines::save() const {
  if (path_.empty() || compiled_.empty()) return;
  size_t bytes = 0;
  check(vk().GetPipelineCacheData(device_.handle(), cache_.get(), &bytes, nullptr), "save shaders");
  if (bytes == loaded_bytes_) return;
  std::string data(bytes, '\0');
  check(vk().GetPipelineCacheData(device_.handle(), cache_.get(), &bytes, data.data()),
        "save shaders");
  data.resize(bytes);
  const size_t hash = std::hash<std::string>()(data);
  create_private_folder(std::filesystem::path(path_).parent_path().string());
  AtomicFile file(path_);
  file.write(data);
  file.write(&hash, sizeof hash);
  file.commit();
}

Owned<VkPipeline> Pipelines::compile(const Variant& variant) const {
  const Traits& traits = device_.traits();
  // Constant 0 is the workgroup's size, which shaders read as constant 1.
  std::vector<int> values{variant.threads, variant.threads, traits.subgroup};
  values.insert(values.end(), variant.constants.begin(), variant.constants.end());
  values.resize(kFirstDeviceConstant);
  values.insert(values.end(),
                {traits.matrix.m, traits.matrix.n, traits.matrix.k, traits.is_software});
  std::vector<VkSpecializationMapEntry> entries(values.size());
  for (uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, id * 4, 4};
  const VkSpecializationInfo constants{static_cast<uint32_t>(entries.size()), entries.data(),
                                       values.size() * 4, values.data()};
  const std::span<const uint32_t> code = spirv_of(variant.shader);
  const auto module = device_.create(vk().CreateShaderModule, vk().DestroyShaderModule,
                                     {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = code.size_bytes(),
                                      .pCode = code.data()});
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(traits.subgroup)};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = device_.physical().sets_subgroup_size ? &subgroup : nullptr,
                .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main",
                .pSpecializationInfo = &constants},
      .layout = layout()};
  VkPipeline pipeline = VK_NULL_HANDLE;
  check(vk().CreateComputePipelines(device_.handle(), cache_.get(), 1, &info, nullptr, &pipeline),
        fmt::format("compile the shader {}", variant.shader));
  return {pipeline, {device_.handle(), vk().DestroyPipeline}};
}

std::vector<VkPipeline> Pipelines::find(std::span<const Dispatch> dispatches) {
  const std::scoped_lock lock(mutex_);
  std::set<Variant> wanted;
  for (const Dispatch& dispatch : dispatches) {
    if (!compiled_.contains(dispatch.variant)) wanted.insert(dispatch.variant);
  }
  const std::vector<Variant> missing(wanted.begin(), wanted.end());
  std::vector<Owned<VkPipeline>> made(missing.size());
  in_parallel(missing.size(), missing.size(), [&](size_t i) { made[i] = compile(missing[i]); });
  for (size_t i = 0; i < missing.size(); ++i) compiled_.emplace(missing[i], std::move(made[i]));

  std::vector<VkPipeline> pipelines;
  pipelines.reserve(dispatches.size());
  for (const Dispatch& dispatch : dispatches)
    pipelines.push_back(compiled_.at(dispatch.variant).get());
  return pipelines;
}

}  // namespace onebit::gpu::vulkan

#pragma once

// Compiles shader variants to pipelines when they are first needed, and keeps the driver's compiled
// code on the disk.

#include <map>
#include <span>

#include "backends/gpu/vulkan/device.h"
#include "backends/gpu/vulkan/dispatch.h"

namespace onebit::gpu::vulkan {

// The shader's SPIR-V, or nothing if the build left it out. CMake generates the definition.
std::span<const uint32_t> spirv_of(std::string_view shader);

// Several threads may use it at once.
class Pipelines {
 public:
  explicit Pipelines(const Device& device);
  ~Pipelines();  // writes the cache's file, if anything new was compiled

  VkPipelineLayout layout() const { return layout_.get(); }

  // Returns each dispatch's pipeline. Those that are missing are compiled in parallel.
  std::vector<VkPipeline> find(std::span<const Dispatch> dispatches);

 private:
  Owned<VkPipeline> compile(const Variant& variant) const;
  void save() const;

  const Device& device_;
  std::string path_;  // of the cache's file; empty if the user has no cache folder
  size_t loaded_bytes_ = 0;
  Owned<VkPipelineLayout> layout_;
  Owned<VkPipelineCache> cache_;
  std::mutex mutex_;
  std::map<Variant, Owned<VkPipeline>> compiled_;
};

}  // namespace onebit::gpu::vulkan

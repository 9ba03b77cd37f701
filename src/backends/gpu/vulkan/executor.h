#pragma once

// The Vulkan executor: uploads the weights, records each kind of step once, and replays it.

#include "backends/gpu/vulkan/memory_plan.h"
#include "backends/gpu/vulkan/pipelines.h"

namespace onebit::gpu::vulkan {

// The device and the pipelines must outlive it.
std::unique_ptr<Executor> make_executor(const Device& device, Pipelines& pipelines,
                                        MemoryPlan plan);

}  // namespace onebit::gpu::vulkan

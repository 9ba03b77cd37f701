#pragma once

// Turns stages (groups of fused ops) into the dispatches for one kind of step.

#include "backends/gpu/plan/step.h"
#include "backends/gpu/vulkan/dispatch.h"
#include "backends/gpu/vulkan/memory_plan.h"

namespace onebit::gpu::vulkan {

// What the allocations and the weights' bytes add to a MemoryPlan.
struct Addresses {
  std::vector<uint64_t> weights;  // of each buffer of the pool
  std::vector<uint64_t> caches;
  uint64_t argmax = 0;  // this and `candidates` are in host memory
  uint64_t candidates = 0;
  std::vector<float> tensor_scales;  // by weight
};

// `context` is at least the length of the step's longest sequence.
std::vector<Dispatch> plan_dispatches(const MemoryPlan& plan, const Addresses& addresses,
                                      const Bucket& bucket, int context);

// Whether the shaders can run the op on this device.
Support support_on(const Traits& traits, const Program& program, const Op& op);

}  // namespace onebit::gpu::vulkan

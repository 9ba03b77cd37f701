// Stands in for the Vulkan back end in a build without it.

#include "backends/gpu/vulkan/backend.h"

#include "base/fail.h"

namespace onebit::gpu::vulkan {

Devices find_devices() { return {.why_none = "Vulkan support is not built in"}; }

std::unique_ptr<Backend> make_backend(const Options& /*options*/) {
  fail(ErrorCode::kDevice, "there is no usable GPU: {}", find_devices().why_none);
}

}  // namespace onebit::gpu::vulkan

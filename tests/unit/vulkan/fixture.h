#pragma once

// The fixture of tests that need a Vulkan device. They use the first, which may be software.

#include <gtest/gtest.h>

#include "backends/gpu/vulkan/backend.h"

namespace onebit::gpu::vulkan {

class OnVulkan : public testing::Test {
 protected:
  void SetUp() override {
    const Devices devices = find_devices();
    if (devices.found.empty()) GTEST_SKIP() << "needs a Vulkan device: " << devices.why_none;
    if (!devices.found[0].problem.empty()) GTEST_SKIP() << devices.found[0].problem;
  }
};

}  // namespace onebit::gpu::vulkan

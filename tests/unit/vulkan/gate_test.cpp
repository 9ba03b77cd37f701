// The gate's checks on a Vulkan device, with and without cooperative matrices. They take minutes on
// a software device, so `make test-vulkan` runs them there, and CI runs only shaders_test.cpp.

#include "gate/gate.h"

#include <algorithm>

#include "vulkan/fixture.h"

namespace onebit::gpu::vulkan {
namespace {

class Gate : public OnVulkan, public testing::WithParamInterface<std::tuple<bool, size_t>> {};

TEST_P(Gate, Passes) {
  const auto [portable, index] = GetParam();
  const gate::Result result = gate::check_op(*make_backend({.portable = portable}), index);
  EXPECT_TRUE(result.passed) << result.detail;
}

INSTANTIATE_TEST_SUITE_P(, Gate,
                         testing::Combine(testing::Bool(),
                                          testing::Range<size_t>(0, gate::op_check_names().size())),
                         [](const auto& each) {
                           std::string name = (std::get<0>(each.param) ? "portable " : "usual ") +
                                              gate::op_check_names()[std::get<1>(each.param)];
                           std::ranges::replace_if(
                               name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
                           return name;
                         });

}  // namespace
}  // namespace onebit::gpu::vulkan

#include <gtest/gtest.h>

#include "backends/cpu/backend.h"
#include "base/error.h"
#include "gate/gate.h"
#include "os/process.h"

namespace onebit::gate {
namespace {

// A fake GPU that runs on the CPU. If `faulty`, every matmul's result is 10% too large.
class NewDevice final : public Backend {
 public:
  bool faulty = false;
  int loads = 0;

  DeviceInfo info() const override {
    return {.kind = DeviceKind::kGpu,
            .name = "gpu",
            .description = "../New Card, sm_1",
            .preferred_rows = cpu_->info().preferred_rows};
  }
  Support supports(const Program& program, const Op& op) const override {
    return cpu_->supports(program, op);
  }
  MemoryNeeds needs(const Program& program, const Limits& limits) const override {
    return cpu_->needs(program, limits);
  }
  size_t available_bytes() const override { return cpu_->available_bytes(); }
  double measure_read_bandwidth(size_t bytes) override {
    return cpu_->measure_read_bandwidth(bytes);
  }

  std::unique_ptr<Executor> load(const Program& program, const Limits& limits) override {
    ++loads;
    program_ = program;
    for (Node& node : program_.nodes) {
      if (auto* linear = std::get_if<Linear>(&node.op); linear != nullptr && faulty)
        linear->scale *= 1.1F;
    }
    return cpu_->load(program_, limits);
  }

 private:
  std::unique_ptr<Backend> cpu_ = cpu::make_backend({});
  Program program_;
};

TEST(FirstUse, RefusesAFaultyDeviceAndRemembersOnlyAPass) {
  const auto cache =
      std::filesystem::temp_directory_path() / ("onebit-gate-" + std::to_string(os::process_id()));
  NewDevice device;
  device.faulty = true;
  EXPECT_THROW(check_once(device, cache, "1.0"), Error);
  EXPECT_THROW(check_once(device, cache, "1.0"), Error);

  device.faulty = false;
  check_once(device, cache, "1.0");
  device.loads = 0;
  check_once(device, cache, "1.0");
  EXPECT_EQ(device.loads, 0);

  device.faulty = true;
  EXPECT_THROW(check_once(device, cache, "1.1"), Error);
  std::filesystem::remove_all(cache);
}

}  // namespace
}  // namespace onebit::gate

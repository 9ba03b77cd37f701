#include "engine/core/fastest_device.h"

#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#include "base/error.h"

namespace onebit {
namespace {

// A device whose every step takes `milliseconds`, or that fails to load if that is negative.
class TimedDevice final : public Backend {
 public:
  TimedDevice(std::string name, int milliseconds)
      : name_(std::move(name)), milliseconds_(milliseconds) {}

  DeviceInfo info() const override { return {.description = name_}; }
  Support supports(const Program& /*program*/, const Op& /*op*/) const override { return {true}; }
  MemoryNeeds needs(const Program& /*program*/, const Limits& /*limits*/) const override {
    return {};
  }
  size_t available_bytes() const override { return 0; }
  double measure_read_bandwidth(size_t /*bytes*/) override { return 0; }

  std::unique_ptr<Executor> load(const Program& /*program*/, const Limits& /*limits*/) override {
    if (milliseconds_ < 0) throw Error(ErrorCode::kOutOfMemory, "no room");
    auto sleeper = std::make_unique<Sleeper>();
    sleeper->time = std::chrono::milliseconds(milliseconds_);
    return sleeper;
  }

 private:
  struct Sleeper final : Executor {
    std::chrono::milliseconds time{};
    void submit(const Batch& /*batch*/) override { std::this_thread::sleep_for(time); }
    StepResult collect() override { return {}; }
  };

  std::string name_;
  int milliseconds_;
};

TEST(FastestDevice, IsMeasuredOnceUnlessADeviceFails) {
  const auto cache = std::filesystem::path(testing::TempDir()) / "onebit-fastest-device";
  std::filesystem::remove_all(cache);
  const auto choose = [&](int cpu, int gpu, const std::string& gpu_name = "gpu") {
    std::vector<std::unique_ptr<Backend>> devices;
    devices.push_back(std::make_unique<TimedDevice>("cpu", cpu));
    devices.push_back(std::make_unique<TimedDevice>(gpu_name, gpu));
    return fastest_device(std::move(devices), cache)->info().description;
  };
  EXPECT_EQ(choose(0, -1), "cpu");
  EXPECT_EQ(choose(20, 0), "gpu");
  EXPECT_EQ(choose(0, 20), "gpu");  // remembered
  EXPECT_EQ(choose(0, 20, "weak gpu"), "cpu");
  std::filesystem::remove_all(cache);
}

}  // namespace
}  // namespace onebit

#include "backends/gpu/vulkan/backend.h"

#include <chrono>
#include <cstring>

#include "backends/gpu/vulkan/commands.h"
#include "backends/gpu/vulkan/dispatches.h"
#include "backends/gpu/vulkan/executor.h"
#include "base/fail.h"
#include "base/memory.h"

namespace onebit::gpu::vulkan {
namespace {

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(PhysicalDevice physical, bool fuse)
      : device_(std::move(physical)), pipelines_(device_), fuse_(fuse) {}

  // No device is `proven`, because each driver compiles the shaders in its own way.
  DeviceInfo info() const override {
    return {.kind = DeviceKind::kGpu,
            .name = "gpu",
            .description = device_.physical().description(),
            .preferred_rows = device_.traits().cores >= 80 ? 2048 : 512,
            .proven = false};
  }

  Support supports(const Program& program, const Op& op) const override {
    return support_on(device_.traits(), program, op);
  }
  bool supports_cache(KvCacheTypes /*types*/) const override { return true; }

  MemoryNeeds needs(const Program& program, const Limits& limits) const override {
    return plan_memory(program, limits, device_.traits(), fuse_).needs;
  }

  std::unique_ptr<Executor> load(const Program& program, const Limits& limits) override {
    return make_executor(device_, pipelines_,
                         plan_memory(program, limits, device_.traits(), fuse_));
  }

  size_t available_bytes() const override { return device_.physical().free_bytes(); }

  double measure_read_bandwidth(size_t bytes) override {
    constexpr int kReads = 10;
    constexpr int kThreads = 256;
    const Buffer buffer =
        device_.allocate(std::min<size_t>(bytes, 1 << 30), "measuring its bandwidth");
    const ReadArgs args{buffer.address, static_cast<uint>(buffer.bytes / 16)};
    Dispatch read{{"read", kThreads}, {ceil_div<int>(args.vectors, 8 * kThreads), 1, 1}};
    std::memcpy(read.args.data(), &args, sizeof args);
    Commands clear(device_);
    clear.zero(buffer);
    clear.start();
    clear.wait();
    Commands reads(device_);
    reads.dispatch(pipelines_, 0, std::vector(kReads, read));
    std::chrono::duration<double> seconds{};
    for (int run = 0; run < 2; ++run) {  // the first warms up
      const auto start = std::chrono::steady_clock::now();
      reads.start();
      reads.wait();
      seconds = std::chrono::steady_clock::now() - start;
    }
    return static_cast<double>(buffer.bytes) * kReads / seconds.count();
  }

 private:
  Device device_;
  Pipelines pipelines_;
  bool fuse_;
};

}  // namespace

Devices find_devices() {
  Devices devices;
  for (const PhysicalDevice& device : physical_devices())
    devices.found.push_back(
        {device.properties.deviceName, device.problem, device.traits.is_software});
  if (devices.found.empty())
    devices.why_none = vk().problem.empty() ? "no Vulkan driver finds a device" : vk().problem;
  return devices;
}

std::unique_ptr<Backend> make_backend(const Options& options) {
  std::vector<PhysicalDevice> devices = physical_devices();
  if (devices.empty())
    fail(ErrorCode::kDevice, "there is no usable GPU: {}", find_devices().why_none);
  if (options.index >= std::ssize(devices)) {
    fail(ErrorCode::kDevice, "there is no GPU Vulkan{}: the last is Vulkan{}", options.index,
         devices.size() - 1);
  }
  PhysicalDevice& device = devices[options.index];
  if (!device.problem.empty())
    fail(ErrorCode::kDevice, "Vulkan{} cannot be used: {}", options.index, device.problem);
  if (options.portable) {
    device.traits.matrix = {};
    device.traits.shared_bytes = 32 << 10;
  }
  return std::make_unique<VulkanBackend>(std::move(device), options.fuse);
}

}  // namespace onebit::gpu::vulkan

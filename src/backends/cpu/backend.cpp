// The CPU's Backend: chooses the kernels, owns the thread pool and creates executors.

#include "backends/cpu/backend.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "backends/cpu/executor.h"
#include "backends/cpu/isa_dispatch.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "os/memory.h"

namespace onebit::cpu {
namespace {

const Kernels& choose_kernels(const std::string& isa) {
  const std::vector<const Kernels*> usable = usable_kernels();
  if (isa.empty() && usable.size() == 1)
    log_warning(
        "there are no tuned kernels for this processor, so the slow reference kernels will run");
  std::string names;
  for (const Kernels* kernels : usable) {
    if (isa.empty() || isa == kernels->name) return *kernels;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels->name);
  }
  fail(ErrorCode::kUnsupported, "instruction set '{}' is not available here; the choices are {}",
       printable(isa), names);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Options& options)
      : pool_(options.threads > 0 ? options.threads : default_thread_count()),
        machine_{choose_kernels(options.isa), pool_, options.fuse} {}

  DeviceInfo info() const override {
    const int threads = pool_.size();
    return {.kind = DeviceKind::kCpu,
            .name = "cpu",
            .description = fmt::format("{} kernels, {} thread{}", machine_.kernels.name, threads,
                                       threads == 1 ? "" : "s"),
            .preferred_rows = kTileTokens * (threads <= 8 ? 2 : 4),
            .batch_invariant = true};
  }

  Support supports(const Program& program, const Op& op) const override {
    const Kernels& kernels = machine_.kernels;
    if (const auto* linear = std::get_if<Linear>(&op)) {
      return {true,
              fmt::format("{}: {}", kernels.name,
                          kernels.matmul(program.weights[linear->weight]->matrix.type)->name)};
    }
    const bool tuned = std::holds_alternative<Attention>(op) ||
                       std::holds_alternative<CacheWrite>(op) ||
                       std::holds_alternative<GatedActivation>(op);
    return {true, tuned ? kernels.name : "portable"};
  }
  bool supports_cache(KvCacheTypes types) const override {
    return types == KvCacheTypes{} || machine_.kernels.cache->quantizes;
  }

  size_t min_expert_bytes(const Program& program) const override {
    return cpu::min_expert_bytes(program, machine_);
  }

  MemoryNeeds needs(const Program& program, const Limits& limits) const override {
    return executor_needs(program, limits, machine_);
  }
  std::unique_ptr<Executor> load(const Program& program, const Limits& limits) override {
    return make_executor(program, limits, machine_);
  }
  size_t available_bytes() const override { return available_host_bytes(); }

  double measure_read_bandwidth(size_t bytes) override {
    constexpr size_t kPiece = 1 << 20;
    const int tasks[] = {static_cast<int>(ceil_div(bytes, kPiece))};
    const HostBuffer buffer(tasks[0] * kPiece);
    os::interleave_pages(buffer.data(), buffer.size(), pool_.size());
    pool_.run(tasks, [&](int, int task, int) {
      std::memset(buffer.data() + task * kPiece, task | 1, kPiece);
    });
    std::vector<uint64_t> checksums(tasks[0]);
    std::vector<double> seconds(9);
    for (double& taken : seconds) {
      const auto start = std::chrono::steady_clock::now();
      pool_.run(tasks, [&](int, int task, int) {
        checksums[task] = machine_.kernels.read(buffer.data() + task * kPiece, kPiece);
      });
      taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(seconds);
    return static_cast<double>(buffer.size()) / seconds[seconds.size() / 2];
  }

 private:
  ThreadPool pool_;
  const Machine machine_;
};

}  // namespace

std::vector<std::string> usable_isas() {
  std::vector<std::string> names;
  for (const Kernels* kernels : usable_kernels()) names.emplace_back(kernels->name);
  return names;
}

std::unique_ptr<Backend> make_backend(const Options& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace onebit::cpu

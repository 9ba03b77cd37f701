#include "engine/state/handoff.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <future>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/process.h"
#include "engine/core/engine.h"
#include "engine/core/lora.h"
#include "os/file.h"

namespace onebit {

// Prefills a prompt for the engine on another device, or in another program.
class PrefillProvider {
 public:
  virtual ~PrefillProvider() = default;

  // Prefills the task's tokens, and writes their KV cache and recurrent state to `file` as a state
  // file. Throws if it cannot, or if `task.stop` is requested.
  virtual void provide(const PrefillTask& task, std::FILE* file) = 0;
};

namespace {

std::shared_ptr<std::FILE> temporary_file() {
  os::Stream file = os::temporary_file();
  if (!file) fail(ErrorCode::kIo, "cannot create a temporary file: {}", std::strerror(errno));
  return file;
}

void write_all(std::FILE* file, const void* data, size_t bytes) {
  if (std::fwrite(data, 1, bytes, file) != bytes || std::fflush(file) != 0)
    fail(ErrorCode::kIo, "cannot write a temporary file: {}", std::strerror(errno));
}

class DeviceProvider final : public PrefillProvider {
 public:
  DeviceProvider(const Model& model, const Plan& plan)
      : backend_(open_device(*plan.state.prefill_device)) {
    const PlanOptions options{.context = plan.limits.context,
                              .cache_types = plan.limits.cache_types,
                              .reads_images = false};
    engine_ = make_engine(model, *backend_, make_plan(model.graph, *backend_, options));
    log_info(fmt::format("prompts: {}, {}", backend_->info().name, backend_->info().description));
  }

  void provide(const PrefillTask& task, std::FILE* file) override {
    engine_->run(
        {.prompt = task.tokens, .max_tokens = 0, .cache_scope = task.scope, .lora = task.lora},
        [&] { return task.stop.stop_requested(); });
    const auto write = [&](std::span<const uint8_t> bytes) {
      write_all(file, bytes.data(), bytes.size());
      return !task.stop.stop_requested();
    };
    if (engine_->state().save(task.tokens, write, task.scope) == 0)
      fail(ErrorCode::kOutOfMemory, "it kept no state");
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Engine> engine_;
};

// Runs a command that reads token ids as a JSON array and writes their state file.
class CommandProvider final : public PrefillProvider {
 public:
  explicit CommandProvider(const StateOptions& options)
      : arguments_(split_command(options.provider)), max_seconds_(options.provider_seconds) {}

  void provide(const PrefillTask& task, std::FILE* file) override {
    const std::shared_ptr<std::FILE> input = temporary_file();
    const std::string json = fmt::format("[{}]\n", fmt::join(task.tokens, ","));
    write_all(input.get(), json.data(), json.size());
    if (std::fseek(input.get(), 0, SEEK_SET) != 0)
      fail(ErrorCode::kIo, "cannot reread a temporary file: {}", std::strerror(errno));
    run_program(arguments_,
                {.input = input.get(),
                 .output = file,
                 .max_bytes = task.file_bytes,
                 .max_seconds = max_seconds_},
                task.stop.get_token());
  }

 private:
  const std::vector<std::string> arguments_;
  const double max_seconds_;
};

std::unique_ptr<PrefillProvider> make_provider(const Model& model, const Plan& plan) {
  if (!plan.state.provider.empty()) return std::make_unique<CommandProvider>(plan.state);
  return std::make_unique<DeviceProvider>(model, plan);
}

}  // namespace

Handoff::Handoff(const Model& model, const Plan& plan) {
  if (!plan.state.provider.empty()) only_lora_ = default_lora_scales(model);
  std::promise<void> started;
  std::future<void> ready = started.get_future();
  thread_ = std::jthread(
      [this, &model, &plan, promise = std::move(started)](const std::stop_token& shutdown) mutable {
        // A device belongs to the thread that opened it, so the provider, which may open one, is
        // made on this thread.
        std::unique_ptr<PrefillProvider> provider;
        try {
          provider = make_provider(model, plan);
        } catch (...) {
          return promise.set_exception(std::current_exception());
        }
        promise.set_value();
        serve(*provider, shutdown);
      });
  ready.get();
}

Handoff::~Handoff() {
  const std::scoped_lock lock(mutex_);
  for (PrefillTask& task : pending_) task.stop.request_stop();
}

void Handoff::serve(PrefillProvider& provider, const std::stop_token& shutdown) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, shutdown, [&] { return !pending_.empty(); })) {
    PrefillTask& task = pending_.front();
    lock.unlock();
    try {
      const std::shared_ptr<std::FILE> file = temporary_file();
      if (!task.stop.stop_requested()) provider.provide(task, file.get());
      task.file = file;
    } catch (const std::exception& error) {
      task.error = error.what();
    }
    lock.lock();
    finished_.splice(finished_.end(), pending_, pending_.begin());
    changed_.notify_all();
  }
}

void Handoff::send(PrefillTask task) {
  const std::scoped_lock lock(mutex_);
  pending_.push_back(std::move(task));
  changed_.notify_all();
}

void Handoff::cancel(uint64_t request_id) {
  const std::scoped_lock lock(mutex_);
  for (PrefillTask& task : pending_) {
    if (task.request_id == request_id) task.stop.request_stop();
  }
}

std::list<PrefillTask> Handoff::collect(bool waits) {
  std::unique_lock lock(mutex_);
  if (waits)
    changed_.wait_for(lock, std::chrono::milliseconds(10), [&] { return !finished_.empty(); });
  return std::exchange(finished_, {});
}

}  // namespace onebit

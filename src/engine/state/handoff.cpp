#include "engine/state/handoff.h"

#include <fmt/format.h>

#include <cstring>
#include <future>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/process.h"
#include "engine/core/engine.h"
#include "os/file.h"

namespace onebit {
namespace {

std::shared_ptr<std::FILE> temporary_file() {
  os::Stream file = os::temporary_file();
  if (!file) fail(ErrorCode::kIo, "cannot create a temporary file: {}", std::strerror(errno));
  return file;
}

void write_all(std::FILE* file, std::span<const uint8_t> bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() && std::fflush(file) == 0)
    return;
  fail(ErrorCode::kIo, "cannot write a temporary file: {}", std::strerror(errno));
}

class DeviceProvider final : public Provider {
 public:
  DeviceProvider(const Model& model, const Plan& plan)
      : backend_(open_device(*plan.state.prefill_device)),
        engine_(model, *backend_,
                make_plan(model.graph, *backend_,
                          {.context = plan.limits.context, .cache_type = plan.limits.cache_type})) {
    log_info(fmt::format("prompts: {}, {}", backend_->info().name, backend_->info().description));
  }

  void provide(const std::vector<Token>& tokens, std::FILE* file, size_t /*bytes*/,
               const std::stop_token& stop) override {
    engine_.run({.prompt = tokens, .max_tokens = 0}, [&] { return stop.stop_requested(); });
    const int saved = engine_.state().save(tokens, [&](std::span<const uint8_t> bytes) {
      write_all(file, bytes);
      return !stop.stop_requested();
    });
    if (saved == 0) fail(ErrorCode::kOutOfMemory, "it kept no state");
  }

 private:
  std::unique_ptr<Backend> backend_;
  Engine engine_;
};

class ProgramProvider final : public Provider {
 public:
  explicit ProgramProvider(const StateOptions& options)
      : arguments_(split_command(options.provider)), seconds_(options.provider_seconds) {}

  void provide(const std::vector<Token>& tokens, std::FILE* file, size_t bytes,
               const std::stop_token& stop) override {
    const std::shared_ptr<std::FILE> input = temporary_file();
    const std::string text = fmt::format("[{}]\n", fmt::join(tokens, ","));
    write_all(input.get(), {reinterpret_cast<const uint8_t*>(text.data()), text.size()});
    if (std::fseek(input.get(), 0, SEEK_SET) != 0)
      fail(ErrorCode::kIo, "cannot reread a temporary file: {}", std::strerror(errno));
    run_program(arguments_,
                {.input = input.get(), .output = file, .max_bytes = bytes, .max_seconds = seconds_},
                stop);
  }

 private:
  const std::vector<std::string> arguments_;
  const double seconds_;
};

}  // namespace

std::unique_ptr<Provider> make_provider(const Model& model, const Plan& plan) {
  if (!plan.state.provider.empty()) return std::make_unique<ProgramProvider>(plan.state);
  return std::make_unique<DeviceProvider>(model, plan);
}

Handoff::Handoff(const Model& model, const Plan& plan) {
  std::promise<void> made;
  std::future<void> ready = made.get_future();
  thread_ = std::jthread(
      [this, &model, &plan, made = std::move(made)](const std::stop_token& ending) mutable {
        std::unique_ptr<Provider> provider;  // a device belongs to the thread that opened it
        try {
          provider = make_provider(model, plan);
        } catch (...) {
          return made.set_exception(std::current_exception());
        }
        made.set_value();
        serve(*provider, ending);
      });
  ready.get();
}

Handoff::~Handoff() {
  const std::scoped_lock lock(mutex_);
  for (Errand& errand : sent_) errand.stop.request_stop();
}

void Handoff::serve(Provider& provider, const std::stop_token& ending) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, ending, [&] { return !sent_.empty(); })) {
    Errand& errand = sent_.front();
    lock.unlock();
    try {
      const std::shared_ptr<std::FILE> file = temporary_file();
      if (!errand.stop.stop_requested())
        provider.provide(errand.tokens, file.get(), errand.bytes, errand.stop.get_token());
      errand.file = file;
    } catch (const std::exception& error) {
      errand.fault = error.what();
    }
    lock.lock();
    done_.splice(done_.end(), sent_, sent_.begin());
    changed_.notify_all();
  }
}

void Handoff::send(uint64_t id, std::vector<Token> tokens, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  sent_.push_back({id, std::move(tokens), bytes});
  changed_.notify_all();
}

void Handoff::cancel(uint64_t id) {
  const std::scoped_lock lock(mutex_);
  for (Errand& errand : sent_) {
    if (errand.id == id) errand.stop.request_stop();
  }
}

std::list<Handoff::Errand> Handoff::collect(bool waits_briefly) {
  std::unique_lock lock(mutex_);
  if (waits_briefly)
    changed_.wait_for(lock, std::chrono::milliseconds(10), [&] { return !done_.empty(); });
  return std::exchange(done_, {});
}

}  // namespace onebit

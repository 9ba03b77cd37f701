#include "npu/supervisor.h"

#include <algorithm>
#include <list>
#include <random>

#include "base/clock.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/core/active_request.h"
#include "hub/settings.h"
#include "models/family.h"
#include "net/http_client.h"
#include "npu/protocol.h"
#include "npu/repack.h"
#include "npu/spelling.h"
#include "os/linux/child.h"

namespace onebit::npu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kContextStep = 512;  // FastFlowLM's context length is a multiple of this

std::string random_word() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

// The folder from which FastFlowLM loads our model, one for each NPU device node. Only the process
// that holds the node's lock uses it.
std::filesystem::path stage_folder(const std::filesystem::path& node) {
  return hub::settings_from_environment().onebit_cache / "npu-v1" /
         fmt::format("stage-{:x}", hash_value(absolute(node)));
}

// One HTTP request to FastFlowLM's server. The response body is appended to `received` as it
// arrives.
class Exchange {
 public:
  Exchange(int port, std::string_view path, std::string json = {})
      : transfer_(
            {.url = fmt::format("http://127.0.0.1:{}{}", port, path),
             .json = std::move(json),
             .receive = [this](const net::Response&, std::string_view piece) { append(piece); },
             .use_proxy = false}) {}

  // Waits briefly for more of the reply. Returns whether any came.
  bool poll() {
    const size_t before = received.size();
    if (transfer_.poll()) end = transfer_.response().failure;
    return received.size() > before;
  }

  std::string received;
  std::optional<std::string> end;  // set when the transfer ends: its error, or "" for success

 private:
  void append(std::string_view piece) {
    constexpr size_t kMaxUnreadBytes = 16 << 20;
    if (received.append(piece).size() > kMaxUnreadBytes)
      fail(ErrorCode::kDevice, "the NPU's runtime sent a line of over {}",
           format_bytes(kMaxUnreadBytes));
  }

  net::Transfer transfer_;
};

// A request that is queued for FastFlowLM or running on it.
struct Job : ActiveRequest {
  using ActiveRequest::ActiveRequest;

  std::string body;          // the JSON for the runtime
  size_t echoed_tokens = 0;  // prompt tokens that FastFlowLM has yet to echo before its reply
};

// Sends one request at a time to FastFlowLM's server, which runs as a child process.
class NpuEngine final : public Engine {
 public:
  NpuEngine(const Model& model, const Diagnosis& machine, const ListedModel& listed_model,
            const Limits& limits, double timeout, const ProgressFn& progress)
      : Engine(model, limits),
        tokenizer_(model.tokenizer),
        name_(machine.runtime.name()),
        opens_thinking_(models::find_architecture(model.graph.architecture)->npu.opens_thinking),
        timeout_(timeout),
        speller_(model, random_word()),
        lock_(machine.node),
        stage_(stage_folder(machine.node), listed_model, tag_, q4nx_folder_of(model.file, progress),
               runtime_tokenizer_files(model.file.metadata,
                                       [&](Token token) { return speller_.respell(token); })),
        port_(os::free_port()),
        // The runtime counts a connection that was cut off as open for ever, so --socket lifts
        // its limit on connections.
        child_({machine.runtime.program, "serve", tag_, "--host", "127.0.0.1", "--port",
                std::to_string(port_), "--ctx-len",
                std::to_string(round_up(limits.context, kContextStep)), "--cors", "0", "--socket",
                "1000000000"},
               stage_.variables(machine.runtime), lock_) {
    await_ready();
  }

  void cancel(RequestId id) override {
    const auto job = std::ranges::find(jobs_, id, &Job::id);
    if (job != jobs_.end()) finish(job, FinishReason::kCancelled);
  }

  bool busy() const override { return !jobs_.empty(); }

  EngineStats stats() const override {
    const int running = jobs_.empty() ? 0 : 1;
    return {.running = running, .waiting = static_cast<int>(jobs_.size()) - running};
  }

  void step() override {
    if (jobs_.empty()) return check_device();
    Job& job = jobs_.front();
    if (job.request.max_tokens == 0) return finish(jobs_.begin(), FinishReason::kLength);
    if (!exchange_) {
      exchange_.emplace(port_, "/v1/chat/completions", job.body);
      job.start_clock();
      heard_ = Clock::now();
    }
    if (exchange_->poll()) heard_ = Clock::now();
    read_events(job);
    if (job.ending) return finish(jobs_.begin(), *job.ending);
    if (exchange_->end) give_up("broke off its reply");
    check_device();
    if (seconds_since(heard_) > timeout_)
      give_up(fmt::format("sent nothing for {} s (see --npu-timeout)", timeout_));
  }

  void check_device() override {
    if (const std::optional<std::string> ending = child_.ending())
      fail(ErrorCode::kDevice, "{} {}", name_, *ending);
  }

 private:
  void enqueue(RequestId id, Request request) override {
    require_servable(request, tokenizer_.size());
    if (request.shift_keep) fail(ErrorCode::kBadInput, "the NPU cannot shift its context");
    const int room = limits_.context - static_cast<int>(request.prompt.size());
    if (room <= 0) {
      fail(ErrorCode::kBadInput,
           "the prompt ({} tokens) exceeds the available context size ({} tokens, less one)",
           request.prompt.size(), limits_.context);
    }
    RuntimeRequest sent{tag_, speller_.write(request.prompt),
                        std::min(request.max_tokens.value_or(room), room)};
    const size_t echoed_tokens = opens_thinking_ ? open_thinking_tokens(request.prompt) : 0;
    sent.think = echoed_tokens > 0;
    std::string body = request_body(sent, request.sampling, tokenizer_.size());
    Job& job = jobs_.emplace_back(id, std::move(request), tokenizer_);
    job.body = std::move(body);
    job.echoed_tokens = echoed_tokens;
  }

  // Polls until the runtime lists our model as loaded. An open port is not enough: the runtime
  // listens before it loads and stays up if the load fails, and another server may have the port.
  void await_ready() {
    const Clock::time_point start = Clock::now();
    std::string fault;
    for (std::optional<Exchange> probe; fault.empty();) {
      if (!probe) probe.emplace(port_, "/api/ps");
      probe->poll();
      if (probe->end && probe->end->empty()) {
        if (loaded_model(probe->received) == tag_) return;
        fault = "could not load the model";
      }
      if (const std::optional<std::string> ending = child_.ending(probe->end ? 50ms : 0ms))
        fault = *ending + " as it started";
      if (probe->end) probe.reset();
      if (seconds_since(start) > timeout_)
        fault = fmt::format("was not ready after {} s (see --npu-timeout)", timeout_);
    }
    fail(ErrorCode::kDevice, "{} {}; the end of its output: {}", name_, fault,
         printable(child_.output(), 4000));
  }

  // For some model families FastFlowLM replaces the end of the prompt with either an open <think>
  // block, which it echoes in its reply, or an empty one. Returns the number of tokens of the open
  // block that ends this prompt, or 0 if an empty block does. Throws for any other ending.
  size_t open_thinking_tokens(std::span<const Token> prompt) const {
    const auto ends_with = [&](std::string_view text) {
      const std::vector<Token> tokens = tokenizer_.encode(text, {.parse_special = true});
      return tokens.size() < prompt.size() && std::ranges::equal(tokens, prompt.last(tokens.size()))
                 ? tokens.size()
                 : 0;
    };
    const size_t open_tokens = ends_with("<think>\n");
    if (open_tokens > 0 || ends_with("<think>\n\n</think>\n\n") > 0) return open_tokens;
    fail(ErrorCode::kUnsupported,
         "for this family the NPU's runtime can only begin an assistant's turn, not continue a "
         "text");
  }

  // Stops a runtime that has misbehaved, and throws.
  [[noreturn]] void give_up(const std::string& how) {
    child_.ending(exchange_->end ? 1000ms : 0ms);  // if it has crashed, report that instead
    check_device();
    child_.stop();
    fail(ErrorCode::kDevice, "{} {}, and was stopped", name_, how);
  }

  // Handles the complete server-sent events that have arrived. An error comes as one JSON object in
  // place of the stream, usually with status 200.
  void read_events(Job& job) {
    constexpr std::string_view kData = "data: ";
    std::string& received = exchange_->received;
    if (received.starts_with('{')) {
      if (exchange_->end == "") handle_event(job, parse_event(received));
      return;
    }
    for (size_t end = 0; !job.ending && (end = received.find('\n')) != std::string::npos;
         received.erase(0, end + 1)) {
      const std::string_view line(received.data(), end);
      if (line.starts_with(kData) && line != "data: [DONE]")
        handle_event(job, parse_event(line.substr(kData.size())));
    }
  }

  void handle_event(Job& job, const RuntimeEvent& event) {
    for (const Token token : speller_.read(event.text)) {
      if (job.echoed_tokens > 0) {
        --job.echoed_tokens;
      } else if (!job.ending) {
        emit(job, token);
      }
    }
    if (job.ending || (event.error.empty() && event.finish.empty())) return;
    if (event.finish == "stop") return emit(job, end_token(job));
    if (event.finish == "length") {
      const int room = limits_.context - job.outcome.prompt_tokens;
      const bool hit_max_tokens = job.request.max_tokens && *job.request.max_tokens <= room;
      return job.end(hit_max_tokens ? FinishReason::kLength : FinishReason::kContext);
    }
    const std::string cause = event.error.empty() ? printable(event.finish) : event.error;
    job.set_failed(fmt::format("{} failed: {}", name_, cause), event.request_at_fault);
  }

  // Whether the request's constraint, if any, permits this token next.
  static bool allows(const Job& job, Token token) {
    const std::span<const uint64_t> mask =
        job.request.constraint ? job.request.constraint->allowed() : std::span<const uint64_t>();
    const size_t word = token / 64;
    return mask.empty() || (word < mask.size() && (mask[word] >> token % 64 & 1) != 0);
  }

  // The runtime does not say which end token it generated, so this picks one that the constraint
  // allows, preferring EOS.
  Token end_token(const Job& job) const {
    const std::span<const Token> ends = tokenizer_.end_tokens();
    const auto allowed =
        std::ranges::find_if(ends, [&](Token token) { return allows(job, token); });
    return allowed == ends.end() || allows(job, *tokenizer_.eos()) ? *tokenizer_.eos() : *allowed;
  }

  void emit(Job& job, Token token) const {
    if (!allows(job, token)) {
      return job.set_failed(
          "the reply left the required format or budget, which the NPU's runtime cannot enforce",
          /*request_at_fault=*/true);
    }
    if (job.request.constraint) job.request.constraint->accept(token);
    job.record_time();
    const auto length = job.outcome.prompt_tokens + std::ssize(job.outcome.tokens) + 1;
    job.emit({.token = token}, /*context_is_full=*/length >= limits_.context);
  }

  void finish(std::list<Job>::iterator job, FinishReason reason) {
    if (job == jobs_.begin()) exchange_.reset();  // the runtime stops when its client disconnects
    std::list<Job> finished;
    finished.splice(finished.end(), jobs_, job);
    job->finish(reason);
  }

  const Tokenizer& tokenizer_;
  const std::string name_;
  const bool opens_thinking_;
  const double timeout_;  // in seconds
  const std::string tag_ = "onebit:" + random_word();
  const Speller speller_;
  const os::DeviceLock lock_;
  const Stage stage_;
  const int port_;
  os::Child child_;
  std::list<Job> jobs_;
  std::optional<Exchange> exchange_;  // the HTTP request of jobs_.front(), the running one
  Clock::time_point heard_;           // when the runtime last sent anything
};

}  // namespace

std::unique_ptr<Engine> make_npu_engine(const Model& model, const Diagnosis& machine,
                                        const ListedModel& listed_model, const Limits& limits,
                                        double timeout_seconds, const ProgressFn& progress) {
  try {
    return std::make_unique<NpuEngine>(model, machine, listed_model, limits, timeout_seconds,
                                       progress);
  } catch (const os::ChildError& error) {
    throw Error(ErrorCode::kDevice, error.what());
  }
}

}  // namespace onebit::npu

#include "npu/supervisor.h"

#include <algorithm>
#include <list>
#include <random>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "hub/settings.h"
#include "net/http_client.h"
#include "npu/protocol.h"
#include "npu/repack.h"
#include "npu/spelling.h"
#include "os/linux/child.h"
#include "tokenizer/text_stream.h"

namespace onebit::npu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kContextStep = 512;  // the runtime's least

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string random_word() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

// Only the holder of a device's lock uses it.
std::filesystem::path stage_folder(const std::filesystem::path& node) {
  return hub::settings_from_environment().onebit_cache / "npu-v1" /
         fmt::format("stage-{:x}", hash_value(absolute(node)));
}

// One request to the runtime, whose reply gathers in `received` as it arrives.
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
  std::optional<std::string> end;  // set once it has ended: why it broke off, or empty

 private:
  void append(std::string_view piece) {
    constexpr size_t kMaxUnreadBytes = 16 << 20;
    if (received.append(piece).size() > kMaxUnreadBytes)
      fail(ErrorCode::kDevice, "the NPU's runtime sent a line of over {}",
           format_bytes(kMaxUnreadBytes));
  }

  net::Transfer transfer_;
};

struct Job {
  uint64_t id = 0;
  Request request;
  std::string body;
  size_t echoed = 0;  // tokens of the prompt that the runtime will send before its reply
  TextStream stream;
  Outcome outcome;
  std::optional<FinishReason> ending;
  Clock::time_point start;
  Clock::time_point first_token;
};

class Supervisor final : public Delegate {
 public:
  Supervisor(const Model& model, const Diagnosis& machine, const Twin& twin, int context,
             double timeout, const ProgressFn& progress)
      : tokenizer_(model.tokenizer),
        name_(machine.runtime.name()),
        opens_thinking_(model.graph.architecture == "qwen35moe"),
        context_(context),
        timeout_(timeout),
        speller_(model, random_word()),
        lock_(machine.node),
        stage_(stage_folder(machine.node), twin, tag_, q4nx_folder_of(model.file, progress),
               runtime_tokenizer_files(model.file.metadata,
                                       [&](Token token) { return speller_.respell(token); })),
        port_(os::free_port()),
        // The runtime never takes a connection that was cut off its count of open ones, hence
        // --socket.
        child_({machine.runtime.program, "serve", tag_, "--host", "127.0.0.1", "--port",
                std::to_string(port_), "--ctx-len", std::to_string(round_up(context, kContextStep)),
                "--cors", "0", "--socket", "1000000000"},
               stage_.variables(machine.runtime), lock_) {
    await_ready();
  }

  void submit(uint64_t id, Request request) override {
    require_servable(request, tokenizer_.size());
    const int room = context_ - static_cast<int>(request.prompt.size());
    if (room <= 0) {
      fail(ErrorCode::kBadInput,
           "the prompt ({} tokens) exceeds the available context size ({} tokens, less one)",
           request.prompt.size(), context_);
    }
    Job job{.id = id, .stream = TextStream(request.stop)};
    Ask ask{tag_, speller_.write(request.prompt),
            std::min(request.max_tokens.value_or(room), room)};
    if (opens_thinking_) settle_thinking(request.prompt, ask, job);
    job.body = request_body(ask, request.sampling, tokenizer_.size());
    job.outcome.prompt_tokens = static_cast<int>(request.prompt.size());
    job.request = std::move(request);
    jobs_.push_back(std::move(job));
  }

  void cancel(uint64_t id) override {
    const auto job = std::ranges::find(jobs_, id, &Job::id);
    if (job != jobs_.end()) finish(job, FinishReason::kCancelled);
  }

  bool busy() const override { return !jobs_.empty(); }

  void step() override {
    if (jobs_.empty()) return check_device();
    Job& job = jobs_.front();
    if (job.request.max_tokens == 0) return finish(jobs_.begin(), FinishReason::kLength);
    if (!exchange_) {
      exchange_.emplace(port_, "/v1/chat/completions", job.body);
      job.start = heard_ = Clock::now();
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
  // The runtime listens before it loads, and stays up if the load fails. The tag also tells it from
  // any other server.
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

  // This family's handler drops the end of the prompt, and puts in its place an open block of
  // thinking, which it also sends, or an empty one.
  void settle_thinking(std::span<const Token> prompt, Ask& ask, Job& job) const {
    const auto ends_with = [&](std::string_view text) {
      const std::vector<Token> tokens = tokenizer_.encode(text, {.parse_special = true});
      return tokens.size() < prompt.size() && std::ranges::equal(tokens, prompt.last(tokens.size()))
                 ? tokens.size()
                 : 0;
    };
    job.echoed = ends_with("<think>\n");
    ask.think = job.echoed > 0;
    if (ask.think || ends_with("<think>\n\n</think>\n\n") > 0) return;
    fail(ErrorCode::kUnsupported,
         "for this family the NPU's runtime can only begin an assistant's turn, not continue a "
         "text");
  }

  [[noreturn]] void give_up(const std::string& how) {
    child_.ending(exchange_->end ? 1000ms : 0ms);  // a death is the better explanation
    check_device();
    child_.stop();
    fail(ErrorCode::kDevice, "{} {}, and was stopped", name_, how);
  }

  // An error comes as one JSON object in place of the stream, usually with status 200.
  void read_events(Job& job) {
    constexpr std::string_view kData = "data: ";
    std::string& received = exchange_->received;
    if (received.starts_with('{')) {
      if (exchange_->end == "") take(job, read_answer(received));
      return;
    }
    for (size_t end = 0; !job.ending && (end = received.find('\n')) != std::string::npos;
         received.erase(0, end + 1)) {
      const std::string_view line(received.data(), end);
      if (line.starts_with(kData) && line != "data: [DONE]")
        take(job, read_answer(line.substr(kData.size())));
    }
  }

  void take(Job& job, const Answer& answer) {
    for (const Token token : speller_.read(answer.text)) {
      if (job.echoed > 0) {
        --job.echoed;
      } else if (!job.ending) {
        emit(job, token);
      }
    }
    if (job.ending || (answer.error.empty() && answer.finish.empty())) return;
    if (answer.finish == "stop") return emit(job, end_token(job));
    if (answer.finish == "length") {
      const int room = context_ - job.outcome.prompt_tokens;
      job.ending = job.request.max_tokens.value_or(room + 1) <= room ? FinishReason::kLength
                                                                     : FinishReason::kContext;
      return deliver(job, {job.outcome.tokens.empty() ? 0 : job.outcome.tokens.back()});
    }
    job.ending = FinishReason::kFailed;
    job.outcome.request_at_fault = answer.request_at_fault;
    job.outcome.error = fmt::format("{} failed: {}", name_,
                                    answer.error.empty() ? printable(answer.finish) : answer.error);
  }

  static bool allows(const Job& job, Token token) {
    const std::span<const uint64_t> mask =
        job.request.constraint ? job.request.constraint->allowed() : std::span<const uint64_t>();
    const size_t word = token / 64;
    return mask.empty() || (word < mask.size() && (mask[word] >> token % 64 & 1) != 0);
  }

  // The runtime does not say which one it was.
  Token end_token(const Job& job) const {
    const std::span<const Token> ends = tokenizer_.end_tokens();
    const auto allowed =
        std::ranges::find_if(ends, [&](Token token) { return allows(job, token); });
    return allowed == ends.end() || allows(job, *tokenizer_.eos()) ? *tokenizer_.eos() : *allowed;
  }

  void emit(Job& job, Token token) {
    Outcome& outcome = job.outcome;
    if (!allows(job, token)) {
      job.ending = FinishReason::kFailed;
      outcome.request_at_fault = true;
      outcome.error =
          "the reply left the required format or budget, which the NPU's runtime cannot enforce";
      return;
    }
    if (job.request.constraint) job.request.constraint->accept(token);
    if (outcome.tokens.empty()) {
      outcome.prompt_seconds = seconds_since(job.start);
      job.first_token = Clock::now();
    } else {
      outcome.generation_seconds = seconds_since(job.first_token);
    }
    outcome.tokens.push_back(token);
    TokenEvent event{token};
    const bool shown =
        !tokenizer_.is_control(token) || std::ranges::count(job.request.shown_tokens, token) > 0;
    if (!tokenizer_.is_end(token) && shown) event.text = job.stream.push(tokenizer_.piece(token));
    if (tokenizer_.is_end(token) || job.stream.stopped()) {
      job.ending = FinishReason::kStop;
    } else if (std::ssize(outcome.tokens) == job.request.max_tokens) {
      job.ending = FinishReason::kLength;
    } else if (outcome.prompt_tokens + std::ssize(outcome.tokens) >= context_) {
      job.ending = FinishReason::kContext;
    }
    outcome.stop_string = job.stream.stopped_by();
    deliver(job, std::move(event), true);
  }

  // Without a new token, there is an event only for text that was held back.
  static void deliver(Job& job, TokenEvent event, bool is_new = false) {
    if (job.ending) event.text += job.stream.finish();
    job.outcome.text += event.text;
    if (job.request.on_token && (is_new || !event.text.empty())) job.request.on_token(event);
  }

  void finish(std::list<Job>::iterator place, FinishReason reason) {
    if (place == jobs_.begin()) exchange_.reset();
    Job job = std::move(*place);
    jobs_.erase(place);
    job.outcome.reason = reason;
    if (job.request.on_finish) job.request.on_finish(std::move(job.outcome));
  }

  const Tokenizer& tokenizer_;
  const std::string name_;
  const bool opens_thinking_;
  const int context_;
  const double timeout_;
  const std::string tag_ = "onebit:" + random_word();
  const Speller speller_;
  const os::DeviceLock lock_;
  const Stage stage_;
  const int port_;
  os::Child child_;
  std::list<Job> jobs_;
  std::optional<Exchange> exchange_;  // the first job's
  Clock::time_point heard_;
};

}  // namespace

std::unique_ptr<Delegate> supervise(const Model& model, const Diagnosis& machine, const Twin& twin,
                                    int context, double timeout_seconds,
                                    const ProgressFn& progress) {
  try {
    return std::make_unique<Supervisor>(model, machine, twin, context, timeout_seconds, progress);
  } catch (const os::ChildError& error) {
    throw Error(ErrorCode::kDevice, error.what());
  }
}

}  // namespace onebit::npu

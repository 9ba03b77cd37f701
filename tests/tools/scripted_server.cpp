// scripted_server MODEL [--template FILE] [--config FILE]: the real server, engine and tokenizer on
// a device whose output and faults a prompt can script.
//
// After position p it predicts the token at p - 7, so it repeats a prompt of eight tokens for ever.
// But where the text holds "say:HEX;", it answers with the bytes of the last of those and ends its
// turn.
//
// Each model of a configuration is MODEL again, and takes as many MiB of the budget as its `model`
// says. One whose `model` is 0 fails to load. One whose `model` ends in "!" finds too little memory
// while any other is loaded.

#include <algorithm>
#include <csignal>
#include <map>
#include <thread>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "server/config.h"
#include "server/server.h"

namespace {

using namespace onebit;
using namespace std::chrono_literals;

constexpr int kPeriod = 8;
constexpr int kMaxInChat = 200;  // a script that a constraint has broken would start again for ever
// What a step does when it meets one of these tokens.
constexpr Token kFault = 40000;
constexpr Token kHang = 40001;
constexpr Token kPause = 40002;  // until SIGUSR1
constexpr Token kNotFinite = 40003;

std::atomic<int> resumptions = 0;
std::atomic<int> loaded_models = 0;
std::atomic<server::Server*> running_server = nullptr;

// The next token of the script, of which the text may already end with a beginning.
std::optional<Token> follow_script(const std::string& text, const Tokenizer& tokenizer) {
  size_t start = text.size();
  size_t end = 0;
  do {  // an answer may itself be a script, which counts once it is whole
    start = start == 0 ? std::string::npos : text.rfind("say:", start - 1);
    if (start == std::string::npos) return std::nullopt;
    end = text.find_first_not_of("0123456789abcdef", start + 4);
  } while (end == std::string::npos || text[end] != ';');
  std::string script;
  for (size_t at = start + 4; at + 1 < end; at += 2)
    script += static_cast<char>(std::stoi(text.substr(at, 2), nullptr, 16));
  size_t said = script.size();
  while (!text.ends_with(std::string_view(script).substr(0, said))) --said;
  return said == script.size() ? *tokenizer.eos()
                               : tokenizer.encode(script.substr(said), {.parse_special = true})[0];
}

class ScriptedExecutor final : public Executor {
 public:
  ScriptedExecutor(const Limits& limits, const Tokenizer& tokenizer)
      : cache_(limits.pages * kPageTokens), tokenizer_(tokenizer), width_(tokenizer.size()) {
    ++loaded_models;
  }
  ~ScriptedExecutor() override { --loaded_models; }

  void submit(const Batch& batch) override { batch_ = &batch; }

  StepResult collect() override {
    const Batch& batch = *batch_;
    for (const Token token : batch.tokens) act_on(token);
    std::this_thread::sleep_for(2ms);
    std::vector<Token> predictions;
    for (const Batch::Sequence& sequence : batch.sequences) {
      const auto slot = [&](int position) -> Token& {
        return cache_[sequence.pages[position / kPageTokens] * kPageTokens +
                      position % kPageTokens];
      };
      for (int row = 0; row < sequence.rows; ++row) {
        const int position = sequence.first_position + row;
        slot(position) = batch.tokens[sequence.first_row + row];
        predictions.push_back(
            slot(position) == kNotFinite ? -1 : slot(std::max(position + 1 - kPeriod, 0)));
      }
      if (predictions.back() < 0 ||
          std::ranges::count(batch.output_rows, sequence.first_row + sequence.rows - 1) == 0)
        continue;
      std::string text;
      for (int position = 0; position < sequence.first_position + sequence.rows; ++position)
        text += tokenizer_.piece(slot(position));
      predictions.back() = follow_script(text, tokenizer_).value_or(predictions.back());
    }
    likeliest_.clear();
    logits_.assign(batch.wants_logits ? batch.output_rows.size() * width_ : 0, 0);
    for (const int32_t row : batch.output_rows) {
      if (batch.wants_logits && predictions[row] >= 0)
        logits_[likeliest_.size() * width_ + predictions[row]] = 100;
      likeliest_.push_back(predictions[row]);
    }
    return {likeliest_, logits_};
  }

 private:
  void act_on(Token token) {
    if (token == kFault) fail(ErrorCode::kDevice, "the scripted device has faulted");
    if (token == kPause) ++pauses_;
    while (token == kHang || resumptions < pauses_) std::this_thread::sleep_for(5ms);
  }

  std::vector<Token> cache_;
  const Tokenizer& tokenizer_;
  size_t width_;
  int pauses_ = 0;
  std::vector<Token> likeliest_;
  std::vector<float> logits_;
  const Batch* batch_ = nullptr;
};

class ScriptedBackend final : public Backend {
 public:
  explicit ScriptedBackend(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  DeviceInfo info() const override { return {.name = "scripted", .preferred_rows = 64}; }
  Support supports(const Program& /*program*/, const Op& /*op*/) const override {
    return {true, {}};
  }
  MemoryNeeds needs(const Program& /*program*/, const Limits& /*limits*/) const override {
    return {};
  }
  std::unique_ptr<Executor> load(const Program& /*program*/, const Limits& limits) override {
    return std::make_unique<ScriptedExecutor>(limits, tokenizer_);
  }
  size_t available_bytes() const override { return 1; }
  double measure_read_bandwidth(size_t /*bytes*/) override { return 0; }

 private:
  const Tokenizer& tokenizer_;
};

void serve(const std::string& path, std::map<std::string, std::string> flags) {
  server::Config config =
      flags.contains("--config") ? server::read_config(flags["--config"]) : server::Config();
  if (config.models.empty())
    config.models.push_back({.name = "scripted", .model = "1", .preload = true});
  const server::ServerOptions options{.http = {.port = 0, .heartbeat = 0.2},
                                      .queue = 2,
                                      .stall_seconds = 1,
                                      .manager = config.manager};
  server::Server server(options);
  const Model model = make_model(open_model_file(path));
  ScriptedBackend backend(model.tokenizer);
  const Plan plan = make_plan(model.graph, backend, {.context = 1 << 16, .sequences = 2});
  server::Service service = server::make_service(
      {.defaults = {.max_tokens =
                        flags.contains("--template") ? std::optional(kMaxInChat) : std::nullopt,
                    .sampling = {.temperature = 0}},
       .template_source = flags.contains("--template") ? read_text_file(flags["--template"]) : ""},
      model);
  set_limits(service, plan.limits);
  server::Models models(config.memory.value_or(SIZE_MAX));
  for (const server::ModelEntry& entry : config.models) {
    service.options.name = entry.name;
    service.options.aliases = entry.aliases;
    const size_t bytes = std::stoul(entry.model) << 20;
    const auto load = [&, bytes, is_greedy = entry.model.ends_with('!')] {
      if (is_greedy && loaded_models > 0) fail(ErrorCode::kOutOfMemory, "the memory is taken");
      if (bytes == 0) fail(ErrorCode::kDevice, "the scripted device has no room");
      auto engine = make_engine(model, backend, plan);
      engine->limit_mixed_steps(16);
      return engine;
    };
    server::HostedModel& hosted = models.add({service, {entry.name, bytes}, load});
    if (entry.preload) hosted.runner.preload();
  }
  running_server = &server;
  std::signal(SIGUSR1, [](int) { ++resumptions; });
  std::signal(SIGTERM, [](int) {
    running_server.load()->request_stop();
  });  // NOLINT(bugprone-signal-handler)
  server.run(models);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc % 2 != 0) return 2;
  try {
    std::map<std::string, std::string> flags;
    for (int i = 2; i < argc; i += 2) flags[argv[i]] = argv[i + 1];
    serve(argv[1], flags);
    return 0;
  } catch (const std::exception& error) {
    log_error(error.what());
    return 1;
  }
}

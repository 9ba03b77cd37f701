// scripted_server MODEL: the real server, engine and tokenizer on a device whose output and faults a prompt can script.
// After position p it predicts the token at p - 7, so it repeats a prompt of eight tokens for ever.

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "server/server.h"

namespace {

using namespace onebit;
using namespace std::chrono_literals;

constexpr int kPeriod = 8;
// What a step does when it meets one of these tokens.
constexpr Token kFault = 40000;
constexpr Token kHang = 40001;
constexpr Token kPause = 40002;  // until SIGUSR1
constexpr Token kNotFinite = 40003;

std::atomic<int> resumptions = 0;
std::atomic<server::Server*> running_server = nullptr;

class ScriptedExecutor final : public Executor {
 public:
  ScriptedExecutor(const Limits& limits, int vocabulary) : cache_(limits.pages * kPageTokens), width_(vocabulary) {}

  StepResult step(const Batch& batch) override {
    for (const Token token : batch.tokens) act_on(token);
    std::this_thread::sleep_for(2ms);
    std::vector<Token> predictions;
    for (const Batch::Sequence& sequence : batch.sequences) {
      const auto slot = [&](int position) -> Token& {
        return cache_[sequence.pages[position / kPageTokens] * kPageTokens + position % kPageTokens];
      };
      for (int row = 0; row < sequence.rows; ++row) {
        const int position = sequence.first_position + row;
        slot(position) = batch.tokens[sequence.first_row + row];
        predictions.push_back(slot(position) == kNotFinite ? -1 : slot(std::max(position + 1 - kPeriod, 0)));
      }
    }
    likeliest_.clear();
    logits_.assign(batch.wants_logits ? batch.output_rows.size() * width_ : 0, 0);
    for (const int32_t row : batch.output_rows) {
      if (batch.wants_logits && predictions[row] >= 0) logits_[likeliest_.size() * width_ + predictions[row]] = 100;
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
  size_t width_;
  int pauses_ = 0;
  std::vector<Token> likeliest_;
  std::vector<float> logits_;
};

class ScriptedBackend final : public Backend {
 public:
  explicit ScriptedBackend(int vocabulary) : vocabulary_(vocabulary) {}

  std::string device() const override { return "scripted"; }
  std::string description() const override { return {}; }
  int preferred_rows() const override { return 64; }
  Support supports(const Program& /*program*/, const Op& /*op*/) const override { return {true, {}}; }
  MemoryNeeds needs(const Program& /*program*/, const Limits& /*limits*/) const override { return {}; }
  std::unique_ptr<Executor> load(const Program& /*program*/, const Limits& limits) override {
    return std::make_unique<ScriptedExecutor>(limits, vocabulary_);
  }
  size_t available_bytes() const override { return 1; }
  double measure_read_bandwidth(size_t /*bytes*/) override { return 0; }

 private:
  int vocabulary_;
};

void serve(const std::string& path) {
  const server::ServerOptions options{.http = {.port = 0, .heartbeat = 0.2},
                                      .model_name = "scripted",
                                      .defaults = {.sampling = {.temperature = 0}},
                                      .queue = 2,
                                      .stall_seconds = 1};
  server::Server server(options);
  const Model model = make_model(open_model_file(path));
  server::Service service = server::make_service(options, model);
  ScriptedBackend backend(model.graph.vocabulary);
  Engine engine(model, backend, make_plan(model.graph, backend, {.context = 1 << 16, .sequences = 2}));
  engine.limit_mixed_steps(16);
  service.limits = engine.limits();
  running_server = &server;
  std::signal(SIGUSR1, [](int) { ++resumptions; });
  std::signal(SIGTERM, [](int) { running_server.load()->request_stop(); });  // NOLINT(bugprone-signal-handler)
  server.run(service, engine);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  try {
    serve(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    log_error(error.what());
    return 1;
  }
}

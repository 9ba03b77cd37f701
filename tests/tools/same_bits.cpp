// Runs one prompt on the CPU in several ways, and fails, naming the way, unless each gives the same
// logits bit for bit.
//
//   same_bits MODEL.gguf...

#include <cstring>
#include <iostream>

#include "base/error.h"
#include "engine/core/device.h"
#include "engine/core/engine.h"

namespace {

using namespace onebit;
using Logits = std::vector<float>;  // the logits after the prompt and each generated token

constexpr int kPromptTokens = 150;  // several pages, and several of the test models' windows

std::vector<Token> prompt(const Model& model, int count, int seed) {
  std::vector<Token> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = (seed + i * i * 7 + i) % model.graph.vocabulary;
  return tokens;
}

class Runner {
 public:
  Runner(const Model& model, int threads, int batch_rows)
      : backend_(open_device({.device = "cpu", .threads = threads})) {
    const PlanOptions options{
        .context = 256, .sequences = 3, .cache_tokens = 2048, .batch_rows = batch_rows};
    engine_ = make_engine(model, *backend_, make_plan(model.graph, *backend_, options));
  }

  void submit(std::vector<Token> tokens, Logits* logits = nullptr, Outcome* outcome = nullptr) {
    Request request{
        .prompt = std::move(tokens), .max_tokens = 6, .ignore_eos = true, .wants_logits = true};
    request.sampling.temperature = 0;
    request.on_token = [logits](const TokenEvent& event) {
      if (logits != nullptr)
        logits->insert(logits->end(), event.logits.begin(), event.logits.end());
    };
    request.on_finish = [outcome](Outcome finished) {
      if (finished.reason == FinishReason::kFailed)
        throw Error(ErrorCode::kBadInput, finished.error);
      if (outcome != nullptr) *outcome = std::move(finished);
    };
    engine_->submit(std::move(request));
  }

  // Runs a request and returns its logits. Requests that were submitted earlier run alongside it.
  Logits run(std::vector<Token> tokens, Outcome* outcome = nullptr) {
    Logits logits;
    submit(std::move(tokens), &logits, outcome);
    while (engine_->busy()) engine_->step();
    return logits;
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Engine> engine_;
};

void check(const std::string& path) {
  const Model model = make_model(open_model_file(path));
  const std::vector<Token> tokens = prompt(model, kPromptTokens, 1);
  const Logits expected = Runner(model, 1, 256).run(tokens);
  const auto require = [&](bool holds, const std::string& what) {
    if (!holds) throw Error(ErrorCode::kBadInput, path + ": " + what);
  };
  const auto compare = [&](const Logits& logits, const std::string& way) {
    require(!logits.empty() && logits.size() == expected.size() &&
                std::memcmp(logits.data(), expected.data(), logits.size() * sizeof(float)) == 0,
            "the logits differ " + way);
  };
  compare(Runner(model, 3, 256).run(tokens), "on three threads");
  compare(Runner(model, 1, 7).run(tokens), "in batches of 7");

  Runner crowded(model, 2, 64);
  crowded.submit(prompt(model, 41, 2));
  crowded.submit(prompt(model, 90, 3));
  compare(crowded.run(tokens), "beside other sequences");

  // A first turn, another request, then the second turn.
  Runner chat(model, 1, 256);
  chat.run({tokens.begin(), tokens.begin() + 110});
  chat.run(prompt(model, 70, 4));
  Outcome outcome;
  compare(chat.run(tokens, &outcome), "after a cached prefix");
  require(outcome.cached_tokens >= 64,
          "only " + std::to_string(outcome.cached_tokens) + " tokens came from the cache");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw Error(ErrorCode::kUsage, "see the top of same_bits.cpp for its arguments");
  for (int i = 1; i < argc; ++i) check(argv[i]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

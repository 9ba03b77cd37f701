#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <sstream>

#include "backends/cpu/thread_pool.h"
#include "base/clock.h"
#include "base/fail.h"
#include "base/memory.h"
#include "cli/commands/bench.h"
#include "cli/commands/peer_bench.h"
#include "cli/output.h"
#include "cli/platform.h"

namespace onebit::cli {
namespace {

using Json = nlohmann::ordered_json;
using Clock = std::chrono::steady_clock;

constexpr size_t kMaxReadBytes = size_t{2} << 30;

// One row of the results: a prefill of `prompt` tokens or a decode of `generation` tokens (the
// other is 0), after `depth` tokens of context, for `parallel` sequences at once.
struct Test {
  int prompt;
  int generation;
  int depth;
  int parallel;

  // The context that one sequence needs. A decode test has a KV cache page to spare, since
  // sequences that finish their prefill first decode ahead of the others before the timing starts.
  int64_t context() const {
    return int64_t{depth} + prompt + generation + (generation > 0 ? kPageTokens + 1 : 0);
  }
};

std::vector<Test> list_tests(const BenchOptions& options) {
  std::vector<Test> tests;
  for (const int parallel : options.parallels) {
    for (const int depth : options.depths) {
      for (const int prompt : options.prompts) tests.push_back({prompt, 0, depth, parallel});
      for (const int generation : options.generations)
        tests.push_back({0, generation, depth, parallel});
    }
  }
  std::erase_if(tests, [](const Test& test) { return test.prompt + test.generation == 0; });
  if (tests.empty()) fail(ErrorCode::kUsage, "nothing to measure: -p and -n are both 0");
  return tests;
}

// `model`, with a context and a KV cache large enough for every test.
ModelOptions sized_for(const std::vector<Test>& tests, ModelOptions model) {
  PlanOptions& options = model.plan;
  for (const Test& test : tests) {
    const int64_t tokens = round_up<int64_t>(test.context(), kPageTokens) * test.parallel;
    if (tokens > 1 << 30)
      fail(ErrorCode::kOutOfMemory, "a test needs a cache of {} tokens", tokens);
    options.context = std::max(options.context, static_cast<int>(test.context()));
    options.sequences = std::max(options.sequences, test.parallel);
    options.cache_tokens = std::max(options.cache_tokens, static_cast<int>(tokens));
  }
  return model;
}

// Runs one test on an engine. Its prompts are random and differ for every sequence and run, so that
// only the Test::depth tokens of earlier context come from the prefix cache.
class Trial {
 public:
  Trial(Engine& engine, int vocabulary, const Test& test, std::mt19937& random)
      : engine_(engine),
        vocabulary_(vocabulary),
        test_(test),
        random_(random),
        histories_(test.parallel) {
    for (std::vector<Token>& history : histories_) {
      if (test.depth == 0) break;
      extend(history, test.depth);
      // Prefills the earlier context (-d) into the prefix cache.
      engine_.run({.prompt = history, .max_tokens = 0});
    }
    measure(std::min(test.generation, 4));  // to warm up
  }

  // Runs the test once, and returns tokens a second over all sequences.
  double measure(int generation) { return test_.prompt > 0 ? prefill() : decode(generation); }

 private:
  void extend(std::vector<Token>& tokens, int count) {
    std::generate_n(std::back_inserter(tokens), count,
                    [&] { return static_cast<Token>(random_() % vocabulary_); });
  }

  Request request_after(std::vector<Token> history, int fresh_tokens) {
    extend(history, fresh_tokens);
    return {.prompt = std::move(history),
            .sampling = {.temperature = 0},
            .ignore_eos = true,
            .checkpoints = test_.depth > 0};
  }

  static void throw_if_failed(const Outcome& outcome) {
    if (outcome.reason == FinishReason::kFailed) throw Error(ErrorCode::kBadInput, outcome.error);
  }

  static double rate(int64_t tokens, Clock::time_point start) {
    return static_cast<double>(tokens) / seconds_since(start);
  }

  double prefill() {
    int64_t tokens = 0;
    for (const std::vector<Token>& history : histories_) {
      Request request = request_after(history, test_.prompt);
      request.max_tokens = 1;
      request.on_finish = [&](const Outcome& outcome) {
        throw_if_failed(outcome);
        tokens += outcome.prompt_tokens - outcome.cached_tokens;
      };
      engine_.submit(std::move(request));
    }
    const Clock::time_point start = Clock::now();
    while (engine_.busy()) engine_.step();
    return rate(tokens, start);
  }

  double decode(int steps) {
    std::vector<int64_t> made(histories_.size());
    std::vector<Engine::RequestId> ids;
    for (size_t i = 0; i < histories_.size(); ++i) {
      Request request = request_after(histories_[i], 1);
      request.on_token = [&made, i](const TokenEvent&) { ++made[i]; };
      request.on_finish = throw_if_failed;
      ids.push_back(engine_.submit(std::move(request)));
    }
    while (std::ranges::count(made, 0) > 0) engine_.step();
    std::ranges::fill(made, 0);
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < steps; ++i) engine_.step();
    const double result = rate(std::accumulate(made.begin(), made.end(), int64_t{0}), start);
    for (const Engine::RequestId id : ids) engine_.cancel(id);
    return result;
  }

  Engine& engine_;
  const int vocabulary_;
  const Test test_;
  std::mt19937& random_;
  std::vector<std::vector<Token>> histories_;
};

std::vector<std::string> peer_command(const BenchOptions& options, const std::string& path,
                                      int threads, const Test& test) {
  std::istringstream words(
      fmt::format("-p {} -n {} -t {} -r 1 -o json {} {}", test.prompt, test.generation,
                  threads > 0 ? threads : cpu::default_thread_count(),
                  test.depth > 0 ? fmt::format("-d {}", test.depth) : "", options.peer_arguments));
  std::vector<std::string> command{options.peer};
  for (std::string word; words >> word;) command.push_back(word);
  if (std::ranges::count(command, "-m") == 0) command.insert(command.end(), {"-m", path});
  return command;
}

double mean(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double deviation(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::pow(value - mean(values), 2);
  return values.size() < 2 ? 0 : std::sqrt(sum / static_cast<double>(values.size() - 1));
}

std::string table_row(const Test& test, const Json& result) {
  std::string name =
      test.prompt > 0 ? fmt::format("pp{}", test.prompt) : fmt::format("tg{}", test.generation);
  if (test.depth > 0) name += fmt::format(" @ d{}", test.depth);
  if (test.parallel > 1) name += fmt::format(" x {}", test.parallel);
  const auto number = [&](const char* key) { return result[key].get<double>(); };
  std::string row = fmt::format(
      "| {:<20} | {:>10.2f} ± {:<8.2f} | {:>8} | {:>9.1f} |", name, number("avg_ts"),
      number("stddev_ts"),
      test.prompt > 0 ? "" : fmt::format("{:.1f}", number("gb_per_s") + number("cache_gb_per_s")),
      number("read_gb_per_s"));
  if (result.contains("peer_avg_ts"))
    row += fmt::format(" {:>13.2f} | {:>5.2f} |", number("peer_avg_ts"), number("ratio"));
  return row + "\n";
}

// The head of the Markdown table. `other` labels the comparison's column: "peer", "vs" or empty.
std::string table_head(std::string_view other) {
  return fmt::format(
      "| {:<20} | {:^21} | {:>8} | read GB/s |{}\n| {:-<20} | {:-<21} | {:-<8} | {:-<9} |{}\n",
      "test", "tokens/s", "GB/s",
      other.empty() ? "" : fmt::format(" {:>4} tokens/s | ratio |", other), "", "", "", "",
      other.empty() ? "" : " ------------- | ----- |");
}

// A loaded model under one set of flags.
struct Configuration {
  Configuration(const ModelOptions& options, const std::vector<Test>& tests)
      : runtime(sized_for(tests, options), platform()) {
    if (runtime.backend() == nullptr)
      fail(ErrorCode::kUnsupported,
           "the NPU's runtime only generates text, for run, chat and serve");
    engine = runtime.load();
  }

  Runtime runtime;
  std::unique_ptr<Engine> engine;
  std::mt19937 random;  // default seed, so that both sides of --vs get the same prompts
};

// Returns the bytes of KV cache that an average step of a decode test reads, with the types at
// their nominal sizes. For a prefill test it is 0.
size_t cache_bytes_per_step(const Program& program, KvCacheTypes types, const Test& test) {
  const auto bytes_of_32 = [](KvCacheType type) {
    return type == KvCacheType::kF16 ? 64 : type == KvCacheType::kQ8 ? 34 : 18;
  };
  size_t bytes = 0;
  for (const Node& node : program.nodes) {
    const auto* attention = std::get_if<Attention>(&node.op);
    if (attention == nullptr || test.generation == 0) continue;
    const KvCache& cache = program.caches[attention->cache];
    const int length = test.depth + test.generation / 2;
    const size_t positions = cache.window != 0 ? std::min(cache.window, length) : length;
    bytes += positions * cache.kv_heads * cache.head_size *
             (bytes_of_32(types.keys) + (cache.latent != 0 ? 0 : bytes_of_32(types.values))) / 32;
  }
  return bytes * test.parallel;
}

// Measures one test `runs` times, and the memory bandwidth between runs. `other`, if set, runs the
// same test on the program or configuration that is compared. The two take turns to go first.
Json measure(Configuration& subject, const Test& test, int runs,
             const std::function<double()>& other) {
  Backend& backend = *subject.runtime.backend();
  const ModelProgram& graph = subject.runtime.model().graph;
  const size_t step_bytes = weight_bytes_per_token(graph.program);
  const size_t cache_bytes =
      cache_bytes_per_step(graph.program, subject.engine->limits().cache_types, test);
  Trial trial(*subject.engine, graph.vocabulary, test, subject.random);
  std::vector<double> ours;
  std::vector<double> theirs;
  std::vector<double> reads;
  for (int run = 0; run < runs; ++run) {
    if (other && run % 2 == 0) theirs.push_back(other());
    ours.push_back(trial.measure(test.generation));
    if (other && run % 2 == 1) theirs.push_back(other());
    if (run == 0 || test.generation > 0) {
      // The cache of streamed experts fills the memory budget, so the bandwidth test reads less.
      const bool streams = subject.engine->limits().expert_bytes > 0;
      const size_t most = streams ? kMaxReadBytes / 16 : kMaxReadBytes;
      reads.push_back(backend.measure_read_bandwidth(
          std::min({step_bytes + cache_bytes, most, backend.available_bytes() / 2})));
    }
  }
  const double steps_per_second = test.generation > 0 ? mean(ours) / test.parallel : 0;
  Json result{{"n_prompt", test.prompt},
              {"n_gen", test.generation},
              {"n_depth", test.depth},
              {"n_parallel", test.parallel},
              {"avg_ts", mean(ours)},
              {"stddev_ts", deviation(ours)},
              {"device", backend.info().name},
              {"gb_per_s", steps_per_second * static_cast<double>(step_bytes) / 1e9},
              {"cache_gb_per_s", steps_per_second * static_cast<double>(cache_bytes) / 1e9},
              {"read_gb_per_s", mean(reads) / 1e9}};
  if (!other) return result;
  result.update({{"peer_avg_ts", mean(theirs)},
                 {"peer_stddev_ts", deviation(theirs)},
                 {"ratio", mean(ours) / mean(theirs)}});
  for (int run = 0; run < runs; ++run) result["ratios"].push_back(ours[run] / theirs[run]);
  return result;
}

}  // namespace

void bench(const ModelOptions& model_options, const BenchOptions& options) {
  const std::vector<Test> tests = list_tests(options);
  const bool with_peer = !options.peer.empty();
  if (sized_for(tests, model_options).plan.sequences > 1 && with_peer) {
    fail(ErrorCode::kUsage, "--against cannot go with -np: llama-bench runs one sequence");
  }
  Configuration subject(model_options, tests);
  std::optional<Configuration> rival;
  if (options.rival) rival.emplace(*options.rival, tests);

  if (options.output == "md") print(table_head(with_peer ? "peer" : rival ? "vs" : ""));
  Json results = Json::array();
  for (const Test& test : tests) {
    std::optional<Trial> rival_trial;
    std::function<double()> other;
    if (rival) {
      rival_trial.emplace(*rival->engine, rival->runtime.model().graph.vocabulary, test,
                          rival->random);
      other = [&] { return rival_trial->measure(test.generation); };
    } else if (with_peer) {
      other = [&] {
        return run_peer_bench(peer_command(options, subject.runtime.model().file.path,
                                           model_options.device.threads, test));
      };
    }
    results.push_back(measure(subject, test, options.runs, other));
    if (options.output == "md") print(table_row(test, results.back()));
  }
  if (options.output == "json") print(results.dump(2) + "\n");
}

}  // namespace onebit::cli

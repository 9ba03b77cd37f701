#include "engine/core/engine.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "backends/cpu/backend.h"
#include "base/error.h"
#include "engine/speculation/drafter.h"
#include "engine/state/state_file.h"
#include "gate/trial.h"
#include "sampling/parameters.h"

namespace onebit::gate {
namespace {

constexpr Token kEnd = 2;

// Adds a SentencePiece tokenizer that has only byte tokens and three special ones.
void add_tokenizer(Metadata& metadata) {
  MetaValue::Strings tokens{"<unk>", "<s>", "</s>"};
  MetaValue::Integers types{2, 3, 3};
  for (int byte = 0; byte < 256; ++byte) {
    tokens.push_back(std::string("<0x") + "0123456789ABCDEF"[byte / 16] +
                     "0123456789ABCDEF"[byte % 16] + ">");
    types.push_back(6);
  }
  metadata.set("tokenizer.ggml.model", MetaValue::string("llama"));
  metadata.set("tokenizer.ggml.scores", MetaValue::f32_array(MetaValue::Reals(tokens.size())));
  metadata.set("tokenizer.ggml.tokens", MetaValue::string_array(tokens));
  metadata.set("tokenizer.ggml.token_type", MetaValue::i32_array(types));
  metadata.set("tokenizer.ggml.bos_token_id", MetaValue::u32(1));
  metadata.set("tokenizer.ggml.eos_token_id", MetaValue::u32(kEnd));
}

Token token_of(int byte) { return 3 + byte; }

// Like a GPU's executor, it returns only each row's top-k logits when the batch allows that.
class TopKExecutor final : public Executor {
 public:
  TopKExecutor(std::unique_ptr<Executor> inner, int& steps)
      : inner_(std::move(inner)), steps_(steps) {}

  void submit(const Batch& batch) override {
    count_ = batch.candidates;
    inner_->submit(batch);
  }
  StepResult collect() override {
    const StepResult whole = inner_->collect();
    if (count_ == 0 || whole.argmax.empty()) return whole;
    const size_t width = whole.logits.size() / whole.argmax.size();
    candidates_.clear();
    for (size_t row = 0; row < whole.argmax.size(); ++row) {
      for (const auto [logit, token] : top_logits(whole.logits.subspan(row * width, width), count_))
        candidates_.push_back({token, logit});
    }
    ++steps_;
    return {.argmax = whole.argmax, .candidates = candidates_};
  }

 private:
  const std::unique_ptr<Executor> inner_;
  int& steps_;
  int count_ = 0;
  std::vector<Candidate> candidates_;
};

// A CPU back end that poses as a GPU. Tests set its memory size, and can take away its attention
// op.
class LimitedDevice final : public Backend {
 public:
  size_t memory = size_t{1} << 30;
  bool has_attention = true;
  bool returns_top_k = false;
  int top_k_steps = 0;
  int loads = 0;

  DeviceInfo info() const override {
    return {
        .kind = DeviceKind::kGpu, .name = "gpu", .description = "limited", .preferred_rows = 48};
  }
  Support supports(const Program& program, const Op& op) const override {
    return has_attention || !std::holds_alternative<Attention>(op)
               ? cpu_->supports(program, op)
               : Support{false, "no such kernel"};
  }
  MemoryNeeds needs(const Program& program, const Limits& limits) const override {
    return cpu_->needs(program, limits);
  }
  std::unique_ptr<Executor> load(const Program& program, const Limits& limits) override {
    ++loads;
    if (returns_top_k)
      return std::make_unique<TopKExecutor>(cpu_->load(program, limits), top_k_steps);
    return cpu_->load(program, limits);
  }
  size_t available_bytes() const override { return memory; }
  double measure_read_bandwidth(size_t bytes) override {
    return cpu_->measure_read_bandwidth(bytes);
  }

 private:
  std::unique_ptr<Backend> cpu_ = cpu::make_backend({.threads = 2});
};

template <class Action>
void expect_error(ErrorCode code, const std::string& words, const Action& action) {
  try {
    action();
    ADD_FAILURE() << "no error with: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
}

class EngineTest : public ::testing::Test {
 protected:
  ModelFile file() {
    ModelFile made = random_model(weights_, {.type = Type::kQ1_0, .tied = false});
    add_tokenizer(made.metadata);
    return made;
  }
  std::unique_ptr<Engine> start(const PlanOptions& options) {
    return make_engine(model_, device_, make_plan(model_.graph, device_, options));
  }

  Request request(int length, int max_tokens, float temperature = 0) {
    Request made{.max_tokens = max_tokens,
                 .sampling = {.temperature = temperature, .seed = 11},
                 .ignore_eos = true};
    for (int i = 0; i < length; ++i)
      made.prompt.push_back(token_of(static_cast<int>(weights_.random()() % 256)));
    return made;
  }

  RandomWeights weights_;
  Model model_ = make_model(file());
  LimitedDevice device_;
};

TEST_F(EngineTest, GivesTheSameTokensAloneCachedBatchedAndPreempted) {
  std::vector<Request> requests;
  std::vector<Outcome> alone;
  const auto single = start({.context = 256});
  for (int i = 0; i < 6; ++i) {
    requests.push_back(request(40 + 17 * i, 70, i % 2 == 0 ? 0.0F : 0.8F));
    alone.push_back(single->run(requests[i]));
    const Outcome cached = single->run(requests[i]);
    EXPECT_EQ(alone[i].cached_tokens, 0);
    EXPECT_EQ(cached.cached_tokens, (39 + 17 * i) / 32 * 32);
    EXPECT_EQ(cached.tokens, alone[i].tokens);
  }
  const auto crowded = start({.context = 256, .sequences = 4});  // too few pages for all
  std::vector<Outcome> together(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].on_finish = [&together, i](Outcome outcome) { together[i] = std::move(outcome); };
    crowded->submit(requests[i]);
  }
  while (crowded->busy()) crowded->step();
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(together[i].tokens, alone[i].tokens);
    EXPECT_EQ(together[i].text, alone[i].text);
  }
  EXPECT_EQ(crowded->stats().pages_in_use, 0);
}

// Runs each test with a dense model, and with a hybrid that has recurrent state and a sliding
// window.
class BothKinds : public EngineTest, public ::testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) model_.graph.program = hybrid_program(weights_, tensors_, Type::kQ1_0);
    std::filesystem::remove_all(folder_);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::deque<Tensor> tensors_;
  const std::filesystem::path folder_ =
      ::testing::TempDir() + "onebit-state-" + std::to_string(getpid());
};

INSTANTIATE_TEST_SUITE_P(, BothKinds, ::testing::Bool(),
                         [](const auto& each) { return each.param ? "hybrid" : "dense"; });

TEST_P(BothKinds, LookupChangesNoTokenAloneOrBatched) {
  const auto plain = start({.context = 256});
  const auto drafting = start({.context = 256,
                               .sequences = 2,
                               .cache_tokens = 512,
                               .speculation = {Speculation::Kind::kLookup}});
  int drafted = 0;
  int accepted = 0;
  for (int i = 0; i < 6; ++i) {
    Request made = request(50, 120, i % 2 == 0 ? 0.0F : 1.0F);
    made.sampling.logit_bias = {{token_of('a'), 101.0F + static_cast<float>(i) / 2},
                                // The text then repeats often, but not always.
                                {token_of('b'), 100}};
    const Outcome wanted = plain->run(made);
    made.on_finish = [&, wanted](const Outcome& outcome) {
      EXPECT_EQ(outcome.tokens, wanted.tokens);
      drafted += outcome.drafted_tokens;
      accepted += outcome.accepted_tokens;
    };
    drafting->submit(made);
    while (i != 3 && drafting->busy()) drafting->step();
  }
  EXPECT_GT(accepted, 20);
  EXPECT_GT(drafted, accepted);
}

TEST_P(BothKinds, ResumesFromDiskAfterARestartAndRecomputesIfTheFileIsDamaged) {
  const PlanOptions options{.context = 512, .state = {.cache_folder = folder_}};
  Request turn = request(300, 5);
  start(options)->run(turn);
  turn.prompt.back() = token_of('x');
  const Outcome cold = start({.context = 512})->run(turn);
  const Outcome resumed = start(options)->run(turn);
  EXPECT_EQ(resumed.cached_tokens, 288);
  EXPECT_EQ(resumed.tokens, cold.tokens);

  const std::filesystem::path path = std::filesystem::directory_iterator(folder_)->path();
  EXPECT_EQ(std::filesystem::status(path).permissions(),
            std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
  std::fstream(path).seekp(-20, std::ios::end).write("damage", 6);
  const Outcome again = start(options)->run(turn);
  EXPECT_EQ(again.cached_tokens, 0);
  EXPECT_EQ(again.tokens, cold.tokens);
  EXPECT_EQ(start(options)->run(turn).cached_tokens, 288);
}

TEST_P(BothKinds, KeepsScopesApartOnDiskAndErasesOneOwners) {
  const PlanOptions options{
      .context = 512, .cache_tokens = 2048, .state = {.cache_folder = folder_}};
  Request turn = request(210, 1);
  const auto cached_after_restart = [&](const CacheScope& scope) {
    turn.cache_scope = scope;
    return start(options)->run(turn).cached_tokens;
  };
  const CacheScope scopes[] = {{}, {.owner = {1}}, {.owner = {1}, .salt = {2}}};
  for (const CacheScope& scope : scopes) EXPECT_EQ(cached_after_restart(scope), 0);
  for (const CacheScope& scope : scopes) EXPECT_EQ(cached_after_restart(scope), 192);
  {
    const auto engine = start(options);
    Request unsaved = request(210, 1);
    unsaved.cache_scope = scopes[1];
    engine->run(unsaved);
    engine->erase_cache({1});
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_), {}), 1);
  for (const CacheScope& scope : scopes)
    EXPECT_EQ(cached_after_restart(scope), scope.owner[0] == 1 ? 0 : 192);
}

TEST_P(BothKinds, SavesEveryTokenOfARequestAndResumesFromItsLastPage) {
  for (const int length : {9, 50}) {
    const auto first = start({.context = 256, .batch_rows = 8});
    first->run(request(250, 1));  // leaves another prompt's KV values in every page
    Request turn = request(length, 6);
    const Outcome outcome = first->run(turn);
    turn.prompt.insert(turn.prompt.end(), outcome.tokens.begin(), outcome.tokens.end());
    const SavedSequence slot{
        {}, {turn.prompt.begin(), turn.prompt.end() - 1}, outcome.resumable_tokens};
    const auto file_from = [&](const std::unique_ptr<Engine>& engine) {
      std::vector<uint8_t> file;
      const int saved = engine->state().save_all(slot, [&](std::span<const uint8_t> bytes) {
        file.insert(file.end(), bytes.begin(), bytes.end());
        return true;
      });
      EXPECT_EQ(saved, length + 5);
      return file;
    };
    const std::vector<uint8_t> file = file_from(first);

    const auto second = start({.context = 256});
    second->state().restore(file);
    EXPECT_EQ(file_from(second), file);
    const Outcome resumed = second->run(turn);
    EXPECT_EQ(resumed.cached_tokens, GetParam() ? length / 32 * 32 : length + 5);
    EXPECT_EQ(resumed.tokens, start({.context = 256})->run(turn).tokens);

    second->erase_cache({});
    second->state().restore(file);
    turn.prompt[length - 2] ^= 1;
    const Outcome forked = second->run(turn);
    EXPECT_EQ(forked.cached_tokens, length / 32 * 32);
    EXPECT_EQ(forked.tokens, start({.context = 256})->run(turn).tokens);
  }
}

TEST_P(BothKinds, KeepsTheDiskCacheWithinItsSize) {
  const size_t one = start({.context = 512})->state().file_bytes(192);
  const PlanOptions options{.context = 512,
                            .state = {.cache_folder = folder_, .cache_bytes = 2 * one + 10}};
  const std::vector<Request> turns{request(210, 1), request(210, 1), request(210, 1)};
  for (const int i : {0, 1, 0, 2}) start(options)->run(turns[i]);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_), {}), 2);
  EXPECT_EQ(start(options)->run(turns[0]).cached_tokens, 192);
  EXPECT_EQ(start(options)->run(turns[1]).cached_tokens, 0);
}

TEST_P(BothKinds, RefusesAStateThatIsCutDamagedOrAnotherModels) {
  const auto engine = start({.context = 256});
  const Request turn = request(110, 0);
  engine->run(turn);
  std::vector<uint8_t> saved;
  const auto keep = [&](std::span<const uint8_t> bytes) {
    saved.insert(saved.end(), bytes.begin(), bytes.end());
    return true;
  };
  ASSERT_EQ(engine->state().save(turn.prompt, keep), 96);
  engine->erase_cache({});
  for (const size_t size : {size_t{0}, size_t{100}, saved.size() - 1}) {
    expect_error(ErrorCode::kBadInput, "cut short",
                 [&] { engine->state().restore(std::span(saved).first(size)); });
  }
  for (const size_t at : {size_t{20}, size_t{50}, saved.size() / 2, saved.size() - 1}) {
    std::vector<uint8_t> damaged = saved;
    damaged[at] ^= 1;
    expect_error(ErrorCode::kBadInput, "damaged", [&] { engine->state().restore(damaged); });
  }
  EXPECT_EQ(engine->state().cached(turn.prompt), 0);
  EXPECT_EQ(engine->stats().pages_in_use, 0);

  const Model other = make_model(file());
  const auto stranger =
      make_engine(other, device_, make_plan(other.graph, device_, {.context = 256}));
  expect_error(ErrorCode::kBadInput, "another model", [&] { stranger->state().restore(saved); });
  EXPECT_EQ(engine->state().restore(saved), 96);
  EXPECT_EQ(engine->run(turn).cached_tokens, 96);
}

TEST_P(BothKinds, PrefillsOnAnotherDeviceOrHereIfTheProviderFails) {
  const Request turn = request(200, 8);
  const Outcome wanted = start({.context = 256})->run(turn);
  const auto engine =
      start({.context = 256,
             .batch_rows = 16,
             .state = {.prefill_device = DeviceOptions{.device = "cpu", .threads = 1}}});
  int steps_with_rows = 0;
  const Outcome handed =
      engine->run(turn, [&] { return (steps_with_rows += engine->stats().running) < 0; });
  EXPECT_EQ(handed.tokens, wanted.tokens);
  EXPECT_LT(steps_with_rows, 12);
  for (const char* command : {"false", "true", "sleep 60", "yes", "/no/such/program"}) {
    EXPECT_EQ(start({.context = 256, .state = {.provider = command, .provider_seconds = 0.1}})
                  ->run(turn)
                  .tokens,
              wanted.tokens)
        << command;
  }
}

TEST_F(EngineTest, EverySamplerGivesTheSameTokensWithDraftsAndADevicesTopK) {
  const auto plain = start({.context = 256});
  device_.returns_top_k = true;
  const auto drafting =
      start({.context = 256,
             .speculation = {
                 .kind = Speculation::Kind::kLookup, .max_draft_tokens = 2, .adapts = false}});
  Request made = request(8, 120, 0.5F);
  made.sampling.top_k = 3;
  const SamplingOptions usual = made.sampling;
  const std::vector<Token> unchanged = plain->run(made).tokens;
  struct Case {
    const char* name;
    double value;
    bool needs_all_logits;  // the sampler runs before top-k
  };
  int accepted = 0;
  for (const Case& each : {Case{"dry_multiplier", 2, true}, Case{"top_n_sigma", 0.3, true},
                           Case{"typical_p", 0.4, false}, Case{"xtc_probability", 0.5, false}}) {
    SamplingOverrides overrides;
    overrides.set(each.name, each.value);
    overrides.set("dry_allowed_length", 1);
    made.sampling = overrides.over(usual);
    device_.top_k_steps = 0;
    const Outcome outcome = drafting->run(made);
    EXPECT_EQ(outcome.tokens, plain->run(made).tokens) << each.name;
    EXPECT_NE(outcome.tokens, unchanged) << each.name;
    EXPECT_EQ(device_.top_k_steps == 0, each.needs_all_logits) << each.name;
    EXPECT_GT(outcome.drafted_tokens, outcome.accepted_tokens) << each.name;
    accepted += outcome.accepted_tokens;
  }
  EXPECT_GT(accepted, 0);
}

TEST(Drafts, GrowWithTheAcceptanceRateAndShrinkWithTheLoad) {
  const RowCost cost(Program{}, false);
  const auto length = [&](double acceptance, int sequences) {
    return best_draft_length(std::vector(16, acceptance), {cost.for_batch_of(sequences)});
  };
  EXPECT_EQ(length(0.2, 1), 0);
  EXPECT_GT(length(0.95, 1), length(0.7, 1));
  EXPECT_GT(length(0.7, 1), 0);
  EXPECT_EQ(length(0.7, 16), 0);
}

TEST_F(EngineTest, SaysWhyAnAnswerEnded) {
  const auto engine = start({.context = 64});
  const auto forced = [&](Token token, int max_tokens) {
    Request made = request(10, max_tokens);
    made.ignore_eos = false;
    made.sampling.logit_bias = {{token, 1000}};
    return made;
  };
  const Outcome limited = engine->run(forced(token_of('a'), 7));
  EXPECT_EQ(limited.reason, FinishReason::kLength);
  EXPECT_EQ(limited.text, "aaaaaaa");

  const Outcome full = engine->run(forced(token_of('a'), 500));
  EXPECT_EQ(full.reason, FinishReason::kContext);
  EXPECT_EQ(full.tokens.size(), 64 - 10 + 1);

  const Outcome ended = engine->run(forced(kEnd, 7));
  EXPECT_EQ(ended.reason, FinishReason::kStop);
  EXPECT_EQ(ended.text, "");

  Request stopping = forced(token_of('a'), 7);
  stopping.stop = {"aaa"};
  const Outcome stopped = engine->run(stopping);
  EXPECT_EQ(stopped.reason, FinishReason::kStop);
  EXPECT_EQ(stopped.text, "");

  EXPECT_EQ(engine->run(forced(token_of(0xE3), 2)).text, "\uFFFD\uFFFD");

  int steps = 0;
  EXPECT_EQ(engine->run(forced(token_of('a'), 50), [&] { return ++steps > 3; }).reason,
            FinishReason::kCancelled);
  EXPECT_EQ(engine->stats().pages_in_use, 0);
}

// A constraint that forces exactly these tokens, and then the end token.
class Script final : public Constraint {
 public:
  explicit Script(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}
  std::span<const uint64_t> allowed() override {
    const Token token = next_ < tokens_.size() ? tokens_[next_] : kEnd;
    mask_ = {};
    mask_[token / 64] = uint64_t{1} << token % 64;
    return mask_;
  }
  void accept(Token /*token*/) override { ++next_; }

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
  std::array<uint64_t, 5> mask_{};
};

TEST_F(EngineTest, StopsAtAStringThatSpellsAControlTokenOrWhenTheCallbackAsks) {
  constexpr Token kBos = 1;  // "<s>"
  const auto engine = start({.context = 64});
  const auto scripted = [&](std::vector<std::string> stop) {
    Request made = request(10, 20);
    made.ignore_eos = false;
    made.stop = std::move(stop);
    made.constraint = std::make_shared<Script>(
        std::vector{token_of('a'), kBos, token_of('b'), kBos, token_of('c'), token_of('d')});
    return made;
  };
  const std::pair<std::string, std::string> cases[] = {
      {"<s>", "a"}, {"<s>c", "ab"}, {"b<s>", "a"}, {"<s>x", "abcd"}, {">", "abcd"}, {"bc", "a"}};
  for (const auto& [stop, text] : cases) {
    const Outcome outcome = engine->run(scripted({stop}));
    EXPECT_EQ(outcome.text, text) << stop;
    EXPECT_EQ(outcome.stop_string.has_value(), text != "abcd") << stop;
  }

  Request ended = scripted({});
  ended.on_token = [](TokenEvent& event) { event.stop = event.text == "b"; };
  const Outcome outcome = engine->run(ended);
  EXPECT_EQ(outcome.reason, FinishReason::kStop);
  EXPECT_EQ(outcome.tokens.size(), 3);
}

TEST_F(EngineTest, ReportsTheProgressOfAPrefillBeforeItsFirstToken) {
  const auto engine = start({.context = 256, .batch_rows = 40});
  Request turn = request(100, 3);
  std::vector<int> seen;
  turn.on_prefill = [&](const PrefillProgress& progress) {
    EXPECT_EQ(progress.total, 100);
    seen.push_back(progress.processed);
    EXPECT_EQ(progress.cached, seen.front());
  };
  turn.on_token = [&](const TokenEvent& event) {
    seen.push_back(-static_cast<int>(event.so_far->tokens.size()));
  };
  engine->run(turn);
  EXPECT_EQ(std::exchange(seen, {}), (std::vector{0, 40, 80, 100, -1, -2, -3}));
  engine->run(turn);
  EXPECT_EQ(seen, (std::vector{96, 100, -1, -2, -3}));
}

TEST_F(EngineTest, RefusesRequestsThatCouldNeverRun) {
  const auto engine = start({.context = 64});
  expect_error(ErrorCode::kBadInput, "(65 tokens) exceeds the available context size (64",
               [&] { engine->submit(request(65, 1)); });
  expect_error(ErrorCode::kBadInput, "empty", [&] { engine->submit(request(0, 1)); });
  expect_error(ErrorCode::kBadInput, "token 259", [&] { engine->submit({.prompt = {1, 259}}); });
  EXPECT_FALSE(engine->busy());
}

TEST_F(EngineTest, FailsRatherThanSampleFromBrokenLogits) {
  ModelFile damaged = file();
  for (Tensor& tensor : damaged.tensors) {
    if (tensor.name == "blk.0.ffn_norm.weight")
      tensor = weights_.floats(tensor.name, 1, 256, std::vector<float>(256, NAN));
  }
  model_ = make_model(std::move(damaged));
  expect_error(ErrorCode::kBadInput, "not finite",
               [&] { start({.context = 64})->run(request(5, 5)); });
}

TEST_F(EngineTest, ChoosesAContextThatFitsAndRefusesOneThatDoesNot) {
  EXPECT_EQ(make_plan(model_.graph, device_, {}).limits.context, 4096);
  device_.memory = make_plan(model_.graph, device_, {.context = 2560}).memory.total();
  const Plan chosen = make_plan(model_.graph, device_, {});
  EXPECT_EQ(chosen.limits.context, 2048);
  EXPECT_TRUE(chosen.fits());
  expect_error(ErrorCode::kOutOfMemory, "context of 4096 tokens: weights",
               [&] { start({.context = 4096}); });
  device_.memory = 1000;
  expect_error(ErrorCode::kOutOfMemory, "a smaller model, or --device cpu", [&] { start({}); });
  EXPECT_EQ(device_.loads, 0);
}

TEST_F(EngineTest, NamesTheOpThatTheDeviceLacks) {
  device_.has_attention = false;
  expect_error(ErrorCode::kUnsupported, "the gpu cannot run attention in layer 0: no such kernel",
               [&] { start({}); });
}

TEST_F(EngineTest, RefusesWhatTheFamilyWouldIgnore) {
  const auto with_key = [&](const std::string& key, const MetaValue& value) {
    ModelFile changed = file();
    changed.metadata.set(key, value);
    make_model(std::move(changed));
  };
  EXPECT_NO_THROW(with_key("qwen3.logit_scale", MetaValue::f32(1)));
  EXPECT_NO_THROW(with_key("general.author", MetaValue::string("anyone")));
  for (const char* key : {"qwen3.logit_scale", "qwen3.attention.sliding_window", "qwen3.unheard_of",
                          "prism.hadamard.version"}) {
    expect_error(ErrorCode::kUnsupported, key, [&] { with_key(key, MetaValue::u32(2)); });
  }
  expect_error(ErrorCode::kUnsupported, "longrope",
               [&] { with_key("qwen3.rope.scaling.type", MetaValue::string("longrope")); });
  expect_error(ErrorCode::kUnsupported, "blk.1.",
               [&] { with_key("qwen3.block_count", MetaValue::u32(1)); });
  expect_error(ErrorCode::kBadInput, "blk.2.attn_norm.weight is missing",
               [&] { with_key("qwen3.block_count", MetaValue::u32(3)); });
  expect_error(ErrorCode::kBadInput, "head_count is 0",
               [&] { with_key("qwen3.attention.head_count", MetaValue::u32(0)); });
  expect_error(ErrorCode::kBadInput, "attn_q.weight has shape [256, 256]",
               [&] { with_key("qwen3.attention.head_count", MetaValue::u32(8)); });
}

}  // namespace
}  // namespace onebit::gate

// The suite Quick reaches every shader and every type's decoder with few pipelines, so that CI can
// run it on a software device. The suite Paths has the shapes at which the tiling changes.

#include <algorithm>

#include "fails_with.h"
#include "gate/trial.h"
#include "gpu/random_program.h"
#include "vulkan/fixture.h"

namespace onebit::gpu::vulkan {
namespace {

using gate::Pattern;

void expect_passed(const gate::Trial& trial) {
  const gate::Result result = trial.result("");
  EXPECT_TRUE(result.passed) << result.detail;
}

void expect_agrees(const Shape& shape, const std::vector<int>& lengths,
                   const std::vector<int>& chunks, const Pattern& pattern = {},
                   const Options& options = {}) {
  const auto backend = vulkan::make_backend(options);
  const RandomProgram model(shape);
  gate::Trial trial(*backend);
  trial.subject = fmt::format(
      "{}, {} wide, {} heads of {}{}{}", type_info(shape.type).name, shape.width, shape.heads,
      shape.head_size, options.portable ? ", portable" : "", options.fuse ? "" : ", unfused");
  trial.compare(model.program(),
                gate::random_texts(trial.weights.random(), lengths, shape.vocabulary), chunks,
                gate::kModelError, pattern);
  expect_passed(trial);
}

using Quick = OnVulkan;
using Paths = OnVulkan;
using enum Mixer;

// A row of logits holds every type's outputs, so each type is judged on its own columns.
void expect_every_type_agrees(int tokens, int chunk) {
  constexpr int kRows = 40;
  constexpr int kColumns = 512;
  const auto backend = make_backend({});
  gate::Trial trial(*backend);
  trial.weights.ternary = false;
  const Tensor input = trial.activations(tokens, kColumns);
  std::deque<Tensor> matrices;
  Builder graph;
  const ValueId in = graph.select_rows(graph.embed(input));
  ValueId all = kNone;
  for (const TypeInfo& info : all_types()) {
    const ValueId out = graph.linear(
        in, matrices.emplace_back(trial.weights.matrix("matrix", info.type, kRows, kColumns)));
    all = all == kNone ? out : graph.join(all, out);
  }
  const Program program = graph.finish(all);
  const auto run = [&](Backend& device) {
    return gate::run_program(device, program, {gate::counting(tokens)}, {.chunk = chunk});
  };
  const gate::Logits got = run(*backend);
  const gate::Logits wanted = run(trial.reference());
  for (const TypeInfo& info : all_types()) {
    const auto own = [&](gate::Logits logits) {
      const int first = static_cast<int>(info.type) * kRows;
      for (auto& row : logits.rows) row = {row.begin() + first, row.begin() + first + kRows};
      return logits;
    };
    EXPECT_LT(gate::worst_error(own(got), own(wanted)), gate::kMatmulError) << info.name;
  }
}

TEST_F(Quick, DecodesEveryType) { expect_every_type_agrees(2, 1); }
TEST_F(Paths, PrefillEveryType) { expect_every_type_agrees(40, 40); }

// The last step has one token, whose context is long enough to be split.
TEST_F(Quick, RunsARotatedHybrid) {
  expect_agrees({.inner = 256, .rotation = 256, .mixers = {kDelta, kGatedAttention}}, {261}, {130},
                {.output_period = 100});
}

TEST_F(Quick, RunsExpertsLatentAttentionAndAScanWithAn8BitCache) {
  expect_agrees({.type = Type::kQ4_K, .inner = 256, .experts = 3, .mixers = {kLatent, kScan}}, {21},
                {20}, {.output_period = 20, .cache_types = gate::kQ8Cache});
}

TEST_F(Quick, CandidatesAreTheGreatestLogits) {
  constexpr int kWidth = 20011;
  const auto backend = make_backend({});
  gate::Trial trial(*backend);
  std::vector<float> logits(kWidth);
  for (float& logit : logits) logit = static_cast<float>(trial.weights.random()() % 3000) - 1500;
  const Tensor table = trial.weights.floats("logits", 1, kWidth, logits);
  Builder graph;
  const Program program = graph.finish(graph.select_rows(graph.embed(table)));
  const auto executor = backend->load(program, {1, 1, 1, kPageTokens, 1});
  std::vector<std::pair<float, int>> wanted(kWidth);
  for (int id = 0; id < kWidth; ++id) wanted[id] = {-logits[id], id};
  std::ranges::sort(wanted);
  const int32_t page[] = {0};
  for (const int count : {1, 40, kMaxCandidates}) {
    const StepResult result = executor->run(
        {.tokens = {0}, .sequences = {{0, 1, 0, page}}, .output_rows = {0}, .candidates = count});
    std::vector<std::pair<float, int>> got;
    for (const Candidate& each : result.candidates) got.emplace_back(-each.logit, each.token);
    std::ranges::sort(got);
    EXPECT_EQ(got, std::vector(wanted.begin(), wanted.begin() + count));
    EXPECT_EQ(result.argmax[0], wanted[0].second);
  }
}

TEST_F(Quick, KeepsWeightsWithinFivePercentOfTheFile) {
  const auto backend = make_backend({});
  for (const TypeInfo& info : all_types()) {
    const Tensor table{"table", {1024, 1024}, {info.type, 1024, 1024}};
    Builder graph;
    const Program program =
        graph.finish(graph.linear(graph.select_rows(graph.embed(table)), table));
    EXPECT_LE(backend->needs(program, {1, 1, 1, kPageTokens, 1}).weights,
              table.matrix.bytes() * 105 / 100)
        << info.name;
  }
}

TEST_F(Quick, RunningOutOfMemoryIsAnErrorThatLeavesItUsable) {
  const RandomProgram model({});
  const auto backend = make_backend({});
  EXPECT_TRUE(fails_with("no room for the key-value cache",
                         [&] { backend->load(model.program(), {1, 1, 1, kPageTokens, 1 << 30}); }));
  EXPECT_GT(backend->measure_read_bandwidth(1 << 16), 0);
}

TEST_F(Paths, AgreeAtEveryBatchSize) {
  for (const bool portable : {false, true}) {
    expect_agrees({.type = Type::kQ2_0, .extras = true}, {300, 2, 7}, {1, 3, 9, 40, 300},
                  {.output_period = 7}, {.portable = portable});
  }
}

TEST_F(Paths, AgreeWithoutFusion) {
  const Options unfused{.fuse = false};
  expect_agrees({.rotation = 256, .window = 40, .mixers = {kDelta, kGatedAttention}}, {70, 3},
                {1, 70}, {}, unfused);
  expect_agrees({.type = Type::kQ8_0, .experts = 3, .mixers = {kLatent, kScan}}, {70, 3}, {1, 70},
                {}, unfused);
}

TEST_F(Paths, AgreeOnWideMatrices) {
  expect_agrees({Type::kQ1_0, 5120, 17408, 16, 1, 64, 301, 1, false, 1024}, {22}, {21},
                {.sequences = 1});
  expect_agrees({.type = Type::kQ4_K, .width = 1024, .inner = 40960, .layers = 1}, {22}, {21});
  expect_agrees(
      {.type = Type::kQ1_0, .width = 1024, .inner = 12288, .vocabulary = 40000, .layers = 1}, {131},
      {130}, {.output_period = 65});
  expect_agrees({.type = Type::kBF16, .rotation = 256}, {22}, {1, 21});
}

TEST_F(Paths, AgreeOnAGatedHeadWithA4BitCache) {
  const auto backend = make_backend({});
  const RandomProgram model({.type = Type::kF16, .layers = 1, .mixers = {kGatedAttention}});
  gate::Trial trial(*backend);
  const KvCacheTypes types{KvCacheType::kF16, KvCacheType::kQ4};
  trial.compare(model.program(), gate::random_texts(trial.weights.random(), {41}, 301), {40},
                gate::cache_error(types), {.cache_types = types});
  expect_passed(trial);
}

TEST_F(Paths, NanLeftInAPageHarmsNoLaterSequence) {
  constexpr int kWidth = 64;
  gate::RandomWeights weights;
  std::vector<float> table(2 * kWidth, 1);
  std::fill_n(table.begin(), kWidth, NAN);
  const Tensor tensor = weights.floats("table", 2, kWidth, table);
  Builder graph;
  const ValueId x = graph.embed(tensor);
  const Program program = graph.finish(graph.select_rows(graph.attention(x, x, x, kWidth, 1)));
  const auto backend = make_backend({});
  const auto executor = backend->load(program, {kPageTokens, 1, 1, kPageTokens, 1});
  const int32_t page[] = {0};
  const auto likeliest = [&](int token, int rows, int position) {
    return executor->run({std::vector(rows, token), {{0, rows, position, page}}, {rows - 1}})
        .argmax[0];
  };
  EXPECT_EQ(likeliest(0, kPageTokens, 0), -1);
  EXPECT_EQ(likeliest(1, 9, 0), 0);
  EXPECT_EQ(likeliest(1, 1, 9), 0);
}

}  // namespace
}  // namespace onebit::gpu::vulkan

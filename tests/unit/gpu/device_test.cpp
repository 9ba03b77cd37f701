// What only the GPU back end has: its switches, its kernels for each size of batch, and its
// failures.

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <thread>

#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "base/error.h"
#include "gpu/random_program.h"

namespace onebit::gpu {
namespace {

// The error allowed in a row of logits, relative to its norm: ten FP16 roundings.
constexpr double kTolerance = 0.005;
constexpr int kSequencePages = 24;
constexpr Limits kLimits{.rows = 600,
                         .outputs = 80,
                         .sequences = 40,
                         .context = kSequencePages * kPageTokens,
                         .pages = 40 * kSequencePages,
                         .window_pages = 40 * kSequencePages,
                         .slots = 80};

using Script = std::vector<std::vector<int>>;  // for each step, the rows of each sequence
using Logits = std::vector<std::vector<float>>;

// Each kind of matmul and of attention, from an empty cache to one that is split between blocks.
const Script kShortScript = {{1},
                             {1, 1},
                             {2, 1, 1},
                             {4},
                             {9},
                             {70, 0, 3},
                             {1},
                             {3, 2},
                             std::vector(8, 1),
                             std::vector(20, 1),
                             std::vector(40, 1)};
const Script kLongScript = {{300, 1}, {1}, {290, 140, 1}, {1}, {1, 1, 1}, {3}};

Logits play(Backend& backend, const Program& program, const Script& script,
            KvCacheTypes types = {}) {
  Limits limits = kLimits;
  limits.cache_types = types;
  const auto executor = backend.load(program, limits);
  const int vocabulary = program.values[program.logits].width;
  std::vector<int32_t> pages(kLimits.pages);
  for (int i = 0; i < kLimits.pages; ++i) pages[i] = i * 7 % kLimits.pages;
  std::vector<int32_t> slots(kLimits.slots);
  std::iota(slots.begin(), slots.end(), 0);
  std::vector<int> lengths(kLimits.sequences);
  std::mt19937 random(2);
  Logits logits;
  for (const std::vector<int>& step : script) {
    Batch batch;
    for (size_t s = 0; s < step.size(); ++s) {
      if (step[s] == 0) continue;
      const auto first = static_cast<int>(batch.tokens.size());
      const auto table = std::span(pages).subspan(s * kSequencePages, kSequencePages);
      // The state after the last row goes to the slot that the sequence started from, and the one
      // before to a spare.
      const size_t kept = program.states.empty() ? 0 : std::min(step[s], 2);
      batch.sequences.push_back({first, step[s], lengths[s], table, table,
                                 lengths[s] > 0 ? slots[2 * s + 1] : -1,
                                 std::span(slots).subspan(2 * s + 2 - kept, kept)});
      for (int i = 0; i < step[s]; ++i) {
        batch.tokens.push_back(static_cast<int32_t>(random() % vocabulary));
        if ((step[s] - 1 - i) % 7 == 0) batch.output_rows.push_back(first + i);
      }
      lengths[s] += step[s];
    }
    const StepResult result = executor->run(batch);
    for (size_t i = 0; i < batch.output_rows.size(); ++i) {
      const auto row = result.logits.subspan(i * vocabulary, vocabulary);
      EXPECT_EQ(result.argmax[i], std::ranges::max_element(row) - row.begin());
      logits.emplace_back(row.begin(), row.end());
    }
  }
  return logits;
}

Logits play(const Options& options, const Program& program, const Script& script,
            KvCacheTypes types = {}) {
  return play(*make_backend(options), program, script, types);
}

void expect_close(const Logits& got, const Logits& wanted, std::string_view path,
                  double tolerance = kTolerance) {
  for (size_t row = 0; row < wanted.size(); ++row) {
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < wanted[row].size(); ++i) {
      error += std::pow(got[row][i] - wanted[row][i], 2);
      size += std::pow(wanted[row][i], 2);
    }
    ASSERT_LT(std::sqrt(error / size), tolerance) << path << ", output " << row;
  }
}

void expect_every_path_agrees(const Shape& shape, const Script& script) {
  SCOPED_TRACE(testing::Message() << type_info(shape.type).name << ", " << shape.width << " wide, "
                                  << shape.heads << " heads of " << shape.head_size << ", rotation "
                                  << shape.rotation << ", mixer "
                                  << static_cast<int>(shape.mixers[0]) << ", experts "
                                  << shape.experts);
  const RandomProgram model(shape);
  const Program& program = model.program();
  const Logits reference = play(*cpu::make_backend({.isa = "reference"}), program, script);
  const Logits usual = play(Options{}, program, script);
  expect_close(usual, reference, "usual");
  expect_close(play({.resident = false}, program, script), reference, "launch chain");
  expect_close(play({.fuse = false}, program, script), reference, "unfused");
  expect_close(play({.portable = true}, program, script), reference, "portable");
  EXPECT_TRUE(play({.replay = false}, program, script) == usual);
  EXPECT_TRUE(play(Options{}, program, script) == usual);
}

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const Survey found = survey(); found.names.empty())
      GTEST_SKIP() << "needs a GPU: " << found.why_none;
  }
};

TEST_F(Gpu, EveryPathAgreesForEveryType) {
  for (const TypeInfo& info : all_types()) {
    expect_every_path_agrees({.type = info.type, .extras = static_cast<int>(info.type) % 2 == 0},
                             kShortScript);
  }
}

// Enough outputs that a step of 256 tokens takes the GEMM with the widest tile.
TEST_F(Gpu, WidePrefillAgreesForEveryType) {
  for (const TypeInfo& info : all_types()) {
    SCOPED_TRACE(info.name);
    RandomTensors tensors;
    Builder builder;
    const ValueId x = builder.embed(tensors.make(Type::kF16, 16000, 256, 1));
    const Program program = builder.finish(
        builder.select_rows(builder.linear(x, tensors.make(info.type, 16000, 256, 0.1F))));
    expect_close(play(Options{}, program, {{250}}), play({.portable = true}, program, {{250}}),
                 "usual");
  }
}

TEST_F(Gpu, EveryPathAgreesForOddHeads) {
  for (const auto& [heads, kv_heads, size] :
       {std::tuple{9, 3, 64}, {8, 1, 128}, {2, 2, 128}, {14, 2, 80}, {6, 1, 256}, {12, 1, 16}}) {
    expect_every_path_agrees({Type::kQ8_0, 96, 160, heads, kv_heads, size}, kLongScript);
  }
}

TEST_F(Gpu, EveryPathAgreesWhenWeightsOutgrowSharedMemory) {
  for (const Type type :
       {Type::kQ1_0, Type::kQ2_0, Type::kTQ1_0, Type::kQ4_K, Type::kIQ2_XXS, Type::kF32}) {
    expect_every_path_agrees({.type = type, .width = 2304, .inner = 17408, .layers = 1},
                             {{1}, {3}, {5}, {8}, {9}});
  }
}

TEST_F(Gpu, EveryPathAgreesForEveryKindOfLayer) {
  using enum Mixer;
  for (const Type type : {Type::kQ1_0, Type::kQ2_0, Type::kPTQ1_0, Type::kQ4_K, Type::kQ8_0}) {
    for (const int rotation : {0, 256})
      expect_every_path_agrees(
          {.type = type, .rotation = rotation, .mixers = {kDelta, kGatedAttention}}, kShortScript);
    expect_every_path_agrees({.type = type, .layers = 1, .experts = 3}, kShortScript);
  }
  expect_every_path_agrees({.head_size = 256, .window = 270, .mixers = {kGatedAttention, kDelta}},
                           kLongScript);
  expect_every_path_agrees({.heads = 10, .mixers = {kLatent, kScan}}, kLongScript);
  expect_every_path_agrees(
      {.heads = 2, .kv_heads = 1, .head_size = 512, .layers = 1, .window = 100}, kLongScript);
}

// Enough heads that prefill takes the tiled kernels of 64 and of 80 queries, beside decode.
TEST_F(Gpu, EveryPathAgreesForWidePrefill) {
  for (const int heads : {6, 20, 32}) {
    expect_every_path_agrees({.heads = heads, .layers = 1, .mixers = {Mixer::kLatent}},
                             kLongScript);
  }
  for (const auto& [size, window] : {std::pair{512, 0}, {512, 100}, {320, 37}}) {
    expect_every_path_agrees({.type = Type::kQ8_0,
                              .heads = 10,
                              .kv_heads = 2,
                              .head_size = size,
                              .layers = 1,
                              .window = window},
                             kLongScript);
  }
}

TEST_F(Gpu, EveryPathAgreesForScans) {
  for (const bool extras : {false, true}) {
    expect_every_path_agrees({.type = Type::kQ8_0, .extras = extras, .mixers = {Mixer::kScan}},
                             kShortScript);
  }
}

TEST_F(Gpu, EveryPathAgreesForWideRotations) {
  for (const auto& [block, width, inner] :
       {std::tuple{1024, 5120, 17408}, {4096, 4096, 24576}, {32, 256, 512}}) {
    expect_every_path_agrees(
        {Type::kQ2_0, width, inner, std::max(4, block / 64), 1, 64, 301, 1, false, block},
        {{1}, {3}, {5}});
  }
}

// The resident kernel splits a long context between blocks and a short one not. Its tags repeat
// every other step, so what one step leaves must not pass for the result of a later one.
TEST_F(Gpu, EveryPathAgreesWhenLongAndShortContextsTakeTurns) {
  const Script script = {{500, 3}, {1}, {0, 1},   {1},    {0, 1}, {0, 1},
                         {1},      {1}, {0, 290}, {0, 1}, {1}};
  expect_every_path_agrees({.type = Type::kQ8_0, .heads = 20, .head_size = 128}, script);
  expect_every_path_agrees({.type = Type::kQ8_0, .heads = 10, .mixers = {Mixer::kLatent}}, script);
}

// Each kernel that reads a quantized KV cache is near the FP16 result, by that type's precision.
TEST_F(Gpu, EveryAttentionKernelReadsQuantizedCaches) {
  using enum KvCacheType;
  constexpr Type kType = Type::kQ8_0;
  for (const Shape& shape :
       {Shape{.type = kType, .head_size = 128, .layers = 1},
        {.type = kType, .heads = 6, .head_size = 80, .layers = 1, .window = 270},
        {.type = kType, .head_size = 256, .layers = 1, .mixers = {Mixer::kGatedAttention}},
        {.type = kType, .heads = 10, .head_size = 512, .layers = 1},
        {.type = kType, .heads = 20, .layers = 1, .mixers = {Mixer::kLatent}}}) {
    const RandomProgram model(shape);
    const Logits wanted = play(Options{}, model.program(), kLongScript);
    for (const KvCacheTypes types : {KvCacheTypes{kQ8, kQ8}, {kQ4, kQ4}, {kQ4, kF16}, {kQ8, kQ4}}) {
      SCOPED_TRACE(testing::Message() << "heads of " << shape.head_size << ", " << describe(types));
      const double tolerance = std::max(types.keys, types.values) == kQ8 ? 0.012 : 0.15;
      for (const Options& options :
           {Options{}, {.resident = false}, {.fuse = false}, {.portable = true}})
        expect_close(play(options, model.program(), kLongScript, types), wanted, "quantized",
                     tolerance);
    }
  }
}

// Steps that follow each other quickly are queued ahead. A pause lets the queued launch expire, and
// a step of another kind cancels it.
TEST_F(Gpu, QueuedStepsGiveTheSameTokens) {
  const RandomProgram model({.mixers = {Mixer::kDelta, Mixer::kAttention}});
  const auto backend = make_backend({});
  const auto decode = [&](auto pause_before) {
    const auto executor = backend->load(model.program(), kLimits);
    std::vector<int32_t> pages(kSequencePages);
    std::iota(pages.begin(), pages.end(), 0);
    const int32_t slot[] = {0};
    std::vector<float> results;
    for (int step = 0, position = 0; step < 300; ++step) {
      const int rows = step % 90 == 89 ? 2 : 1;
      Batch batch{std::vector(rows, step),
                  {{0, rows, position, pages, pages, step > 0 ? 0 : -1, slot}},
                  {rows - 1}};
      batch.wants_logits = step >= 200;
      batch.candidates = step < 280 ? 1 : 0;
      std::this_thread::sleep_for(std::chrono::microseconds(pause_before(step)));
      const StepResult result = executor->run(batch);
      results.push_back(static_cast<float>(result.argmax[0]));
      for (const Candidate& each : result.candidates) results.push_back(each.logit);
      results.insert(results.end(), result.logits.begin(), result.logits.end());
      position += rows;
    }
    return results;
  };
  const std::vector<float> never_queued = decode([](int) { return 1000; });
  EXPECT_TRUE(decode([](int) { return 0; }) == never_queued);
  EXPECT_TRUE(decode([](int step) { return step % 20 == 19 ? step : 0; }) == never_queued);
}

TEST_F(Gpu, CandidatesAreTheGreatestLogits) {
  for (const int vocabulary : {130, 20011}) {
    const RandomProgram model({.vocabulary = vocabulary, .layers = 1});
    const auto backend = make_backend({});
    const auto executor = backend->load(model.program(), kLimits);
    const int32_t page[] = {0};
    Batch batch{{5, 6, 7, 8, 9}, {{0, 5, 0, page}}, {0, 1, 2, 3, 4}};
    const auto all = executor->run(batch).logits;
    const std::vector<float> logits(all.begin(), all.end());
    for (const int count : {1, 40, kMaxCandidates}) {
      batch.candidates = count;
      const StepResult result = executor->run(batch);
      ASSERT_EQ(result.candidates.size(), 5 * count);
      for (int row = 0; row < 5; ++row) {
        std::vector<std::pair<float, int>> wanted;
        std::vector<std::pair<float, int>> got;
        wanted.reserve(vocabulary);
        for (int id = 0; id < vocabulary; ++id)
          wanted.emplace_back(-logits[row * vocabulary + id], id);
        for (const Candidate& each : result.candidates.subspan(row * count, count))
          got.emplace_back(-each.logit, each.token);
        std::ranges::sort(wanted);
        std::ranges::sort(got);
        wanted.resize(count);
        EXPECT_EQ(got, wanted);
      }
    }
  }
}

// Small enough for compute-sanitizer, and it reaches every kernel that computes a step.
TEST_F(Gpu, EveryPathAgreesOnSmallModels) {
  const Script script = {{260, 1}, {1}, {2, 1}, {7}};
  expect_every_path_agrees(
      {.type = Type::kQ1_0, .heads = 2, .kv_heads = 1, .head_size = 128, .layers = 1}, script);
  expect_every_path_agrees(
      {.type = Type::kQ2_0, .width = 576, .inner = 64, .layers = 1, .extras = true}, script);
  expect_every_path_agrees(
      {.type = Type::kF16, .width = 37, .inner = 75, .head_size = 48, .layers = 1}, script);
  for (const Type type : {Type::kQ4_K, Type::kTQ1_0}) {  // so wide that the rings are refilled
    expect_every_path_agrees({.type = type, .inner = 40960, .layers = 1}, {{1}, {20}});
  }
}

TEST_F(Gpu, EveryPathAgreesOnSmallModelsWithState) {
  using enum Mixer;
  const Script script = {{70, 1}, {1}, {2, 1}, {1, 1, 1, 1, 1}};
  expect_every_path_agrees({.rotation = 256, .window = 40, .mixers = {kDelta, kGatedAttention}},
                           script);
  expect_every_path_agrees(
      {.type = Type::kQ4_K, .inner = 256, .experts = 3, .mixers = {kLatent, kScan}}, script);
}

TEST_F(Gpu, NanLeftInAPageHarmsNoLaterSequence) {
  constexpr int kWidth = 64;
  std::vector<float> table(2 * kWidth, 1);
  std::fill_n(table.begin(), kWidth, std::numeric_limits<float>::quiet_NaN());
  const Tensor tensor{"table",
                      {kWidth, 2},
                      {Type::kF32, 2, kWidth, reinterpret_cast<const uint8_t*>(table.data())}};
  Builder builder;
  const ValueId x = builder.embed(tensor);
  const Program program =
      builder.finish(builder.select_rows(builder.attention(x, x, x, kWidth, 1)));
  const auto backend = make_backend({});
  const auto executor = backend->load(program, kLimits);
  const int32_t page[] = {0};
  const auto likeliest = [&](int token, int rows, int position) {
    return executor->run({std::vector(rows, token), {{0, rows, position, page}}, {rows - 1}})
        .argmax[0];
  };
  EXPECT_EQ(likeliest(0, kPageTokens, 0), -1);
  EXPECT_EQ(likeliest(0, 1, 0), -1);
  EXPECT_EQ(likeliest(1, 9, 0), 0);
  EXPECT_EQ(likeliest(1, 1, 9), 0);
  EXPECT_EQ(likeliest(1, 2, 10), 0);
}

template <class Action>
Error error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorCode::kUsage, "nothing was thrown"};
}

TEST_F(Gpu, RunningOutOfMemoryIsAnErrorThatLeavesItUsable) {
  const RandomProgram model({});
  const auto backend = make_backend({});
  Limits limits = kLimits;
  limits.pages = 1 << 30;
  const Error error = error_of([&] { backend->load(model.program(), limits); });
  EXPECT_EQ(error.code(), ErrorCode::kOutOfMemory);
  EXPECT_NE(std::string(error.what()).find("key-value cache"), std::string::npos) << error.what();
  EXPECT_EQ(play(*backend, model.program(), {{1}}).size(), 1);
}

// A fault spoils the process's use of the device, so it happens in a child. A page far outside the
// pool causes it.
TEST_F(Gpu, AKernelFaultIsAnError) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fault = [] {
    const RandomProgram model({});
    const auto backend = make_backend({});
    const auto executor = backend->load(model.program(), kLimits);
    const int32_t page[] = {1 << 30};
    const Error error = error_of([&] { executor->run({{0}, {{0, 1, 0, page}}, {0}}); });
    std::fputs(error.what(), stderr);
    return error.code() == ErrorCode::kDevice ? 0 : 1;
  };
  EXPECT_EXIT(std::exit(fault()), testing::ExitedWithCode(0), "the GPU failed.*illegal");
}

TEST(AbsentGpu, IsAnErrorThatSaysWhy) {
  const Survey found = survey();
  const Error error =
      error_of([&] { make_backend({.index = static_cast<int>(found.names.size())}); });
  EXPECT_EQ(error.code(), ErrorCode::kDevice);
  EXPECT_EQ(found.names.empty(), !found.why_none.empty());
  EXPECT_NE(
      std::string(error.what()).find(found.names.empty() ? found.why_none : "there is no GPU"),
      std::string::npos);
}

}  // namespace
}  // namespace onebit::gpu

// One suite for every back end and instruction set, each judged against the float reference.

#include <gtest/gtest.h>

#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "gate/gate.h"
#include "gate/harness.h"
#include "gate/trial.h"
#include "graph/builder.h"
#include "models/registry.h"

namespace onebit::gate {
namespace {

std::vector<std::string> devices() {
  std::vector<std::string> names = cpu::usable_isas();
  names.pop_back();  // the reference
  names.insert(names.end(), {"gpu", "gpu_portable"});
  return names;
}

class OnDevice : public ::testing::Test {
 protected:
  void open(const std::string& device) {
    const bool on_gpu = device.starts_with("gpu");
    if (on_gpu && gpu::survey().names.empty()) GTEST_SKIP() << "no GPU: " << gpu::survey().why_none;
    backend_ = on_gpu ? gpu::make_backend({.portable = device == "gpu_portable"})
                      : cpu::make_backend({.isa = device, .threads = 2});
  }

  std::unique_ptr<Backend> backend_;
};

// A test for each check, so that a filter can leave out those that take an emulator too long.
class Gate : public OnDevice,
             public ::testing::WithParamInterface<std::tuple<std::string, size_t>> {
  void SetUp() override { open(std::get<0>(GetParam())); }
};

TEST_P(Gate, Passes) {
  const Result result = check_op(*backend_, std::get<1>(GetParam()));
  EXPECT_TRUE(result.passed) << result.detail;
}

INSTANTIATE_TEST_SUITE_P(, Gate,
                         ::testing::Combine(::testing::ValuesIn(devices()),
                                            ::testing::Range<size_t>(0, op_check_names().size())),
                         [](const auto& each) {
                           std::string name = std::get<0>(each.param) + " " +
                                              op_check_names()[std::get<1>(each.param)];
                           std::ranges::replace_if(
                               name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
                           return name;
                         });

class Device : public OnDevice, public ::testing::WithParamInterface<std::string> {
  void SetUp() override { open(GetParam()); }
};

TEST_P(Device, KeepsWeightsWithinFivePercentOfTheFile) {
  RandomWeights weights;
  for (const TypeInfo& info : all_types()) {
    const Tensor table = weights.matrix("table", info.type, 1024, 1024);
    Builder graph;
    const Program program =
        graph.finish(graph.linear(graph.select_rows(graph.embed(table)), table));
    const size_t resident = backend_->needs(program, {1, 1, 1, 32, 1}).weights;
    EXPECT_LE(resident, table.matrix.bytes() * 105 / 100) << info.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, Device, ::testing::ValuesIn(devices()),
                         [](const auto& each) { return each.param; });

class Cpu : public ::testing::TestWithParam<std::string> {
 protected:
  static Logits run(const Program& program, const std::vector<Tokens>& texts, int threads,
                    bool fuse, Pattern pattern) {
    return run_program(*cpu::make_backend({GetParam(), threads, fuse}), program, texts, pattern);
  }

  RandomWeights weights_;
};

// Batch invariance of a single matmul, which is quick enough for QEMU. The token counts reach every
// remainder of every kernel's tile.
TEST_P(Cpu, GivesAMatmulTheSameBitsForAnyNumberOfTokens) {
  for (const TypeInfo& info : all_types()) {
    SCOPED_TRACE(info.name);
    const Tensor input = weights_.matrix("input", Type::kF32, 13, 1280);
    const Tensor matrix = weights_.matrix("matrix", info.type, 70, 1280);
    Builder graph;
    const Program program =
        graph.finish(graph.linear(graph.select_rows(graph.embed(input)), matrix));
    const Logits alone = run(program, {counting(13)}, 1, true, {.chunk = 1});
    for (const int chunk : {5, 7, 9})
      EXPECT_TRUE(run(program, {counting(13)}, 1, true, {.chunk = chunk}) == alone);
  }
}

TEST_P(Cpu, GivesTheSameBitsForAnyThreadsBatchChunkingAndFusion) {
  for (const TypeInfo& info : all_types()) {
    if (GetParam() == "reference" && info.type != Type::kF32) continue;
    if (GetParam() == "sse2" && info.type != Type::kQ1_0)
      continue;  // SSE2 is slow, and only its matmuls differ from SSSE3's, so one type is enough.
    SCOPED_TRACE(info.name);
    const ModelFile file = random_model(
        weights_, {.type = info.type, .feed_forward = 768, .heads = 12, .kv_heads = 4});
    const Program program = build_program(file).program;
    const auto texts = random_texts(weights_.random(), {101, 2, 37}, 259);
    const Logits alone = run(program, texts, 1, true, {.chunk = 1, .sequences = 1});
    EXPECT_TRUE(run(program, texts, 2, true, {}) == alone);
    EXPECT_TRUE(run(program, texts, 5, true, {.chunk = 1}) == alone);
    EXPECT_TRUE(run(program, texts, 3, false, {.chunk = 13}) == alone);
    if (GetParam() == "reference" || info.type != Type::kQ1_0) continue;
    EXPECT_TRUE(run(program, texts, 1, true, {.chunk = 1, .cache_types = kQ8Cache}) ==
                run(program, texts, 2, true, {.cache_types = kQ8Cache}));
  }
}

TEST_P(Cpu, GivesAHybridTheSameBitsAlsoAfterRejectedDrafts) {
  for (const Type type : {Type::kQ1_0, Type::kQ4_K}) {
    SCOPED_TRACE(type_info(type).name);
    std::deque<Tensor> tensors;
    const Program program = hybrid_program(weights_, tensors, type);
    const auto texts =
        random_texts(weights_.random(), {GetParam() == "reference" ? 20 : 150, 2, 37}, 259);
    const Logits alone = run(program, texts, 1, true, {.chunk = 1, .sequences = 1});
    EXPECT_TRUE(run(program, texts, 2, true, {}) == alone);
    EXPECT_TRUE(run(program, texts, 5, true, {.chunk = 1, .draft_tokens = 2}) == alone);
    EXPECT_TRUE(run(program, texts, 3, false, {.chunk = 13}) == alone);
  }
}

// Threads split the argmax of a row, so the ties and NaNs are placed at both ends and in the
// middle.
TEST(Argmax, TakesTheFirstOfEqualsAndSeesAFaultAnywhere) {
  constexpr int kWidth = 1003;
  std::vector<float> rows(5 * kWidth, -1.0F);
  rows[kWidth - 1] = 2;
  rows[kWidth + 300] = rows[kWidth + 900] = 2;
  rows[3 * kWidth] = rows[5 * kWidth - 1] = NAN;
  RandomWeights weights;
  const Tensor logits = weights.floats("logits", 5, kWidth, rows);
  Builder graph;
  const Program program = graph.finish(graph.select_rows(graph.embed(logits)));
  for (const int chunk : {1, 2, 5}) {
    EXPECT_EQ(
        run_program(*cpu::make_backend({.threads = 5}), program, {counting(5)}, {.chunk = chunk})
            .argmax,
        (Tokens{kWidth - 1, 300, 0, -1, -1}))
        << chunk;
  }
}

INSTANTIATE_TEST_SUITE_P(, Cpu, ::testing::ValuesIn(cpu::usable_isas()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace onebit::gate

// One suite for every back end and instruction set, each judged against the float reference.

#include <gtest/gtest.h>

#include "cpu/backend.h"
#include "gate/gate.h"
#include "gate/harness.h"
#include "gate/trial.h"
#include "gpu/backend.h"
#include "graph/builder.h"
#include "models/registry.h"

namespace onebit::gate {
namespace {

class Device : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (on_gpu() && gpu::survey().names.empty()) GTEST_SKIP() << "no GPU: " << gpu::survey().why_none;
    backend_ = on_gpu() ? gpu::make_backend({.portable = GetParam() == "gpu_portable"})
                        : cpu::make_backend({.isa = GetParam(), .threads = 2});
  }
  static bool on_gpu() { return GetParam().starts_with("gpu"); }

  std::unique_ptr<Backend> backend_;
  RandomWeights weights_;
};

TEST_P(Device, PassesEveryCheckOfTheGate) {
  int checks = 0;
  check_ops(*backend_, Form::kFull, [&](const Result& result) {
    EXPECT_TRUE(result.passed) << result.name << ": " << result.detail;
    ++checks;
  });
  EXPECT_GT(checks, 0);
}

TEST_P(Device, KeepsWeightsWithinFivePercentOfTheFile) {
  for (const TypeInfo& info : all_types()) {
    const Tensor table = weights_.matrix("table", info.type, 1024, 1024);
    Builder graph;
    const Program program = graph.finish(graph.linear(graph.select_rows(graph.embed(table)), table));
    const size_t resident = backend_->needs(program, {1, 1, 1, 32, 1}).weights;
    EXPECT_LE(resident, table.matrix.bytes() * 105 / 100) << info.name;
  }
}

std::vector<std::string> devices() {
  std::vector<std::string> names = cpu::usable_isas();
  names.pop_back();  // the reference
  names.insert(names.end(), {"gpu", "gpu_portable"});
  return names;
}

INSTANTIATE_TEST_SUITE_P(, Device, ::testing::ValuesIn(devices()), [](const auto& each) { return each.param; });

TEST(Cpu, GivesTheSameBitsForAnyThreadsBatchChunkingAndFusion) {
  RandomWeights weights;
  for (const std::string& isa : cpu::usable_isas()) {
    for (const TypeInfo& info : all_types()) {
      if (isa == "reference" && info.type != Type::kF32) continue;
      SCOPED_TRACE(isa + " " + std::string(info.name));
      const ModelFile file =
          random_model(weights, {.type = info.type, .feed_forward = 768, .heads = 12, .kv_heads = 4});
      const Program program = build_program(file).program;
      const auto texts = random_texts(weights.random(), {101, 2, 37}, 259);
      const auto run = [&](int threads, bool fuse, Pattern pattern) {
        return run_program(*cpu::make_backend({isa, threads, fuse}), program, texts, pattern);
      };
      const Logits alone = run(1, true, {.chunk = 1, .sequences = 1});
      EXPECT_TRUE(run(2, true, {}) == alone);
      EXPECT_TRUE(run(5, true, {.chunk = 1}) == alone);
      EXPECT_TRUE(run(3, false, {.chunk = 13}) == alone);
      if (isa == "reference" || info.type != Type::kQ1_0) continue;
      EXPECT_TRUE(run(1, true, {.chunk = 1, .cache_type = CacheType::kQ8}) ==
                  run(2, true, {.cache_type = CacheType::kQ8}));
    }
  }
}

TEST(Cpu, GivesAHybridTheSameBitsAlsoAfterRejectedGuesses) {
  RandomWeights weights;
  for (const std::string& isa : cpu::usable_isas()) {
    for (const Type type : {Type::kQ1_0, Type::kQ4_K}) {
      SCOPED_TRACE(isa + " " + std::string(type_info(type).name));
      std::deque<Tensor> tensors;
      const Program program = hybrid_program(weights, tensors, type);
      const auto texts = random_texts(weights.random(), {isa == "reference" ? 20 : 150, 2, 37}, 259);
      const auto run = [&](int threads, bool fuse, Pattern pattern) {
        return run_program(*cpu::make_backend({isa, threads, fuse}), program, texts, pattern);
      };
      const Logits alone = run(1, true, {.chunk = 1, .sequences = 1});
      EXPECT_TRUE(run(2, true, {}) == alone);
      EXPECT_TRUE(run(5, true, {.chunk = 1, .guesses = 2}) == alone);
      EXPECT_TRUE(run(3, false, {.chunk = 13}) == alone);
    }
  }
}

}  // namespace
}  // namespace onebit::gate

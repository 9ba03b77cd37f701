// One suite for every back end and instruction set, each judged against the float reference.

#include <gtest/gtest.h>

#include "backend/harness.h"
#include "cpu/backend.h"
#include "gpu/backend.h"
#include "graph/builder.h"
#include "models/registry.h"
#include "support/random_model.h"

namespace onebit::testing {
namespace {

// Rounding activations to 8 bits costs about 0.6% of a product, and up to twice that beside outliers. One wrong
// column in 512 costs 6%.
constexpr double kProductError = 0.02;
constexpr double kHalfPrecisionError = 0.003;
constexpr double kByteCacheError = 8 * kHalfPrecisionError;  // three bits fewer
constexpr double kModelError = 0.06;

std::unique_ptr<Backend> reference() { return cpu::make_backend({.isa = "reference", .threads = 2}); }

Tokens counting(int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  return tokens;
}

class Device : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (on_gpu() && gpu::survey().names.empty()) GTEST_SKIP() << "no GPU: " << gpu::survey().why_none;
    backend_ = on_gpu() ? gpu::make_backend({.portable = GetParam() == "gpu_portable"})
                        : cpu::make_backend({.isa = GetParam(), .threads = 2});
  }
  static bool on_gpu() { return GetParam().starts_with("gpu"); }

  // A table of activations in which one value in `outlier_period` is a hundred times the typical size.
  Tensor activations(int rows, int columns, unsigned outlier_period = 0, float typical = 1) {
    std::vector<float> values(static_cast<size_t>(rows) * columns);
    std::normal_distribution<float> normal(0, typical);
    for (float& value : values) {
      const bool outlier = outlier_period > 0 && weights_.random()() % outlier_period == 0;
      value = outlier ? std::copysign(100 * typical, normal(weights_.random())) : normal(weights_.random());
    }
    return weights_.floats("activations", rows, columns, values);
  }

  void expect_close(const Program& program, const std::vector<Tokens>& texts, const std::vector<int>& chunks,
                    double tolerance) {
    for (const Node& node : program.nodes) {
      const Support support = backend_->supports(program, node.op);
      ASSERT_TRUE(support.supported) << support.text;
    }
    const Logits wanted = run_program(*reference(), program, texts);
    for (const int chunk : chunks) {
      const Logits got = run_program(*backend_, program, texts, {.chunk = chunk});
      EXPECT_LT(worst_error(got, wanted), tolerance) << "in chunks of " << chunk;
      for (size_t i = 0; i < got.rows.size(); ++i) {
        ASSERT_EQ(got.likeliest[i], std::ranges::max_element(got.rows[i]) - got.rows[i].begin());
      }
    }
  }

  std::unique_ptr<Backend> backend_;
  RandomWeights weights_;
};

TEST_P(Device, MultipliesEveryTypeAtOddShapes) {
  for (const TypeInfo& info : all_types()) {
    for (const auto& [rows, least_columns] : {std::pair{37, 101}, {129, 576}, {299, 1280}}) {
      const int columns = round_up(least_columns, info.block_weights);
      SCOPED_TRACE(std::string(info.name) + " " + std::to_string(rows) + " x " + std::to_string(columns));
      const int tokens = rows == 129 ? 141 : 19;
      const Tensor input = activations(tokens, columns);
      const Tensor matrix = weights_.matrix("matrix", info.type, rows, columns);
      const Tensor bias = weights_.vector("bias", rows, -1, 1);
      Builder graph;
      const ValueId out =
          graph.linear(graph.select_rows(graph.embed(input)), matrix, rows == 37 ? &bias : nullptr, 0.75F);
      expect_close(graph.finish(out), {counting(tokens)}, {1, 2, 7, tokens},
                   info.block_weights == 1 && !on_gpu() ? 1e-5 : kProductError);
    }
  }
}

TEST_P(Device, MultipliesOutliersAndExtremeMagnitudes) {
  for (const TypeInfo& info : all_types()) {
    for (const float typical : {1.0F, 1e-9F, 1e6F}) {
      SCOPED_TRACE(std::string(info.name) + " times values near " + std::to_string(typical));
      const Tensor input = activations(9, 1024, 150, typical);
      const Tensor matrix = weights_.matrix("matrix", info.type, 96, 1024);
      Builder graph;
      const ValueId out = graph.linear(graph.select_rows(graph.embed(input)), matrix);
      expect_close(graph.finish(out), {counting(9)}, {1, 9}, kProductError);
    }
  }
}

TEST_P(Device, MultipliesTheTwoBitCodeForPlusTwo) {
  weights_.ternary = false;
  for (const TypeInfo& info : all_types()) {
    if (!is_two_bit(info.type)) continue;
    for (const unsigned outlier_period : {0, 150}) {
      SCOPED_TRACE(info.name);
      const Tensor input = activations(9, 1024, outlier_period);
      const Tensor matrix = weights_.matrix("matrix", info.type, 96, 1024);
      Builder graph;
      const ValueId out = graph.linear(graph.select_rows(graph.embed(input)), matrix);
      expect_close(graph.finish(out), {counting(9)}, {1, 9}, kProductError);
    }
  }
}

// The sums that come nearest to overflowing: every code and every activation at an extreme.
TEST_P(Device, MultipliesSaturatedValues) {
  for (const TypeInfo& info : all_types()) {
    if (info.block_weights == 1) continue;
    for (const int fill : {0x00, 0x80, 0xFF}) {
      SCOPED_TRACE(std::string(info.name) + " filled with " + std::to_string(fill));
      std::vector<uint8_t> bytes(tensor_bytes(info.type, 32, 256), static_cast<uint8_t>(fill));
      const size_t end = bytes.size() - info.trailer_bytes;
      for (size_t block = 0; block < end; block += info.block_bytes) {
        for (const int offset : scale_offsets(info.type)) store_unaligned(&bytes[block + offset], float_to_half(0.01F));
      }
      if (info.trailer_bytes > 0) store_unaligned(&bytes[end], 0.01F);
      const Tensor matrix{"matrix", {256, 32}, {info.type, 32, 256, bytes.data()}};
      std::vector<float> values(4 * 256, 3.0F);
      std::fill_n(values.begin(), 2 * 256, -3.0F);
      const Tensor input = weights_.floats("input", 4, 256, values);
      const Tensor bias = weights_.vector("bias", 32);
      Builder graph;
      const ValueId out = graph.linear(graph.select_rows(graph.embed(input)), matrix, &bias);
      expect_close(graph.finish(out), {counting(4)}, {1, 4}, kProductError);
    }
  }
}

TEST_P(Device, LooksUpEveryTypeWhetherOrNotItIsAlsoTheHead) {
  weights_.ternary = false;
  for (const TypeInfo& info : all_types()) {
    for (const bool tied : {false, true}) {
      SCOPED_TRACE(std::string(info.name) + (tied ? ", tied" : ""));
      const Tensor table = weights_.matrix("table", info.type, 45, 768);
      Builder graph;
      const ValueId rows = graph.select_rows(graph.embed(table));
      if (tied) graph.linear(rows, table);
      expect_close(graph.finish(rows), {counting(45)}, {1, 45}, 1e-6);
    }
  }
}

TEST_P(Device, AgreesOnRowOps) {
  const Tensor first = activations(70, 576, 200);
  const Tensor second = activations(70, 576);
  const Tensor whole = weights_.vector("whole", 576);
  const Tensor per_head = weights_.matrix("per head", Type::kF16, 1, 96, 10);
  for (const auto pairing : {RopeTable::Pairing::kAdjacent, RopeTable::Pairing::kHalves}) {
    for (const Activation activation : {Activation::kSilu, Activation::kReluSquared}) {
      Builder graph;
      RopeTable table{pairing, {}, 1.2F};
      for (int i = 0; i < 32; ++i) table.frequencies.push_back(std::pow(0.8F, static_cast<float>(i)));
      const ValueId a = graph.embed(first);
      const ValueId turned =
          graph.rope(graph.norm(graph.embed(second), per_head, 1e-5F), graph.add_rope_table(table), 96);
      const ValueId sum = graph.add(graph.norm(graph.gated(a, turned, activation), whole, 1e-5F), turned);
      expect_close(graph.finish(graph.select_rows(sum)), {counting(70), counting(3)}, {1, 70}, 1e-4);
    }
  }
}

TEST_P(Device, AttendsOverPagesForAnyGrouping) {
  struct Shape {
    int heads, kv_heads, size;
  };
  std::vector<Shape> shapes{{4, 4, 64}, {9, 3, 64}, {4, 2, 128}, {8, 1, 32}, {7, 1, 128}, {2, 1, 256}, {2, 2, 80}};
  if (!on_gpu()) shapes.push_back({3, 3, 100});
  for (const auto [heads, kv_heads, size] : shapes) {
    SCOPED_TRACE(std::to_string(heads) + "/" + std::to_string(kv_heads) + " heads of " + std::to_string(size));
    const Tensor queries = activations(97, heads * size);
    const Tensor keys = activations(97, kv_heads * size);
    const Tensor values = activations(97, kv_heads * size);
    Builder graph;
    const ValueId q = graph.embed(queries);
    const ValueId k = graph.embed(keys);
    const ValueId out = graph.attention(q, k, graph.embed(values), size, 1.5F / std::sqrt(static_cast<float>(size)));
    const auto texts = random_texts(weights_.random(), {size == 32 ? 1100 : 150, 1, 33, 64}, 97);
    const Program program = graph.finish(graph.select_rows(out));
    expect_close(program, texts, {1, 5, 70, 2000}, kHalfPrecisionError);
    const Logits bytes = run_program(*backend_, program, texts, {.cache_type = CacheType::kQ8});
    const Logits stepped = run_program(*backend_, program, texts, {.chunk = 1, .cache_type = CacheType::kQ8});
    const Logits wanted = run_program(*reference(), program, texts);
    EXPECT_LT(worst_error(bytes, wanted), kByteCacheError);
    EXPECT_LT(worst_error(stepped, wanted), kByteCacheError);
    EXPECT_TRUE(on_gpu() || bytes == stepped);
  }
}

TEST_P(Device, RunsEveryFamily) {
  for (const ModelShape& shape :
       std::vector<ModelShape>{{.architecture = "qwen3", .type = Type::kQ1_0, .head_size = 128},
                               {.architecture = "qwen3", .type = Type::kQ4_K, .tied = false},
                               {.architecture = "qwen2", .type = Type::kQ2_0},
                               {.architecture = "llama",
                                .type = Type::kQ8_0,
                                .hidden = 576,
                                .feed_forward = 352,
                                .heads = 9,
                                .kv_heads = 3},
                               {.architecture = "llama", .type = Type::kF16, .tied = false},
                               {.architecture = "bitnet", .type = Type::kTQ1_0},
                               {.architecture = "bitnet-b1.58", .type = Type::kI2_S}}) {
    SCOPED_TRACE(shape.architecture + " " + std::string(type_info(shape.type).name));
    const ModelFile file = random_model(weights_, shape);
    const Program program = build_program(file).program;
    const auto texts = random_texts(weights_.random(), {70, 5, 34}, shape.vocabulary);
    expect_close(program, texts, {1, 3, 100}, kModelError);
    EXPECT_LT(worst_error(run_program(*backend_, program, texts, {.chunk = 3, .cache_type = CacheType::kQ8}),
                          run_program(*reference(), program, texts)),
              kModelError);
    const Pattern sparse{.chunk = 16, .sequences = 1, .output_period = 40};  // some steps have no outputs at all
    EXPECT_LT(
        worst_error(run_program(*backend_, program, texts, sparse), run_program(*reference(), program, texts, sparse)),
        kModelError);
  }
}

TEST_P(Device, ReportsValuesThatAreNotFinite) {
  for (const Type type : {Type::kF16, Type::kQ8_0, Type::kQ4_K, Type::kQ1_0, Type::kTQ2_0}) {
    SCOPED_TRACE(type_info(type).name);
    std::vector<float> values(3 * 256, 1.0F);
    values[256 + 77] = NAN;
    values[512 + 130] = INFINITY;
    const Tensor input = weights_.floats("input", 3, 256, values);
    const Tensor matrix = weights_.matrix("matrix", type, 64, 256);
    Builder graph;
    const Program program = graph.finish(graph.linear(graph.select_rows(graph.embed(input)), matrix));
    for (const int chunk : {1, 3}) {
      const Logits got = run_program(*backend_, program, {counting(3)}, {.chunk = chunk});
      EXPECT_GE(got.likeliest[0], 0);
      EXPECT_EQ(got.likeliest[1], -1);
      EXPECT_EQ(got.likeliest[2], -1);
    }
  }
}

TEST_P(Device, KeepsWeightsWithinFivePercentOfTheFile) {
  for (const TypeInfo& info : all_types()) {
    const Tensor table = weights_.matrix("table", info.type, 1000, 1024);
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
    }
  }
}

}  // namespace
}  // namespace onebit::testing

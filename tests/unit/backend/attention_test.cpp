// Tests the CPU's attention where its design could go wrong: over several blocks of the context, at
// the bounds of its integer sums, and through a saved page.

#include <gtest/gtest.h>

#include "backends/cpu/isa_dispatch.h"
#include "base/memory.h"
#include "gate/trial.h"

namespace onebit::gate {
namespace {

using enum KvCacheType;

struct Case {
  int heads;
  KvCache cache;
  KvCacheTypes types;
  float soft_cap;
};

Program attention_program(const Case& each, const Tensor& queries, const Tensor& keys,
                          const Tensor& values) {
  Builder graph;
  const ValueId q = graph.embed(queries);
  const ValueId k = graph.embed(keys);
  const KvCache& shape = each.cache;
  const CacheId cache = shape.latent != 0
                            ? graph.latent_cache(k, shape.latent)
                            : graph.cache(k, graph.embed(values), shape.head_size, shape.window);
  const float scale = 1 / std::sqrt(static_cast<float>(shape.head_size));
  return graph.finish(graph.select_rows(graph.attend(q, cache, scale, each.soft_cap)));
}

std::vector<std::string> tuned_isas() {
  std::vector<std::string> names = cpu::usable_isas();
  names.pop_back();  // the reference
  return names;
}

class CpuAttention : public ::testing::TestWithParam<std::string> {
 protected:
  static Logits run(const Program& program, const std::vector<Tokens>& texts, int threads,
                    Pattern pattern) {
    return run_program(*cpu::make_backend({GetParam(), threads}), program, texts, pattern);
  }

  Tensor normal(int rows, int columns) {
    std::vector<float> values(static_cast<size_t>(rows) * columns);
    for (float& value : values) value = normal_(weights_.random());
    return weights_.floats("normal", rows, columns, values);
  }

  RandomWeights weights_;
  std::normal_distribution<float> normal_;
};

// One thread never splits the context, and more do so for short chunks.
TEST_P(CpuAttention, GivesTheSameBitsWhenThreadsSplitTheContext) {
  for (const Case& each : {Case{3, {1, 32}, {}, 0},
                           {2, {2, 40, 530}, {kQ8, kQ4}, 3},
                           {5, {1, 48, 0, 32}, {kQ4, kF16}, 0}}) {
    SCOPED_TRACE(describe(each.types));
    const int size = each.cache.head_size;
    const Tensor queries = normal(97, each.heads * size);
    const Tensor keys = normal(97, each.cache.kv_heads * size);
    const Tensor values = normal(97, each.cache.kv_heads * size);
    const Program program = attention_program(each, queries, keys, values);
    const auto texts = random_texts(weights_.random(), {830, 3}, 97);
    const Logits whole = run(program, texts, 1, {.cache_types = each.types});
    for (const auto& [threads, chunk] : {std::pair{1, 1}, {2, 7}, {3, 45}}) {
      EXPECT_TRUE(run(program, texts, threads, {.chunk = chunk, .cache_types = each.types}) ==
                  whole)
          << threads << " threads, chunks of " << chunk;
    }
  }
}

// The sums are greatest when a query is parallel to its keys, and equal weights fall on equal
// values. Token 0 has the opposite key and value, so that a sum that wrapped around would choose
// it.
TEST_P(CpuAttention, KeepsItsSumsWithin32Bits) {
  Tokens text(70, 1);
  text[0] = 0;
  for (const KvCache& cache : {KvCache{1, 128}, {1, 96, 0, 64}}) {
    for (const int used : {1, 2, cache.head_size}) {
      for (const float size : {1.37F, 1.89F, 1.98F, 3000.0F}) {
        std::vector<float> rows(2 * cache.head_size);
        std::fill_n(rows.begin(), used, -size);
        std::fill_n(rows.begin() + cache.head_size, used, size);
        const Tensor all = weights_.floats("all", 2, cache.head_size, rows);
        const Program program = attention_program({1, cache, {}, 0}, all, all, all);
        const Logits wanted = run_program(*cpu::make_backend({"reference", 1}), program, {text});
        for (const KvCacheTypes types : {KvCacheTypes{}, kQ8Cache, kQ4Cache}) {
          EXPECT_LT(worst_error(run(program, {text}, 1, {.cache_types = types}), wanted),
                    cache_error(types))
              << used << " elements of " << size << ", " << describe(types);
        }
      }
    }
  }
}

// The sizes sweep an octave, so that rounding moves some keys' norms across a power of two.
TEST_P(CpuAttention, RestoresAnFp16PageBitForBit) {
  const std::vector<const cpu::Kernels*> usable = cpu::usable_kernels();
  const auto found = std::ranges::find(usable, GetParam(), &cpu::Kernels::name);
  const cpu::CacheKernels& kernels = *(*found)->cache;
  const HostBuffer scratch(sizeof(float) * cpu::AttentionTile::work_floats(0, 96));
  auto* work = reinterpret_cast<float*>(scratch.data());
  for (const cpu::HeadFormat& format : {cpu::HeadFormat{80, 0, 16, {}}, {96, 64, 32, {}}}) {
    std::vector<float> head(format.size);
    for (float& element : head) element = normal_(weights_.random());
    const size_t bytes = kernels.head_page_bytes(format);
    const HostBuffer written(bytes);
    const HostBuffer restored(bytes);
    std::vector<uint16_t> fp16(2 * kPageTokens * format.size);
    for (int page = 0; page < 220; ++page) {
      for (int slot = 0; slot < kPageTokens; ++slot) {
        for (float& element : head) element *= 1.0001F;
        kernels.write_head(format, head.data(), head.data(), slot, written.data(), work);
      }
      kernels.read_page(format, written.data(), fp16.data(), work);
      kernels.write_page(format, fp16.data(), restored.data(), work);
      ASSERT_TRUE(std::equal(written.data(), written.data() + bytes, restored.data())) << page;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuAttention, ::testing::ValuesIn(tuned_isas()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace onebit::gate

// Tests the AMX kernels, by emulation, on any Linux machine with AVX-512. Where the processor has
// AMX, backend_test.cpp covers them as well.

#if defined(__linux__) && defined(__x86_64__)

#include <gtest/gtest.h>

#include <numeric>

#include "backend/amx_emulator.h"
#include "backends/cpu/isa_dispatch.h"
#include "backends/cpu/schedule.h"
#include "base/memory.h"
#include "gate/random_model.h"
#include "quant/decode.h"

namespace onebit::cpu {

namespace for_avx512 {
[[gnu::weak]] extern const AttentionKernels kAmxAttention;  // absent from a build without AVX-512
}

namespace {

constexpr int kRows = 70;

const Kernels* find_kernels(std::string_view name) {
  for (const Kernels* kernels : usable_kernels()) {
    if (kernels->name == name) return kernels;
  }
  return nullptr;
}

// Multiplies in calls of `together` tokens each, and returns the results' bits as [token][row].
std::vector<uint32_t> multiply(const MatmulKernel& kernel, const Matrix& matrix,
                               const std::vector<float>& inputs, int together) {
  const auto columns = static_cast<int>(matrix.columns);
  const auto tokens = static_cast<int>(inputs.size() / columns);
  const HostBuffer panels(2 * kernel.panel_bytes(columns));
  kernel.pack(matrix, 0, kPanelRows, panels.data());
  kernel.pack(matrix, kPanelRows, kRows - kPanelRows, panels.data() + kernel.panel_bytes(columns));
  const size_t stride = padded_stride(kernel.input->bytes(columns));
  const HostBuffer prepared(stride * tokens);
  for (int t = 0; t < tokens; ++t)
    kernel.input->prepare(&inputs[t * columns], columns, prepared.data() + t * stride);

  const HostBuffer sums(sizeof(float) * kTileRows * kTileTokens);
  auto* out = reinterpret_cast<float*>(sums.data());
  std::vector<uint32_t> bits;
  for (int first = 0; first < tokens; first += together) {
    kernel.multiply({&matrix,
                     panels.data(),
                     0,
                     kRows,
                     columns,
                     prepared.data() + first * stride,
                     stride,
                     together,
                     out,
                     nullptr,
                     {panels.data()}});
    for (int i = 0; i < together * kRows; ++i)
      bits.push_back(std::bit_cast<uint32_t>(out[i / kRows * kTileRows + i % kRows]));
  }
  return bits;
}

// The block and token counts leave the unpack buffer and the AMX tiles partly filled.
TEST(Amx, GivesABatchTheBitsThatAvx512GivesSingleTokens) {
  const Kernels* avx512 = find_kernels("avx512");
  if (avx512 == nullptr) GTEST_SKIP() << "no AVX-512";
  const AmxEmulator emulator;
  gate::RandomWeights weights;
  std::string covered;
  for (const TypeInfo& info : all_types()) {
    const MatmulKernel& kernel = *avx512->matmul(info.type);
    if (kernel.with_amx == nullptr) continue;
    covered += std::string(info.name) + " ";
    for (const auto& [blocks, tokens] : {std::pair{1, 64}, {2, 77}}) {
      SCOPED_TRACE(testing::Message() << info.name << ", " << tokens << " tokens");
      const int columns =
          info.block_weights == 256 ? 256 * blocks : 256 + info.block_weights * blocks;
      const Matrix matrix = weights.matrix("matrix", info.type, kRows, columns).matrix;
      const std::vector<float> inputs =
          decode_matrix(weights.matrix("inputs", Type::kF32, tokens, columns).matrix);
      const long before = AmxEmulator::multiplications;
      EXPECT_EQ(multiply(*kernel.with_amx, matrix, inputs, tokens),
                multiply(kernel, matrix, inputs, 1));
      EXPECT_TRUE(AmxEmulator::multiplications > before || find_kernels("amx") != nullptr)
          << "no tile was multiplied";
    }
  }
  for (const char* name : {"TQ1_0 ", "Q2_0 ", "Q4_0 ", "Q4_K ", "Q8_0 ", "IQ4_XS "})
    EXPECT_NE(covered.find(name), std::string::npos) << name;
}

// The queries' ranges begin and end within pages and blocks, and the sizes make odd numbers of
// squares.
TEST(Amx, GivesAttentionTheBitsThatAvx512Gives) {
  const Kernels* avx512 = find_kernels("avx512");
  if (avx512 == nullptr) GTEST_SKIP() << "no AVX-512";
  const AmxEmulator emulator;
  constexpr int kQueries = 41;
  constexpr int kPages = 13;
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<int32_t> pages(kPages);
  std::iota(pages.rbegin(), pages.rend(), 0);
  for (const HeadFormat& format : {HeadFormat{128, 0, 128, {}},
                                   {80, 0, 16, {KvCacheType::kQ8, KvCacheType::kQ4}},
                                   {96, 64, 32, {KvCacheType::kQ8}}}) {
    SCOPED_TRACE(format.size);
    std::vector<float> rows((kPages * kPageTokens + 1) * format.size);
    for (float& element : rows) element = normal(random);
    const HostBuffer scratch(sizeof(float) * AttentionTile::work_floats(0, format.size));
    auto* work = reinterpret_cast<float*>(scratch.data());
    const size_t stride = avx512->cache->head_page_bytes(format);
    const HostBuffer cache(kPages * stride);
    for (int i = 0; i < kPages * kPageTokens; ++i) {
      avx512->cache->write_head(format, &rows[i * format.size], &rows[(i + 1) * format.size],
                                i % kPageTokens, cache.data() + i / kPageTokens * stride, work);
    }
    const auto attend = [&](const AttentionKernels& kernels) {
      std::vector<float> out(kQueries * format.size);
      std::vector<AttentionTile::Query> queries(kQueries);
      for (int q = 0; q < kQueries; ++q)
        queries[q] = {&rows[q * format.size + 7], &out[q * format.size], 40 + 3 * q, 230 + 4 * q};
      kernels.attend({queries.data(), kQueries, format, 0.1F, 0, cache.data(), stride, pages.data(),
                      nullptr, 0, work});
      return out;
    };
    const long before = AmxEmulator::multiplications;
    EXPECT_EQ(attend(for_avx512::kAmxAttention), attend(*avx512->attention));
    EXPECT_TRUE(AmxEmulator::multiplications > before || find_kernels("amx") != nullptr);
  }
}

}  // namespace
}  // namespace onebit::cpu

#endif

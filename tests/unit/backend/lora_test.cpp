// Programs with LoRA adapters on each back end, in batches whose sequences have different scales.
// tests/e2e/test_lora.py compares the CPU's reference with transformers.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "backends/gpu/plan/plan.h"
#include "backends/gpu/vulkan/backend.h"
#include "gate/trial.h"
#include "models/lora/adapter.h"
#include "models/registry.h"

namespace onebit::gate {
namespace {

constexpr int kSequences = 3;
constexpr int kPages = 4;  // of each sequence
constexpr float kScales[kSequences][4] = {{1, 0}, {0, 0}, {0.5F, -1}};

using Script = std::vector<std::vector<int>>;  // for each step, the rows of each sequence
using Logits = std::vector<float>;

// Decode alone and in a batch, a few rows, and prefill beside decode.
const Script kScript = {{1, 0, 0}, {1, 1, 1},  {4, 0, 3}, {70, 1, 9},
                        {0, 1, 0}, {0, 40, 1}, {0, 0, 1}};

// A random model with two adapters: one of every matrix, and an F16 one of a few.
class AdaptedModel {
 public:
  AdaptedModel(Type type, bool rotated)
      : file_(random_model(weights_, {.type = type, .tied = false})) {
    MetaValue::Strings matrices;
    for (const Tensor& tensor : file_.tensors) {
      if (tensor.matrix.rows == 1) continue;
      add_pair(adapters_[0], tensor, Type::kF32, 4);
      if (tensor.name.ends_with("attn_q.weight") || tensor.name.ends_with("ffn_down.weight"))
        add_pair(adapters_[1], tensor, Type::kF16, 32);
      if (tensor.name != "token_embd.weight") matrices.push_back(tensor.name);
    }
    if (rotated) {
      const auto set = [&](const std::string& key, MetaValue value) {
        file_.metadata.set("prism.hadamard." + key, std::move(value));
      };
      set("version", MetaValue::u32(1));
      set("block_size", MetaValue::u32(128));
      set("transform", MetaValue::string("normalized-sylvester-walsh-hadamard"));
      set("axis", MetaValue::string("input-last-dimension"));
      set("sign_mode", MetaValue::string("identity"));
      set("weight_names", MetaValue::string_array(matrices));
    }
    program_ = build_program(file_, {.adapters = {&adapters_[0], &adapters_[1]}}).program;
  }

  const Program& program() const { return program_; }

  // Returns each sequence's logits after each of its steps. With `only`, the others stay out.
  std::vector<std::vector<Logits>> play(Backend& backend, int only = kNone) const {
    const auto executor = backend.load(program_, {.rows = 96,
                                                  .outputs = kSequences,
                                                  .sequences = kSequences,
                                                  .context = kPages * kPageTokens,
                                                  .pages = kSequences * kPages});
    std::vector<int32_t> pages(size_t{kSequences} * kPages);
    std::iota(pages.begin(), pages.end(), 0);
    std::vector<int> lengths(kSequences);
    std::vector<std::vector<Logits>> logits(kSequences);
    const size_t vocabulary = program_.values[program_.logits].width;
    for (const std::vector<int>& step : kScript) {
      Batch batch;
      std::vector<float> scales;
      std::vector<int> members;
      for (int s = 0; s < kSequences; ++s) {
        if (step[s] == 0 || (only != kNone && s != only)) continue;
        batch.sequences.push_back({.first_row = static_cast<int>(batch.tokens.size()),
                                   .rows = step[s],
                                   .first_position = lengths[s],
                                   .pages = std::span(pages).subspan(size_t{kPages} * s, kPages)});
        for (int i = 0; i < step[s]; ++i) {
          batch.tokens.push_back((s + 37 * lengths[s]++) % 256);
          scales.insert(scales.end(), std::begin(kScales[s]), std::end(kScales[s]));
        }
        batch.output_rows.push_back(static_cast<int32_t>(batch.tokens.size()) - 1);
        members.push_back(s);
      }
      if (members.empty()) continue;
      batch.inputs = {scales};
      const StepResult result = executor->run(batch);
      for (size_t i = 0; i < members.size(); ++i) {
        const auto row = result.logits.subspan(i * vocabulary, vocabulary);
        logits[members[i]].emplace_back(row.begin(), row.end());
      }
    }
    return logits;
  }

 private:
  void add_pair(models::LoraAdapter& adapter, const Tensor& base, Type type, int rank) {
    const int64_t rows = base.matrix.rows;
    const int64_t columns = base.matrix.columns;
    const bool is_table = base.name == "token_embd.weight";
    models::LoraPair& pair = adapter.pairs[base.name.substr(0, base.name.rfind('.'))];
    pair.a.tensor = weights_.matrix("a", type, is_table ? rows : rank, is_table ? rank : columns);
    pair.b.tensor = weights_.matrix("b", type, is_table ? columns : rows, rank);
    pair.factor = 0.25F;
  }

  RandomWeights weights_;
  ModelFile file_;
  models::LoraAdapter adapters_[2];
  Program program_;
};

double relative_error(const Logits& got, const Logits& wanted) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(got[i] - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return std::sqrt(error / size);
}

TEST(Lora, ASequenceOnTheCpuHasTheSameBitsBesideOthersOfOtherScales) {
  const auto backend = cpu::make_backend({.threads = 2});
  const AdaptedModel model(Type::kQ1_0, true);
  const auto together = model.play(*backend);
  for (int s = 0; s < kSequences; ++s) EXPECT_TRUE(model.play(*backend, s)[s] == together[s]) << s;
}

// A launch with both float and quantized matrices could not use the integer kernels.
TEST(Lora, TheGpuPlannerKeepsAdaptersOutOfTheLaunchesOfQuantizedMatrices) {
  for (const bool rotated : {false, true}) {
    const AdaptedModel model(Type::kQ1_0, rotated);
    const auto is_quantized = [&](const Linear& linear) {
      return model.program().weights[linear.weight]->matrix.type == Type::kQ1_0;
    };
    size_t quantized = 0;
    for (const gpu::Stage& stage : gpu::plan_stages(model.program(), true)) {
      const auto* matmul = std::get_if<gpu::MatmulStage>(&stage);
      if (matmul == nullptr || std::ranges::none_of(matmul->linears, is_quantized)) continue;
      EXPECT_TRUE(std::ranges::all_of(matmul->linears, is_quantized));
      quantized += matmul->linears.size();
    }
    EXPECT_EQ(quantized, 15U);
  }
}

void expect_agrees(std::unique_ptr<Backend> (*make_backend)(const gpu::Options&),
                   double tolerance) {
  for (const auto& [type, rotated] :
       {std::pair(Type::kQ1_0, false), std::pair(Type::kPQ2_0, true), std::pair(Type::kQ4_K, false),
        std::pair(Type::kF16, false)}) {
    const AdaptedModel model(type, rotated);
    const auto wanted = model.play(*cpu::make_backend({.isa = "reference"}));
    for (const bool fuse : {true, false}) {
      const auto got = model.play(*make_backend({.fuse = fuse}));
      for (int s = 0; s < kSequences; ++s) {
        for (size_t step = 0; step < wanted[s].size(); ++step) {
          EXPECT_LT(relative_error(got[s][step], wanted[s][step]), tolerance)
              << type_info(type).name << ", fused " << fuse << ", sequence " << s << ", step "
              << step;
        }
      }
    }
  }
}

TEST(Lora, TheGpuAgreesWithTheReference) {
  if (const gpu::Survey found = gpu::survey(); found.names.empty())
    GTEST_SKIP() << "needs a GPU: " << found.why_none;
  expect_agrees(gpu::make_backend, 0.005);  // ten FP16 roundings, as in gpu_test
}

// The tolerance is the gate's for 8-bit activations, which CUDA's kernels do not use.
TEST(Lora, VulkanAgreesWithTheReference) {
  const auto found = gpu::vulkan::find_devices().found;
  if (found.empty() || found[0].is_software) GTEST_SKIP() << "needs a GPU with Vulkan";
  expect_agrees(gpu::vulkan::make_backend, kModelError);
}

}  // namespace
}  // namespace onebit::gate

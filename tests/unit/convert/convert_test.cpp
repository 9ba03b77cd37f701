// Conversions from a GGUF. tests/e2e/test_convert.py has those from folders that transformers
// saved.

#include "convert/convert.h"

#include <random>

#include "formats/gguf/gguf.h"
#include "formats/gguf/writer.h"
#include "formats/scratch.h"
#include "quant/decode.h"
#include "quant/encode.h"

namespace onebit {
namespace {

constexpr int64_t kRows = 37;

struct Weights {
  std::string name;
  int64_t columns;
  int ternary_run = 0;  // how many weights share a scale; 0 for ordinary weights
  Type type = Type::kF32;
};

class Convert : public testing::Test {
 protected:
  void write_source(const std::vector<Weights>& all) {
    std::vector<Tensor> tensors;
    tensors.reserve(all.size());
    for (const Weights& each : all)
      tensors.push_back({each.name, {each.columns, kRows}, {each.type, kRows, each.columns}});
    GgufWriter writer(source, {}, tensors);
    std::mt19937 random(3);
    for (const Weights& each : all) {
      const Type type = each.type == Type::kQ2_0_128 ? Type::kPQ2_0 : each.type;
      std::vector<float> values(kRows * each.columns);
      for (int j = 0; j < std::ssize(values); ++j) {
        const int levels = each.ternary_run != 0 ? 1 : 1000;
        const int scale = each.ternary_run != 0 ? 1 + j / each.ternary_run % 5 : 1;
        values[j] =
            static_cast<float>((static_cast<int>(random() % (2 * levels + 1)) - levels) * scale) /
            1024;
      }
      std::vector<uint8_t> bytes(tensor_bytes(type, kRows, each.columns));
      encode_row(type, values.data(), std::ssize(values), bytes.data());
      writer.write(bytes);
    }
    writer.finish();
  }

  std::vector<Type> types_after(std::optional<Type> type) {
    convert(source, output, {type});
    std::vector<Type> types;
    for (const Tensor& tensor : open_gguf(output).tensors) types.push_back(tensor.matrix.type);
    return types;
  }

  bool same_values(const std::string& name) {
    return decode_matrix(open_gguf(source).find(name)->matrix) ==
           decode_matrix(open_gguf(output).find(name)->matrix);
  }

  ScratchFolder folder;
  std::string source = folder.path("source.gguf");
  std::string output = folder.path("output.gguf");
};

using enum Type;
using Types = std::vector<Type>;

TEST_F(Convert, EachTensorFallsBackToATypeThatFitsItsRows) {
  write_source({{"blk.0.ffn_up.weight", 256},
                {"blk.0.attn_q.weight", 576},
                {"blk.0.attn_k.weight", 40},
                {"blk.0.ssm_conv1d.weight", 256}});
  EXPECT_EQ(types_after(kQ4_K), (Types{kQ4_K, kQ5_0, kF16, kF32}));
  EXPECT_EQ(types_after(kQ6_K), (Types{kQ6_K, kQ8_0, kF16, kF32}));
  EXPECT_EQ(types_after(kTQ2_0), (Types{kTQ2_0, kQ4_0, kF16, kF32}));
  EXPECT_EQ(types_after(kQ2_0), (Types{kQ2_0, kQ2_0, kF16, kF32}));
}

TEST_F(Convert, TheHeadKeepsMoreBitsUnlessItIsTernaryAlready) {
  write_source({{"token_embd.weight", 256}, {"output.weight", 256}});
  EXPECT_EQ(types_after(kQ4_0), (Types{kQ4_0, kQ6_K}));
  EXPECT_EQ(types_after(kQ8_0), (Types{kQ8_0, kQ8_0}));
  EXPECT_EQ(types_after(kTQ2_0), (Types{kQ6_K, kQ6_K}));
  write_source({{"token_embd.weight", 256, 256}});
  EXPECT_EQ(types_after(kTQ2_0), Types{kTQ2_0});
}

TEST_F(Convert, TernaryWeightsKeepTheirValuesInEveryTernaryType) {
  write_source({{"blk.0.attn_q.weight", 256, 128, kQ2_0_128}});
  const std::pair<std::optional<Type>, Type> cases[] = {
      {{}, kPQ2_0}, {kQ2_0, kQ2_0}, {kPTQ1_0, kPTQ1_0}, {kTQ2_0, kQ2_0}, {kTQ1_0, kQ2_0}};
  for (const auto& [wanted, written] : cases) {
    EXPECT_EQ(types_after(wanted), Types{written});
    EXPECT_TRUE(same_values("blk.0.attn_q.weight"));
  }
}

TEST_F(Convert, TheBytesDoNotDependOnTheThreads) {
  write_source({{"blk.0.attn_q.weight", 512}});
  convert(source, output, {kQ4_K, 1});
  const std::string alone = read_file(output);
  for (const int threads : {2, 5, 64}) {
    EXPECT_EQ(convert(source, output, {kQ4_K, threads}).bytes, alone.size());
    EXPECT_TRUE(read_file(output) == alone) << threads;
  }
}

TEST_F(Convert, ProgressRunsFromNothingToEveryWeight) {
  write_source({{"blk.0.attn_q.weight", 64}, {"blk.0.attn_k.weight", 32, 0, kQ8_0}});
  std::vector<uint64_t> seen;
  const auto record = [&](uint64_t done, uint64_t total) { seen.push_back(total - done); };
  convert(source, output, {.type = kQ8_0, .progress = record});
  EXPECT_EQ(seen, (std::vector<uint64_t>{kRows * 96, kRows * 32, 0}));
}

TEST_F(Convert, AStoppedConversionLeavesTheOldOutput) {
  write_source({{"blk.0.attn_q.weight", 64}, {"blk.0.attn_k.weight", 64}});
  folder.write("output.gguf", "old");
  const auto stop = [](uint64_t done, uint64_t) {
    if (done != 0) throw Error(ErrorCode::kIo, "stopped");
  };
  EXPECT_TRUE(refuses([&] { convert(source, output, {.progress = stop}); }, "stopped"));
  EXPECT_EQ(read_file(output), "old");
  EXPECT_EQ(folder.file_count(), 2);
}

TEST_F(Convert, TheSourceIsNeverReplaced) {
  write_source({{"blk.0.attn_q.weight", 64}});
  EXPECT_TRUE(refuses([&] { convert(source, folder.path("./source.gguf"), {kQ4_0}); },
                      "would overwrite the input"));
}

}  // namespace
}  // namespace onebit

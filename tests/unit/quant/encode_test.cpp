// Properties of the encoders. tests/e2e/test_types.py judges the layouts and the error against
// other implementations.

#include "quant/encode.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/error.h"
#include "quant/decode.h"

namespace onebit {
namespace {

constexpr int64_t kColumns = 1024;

struct RoundTrip {
  std::vector<float> values;
  bool kept;
};

RoundTrip round_trip(Type type, const std::vector<float>& values) {
  std::vector<uint8_t> bytes(row_bytes(type, kColumns), 0xFF);
  const bool kept = encode_row(type, values.data(), kColumns, bytes.data());
  return {decode_matrix({type, 1, kColumns, bytes.data()}), kept};
}

// Returns random picks from `levels`, times a scale that is exact in FP16 and changes every `run`
// weights.
std::vector<float> drawn_from(const std::vector<float>& levels, int run) {
  std::mt19937 random(1);
  std::vector<float> values(kColumns);
  for (int j = 0; j < kColumns; ++j)
    values[j] = levels[random() % levels.size()] * std::ldexp(1.5F, -j / run);
  return values;
}

std::vector<float> bell_shaped(float deviation) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(kColumns);
  for (float& value : values) value = normal(random);
  return values;
}

double relative_error(Type type, const std::vector<float>& values) {
  const std::vector<float> decoded = round_trip(type, values).values;
  double error = 0;
  double total = 0;
  for (size_t j = 0; j < values.size(); ++j) {
    error += std::pow(decoded[j] - values[j], 2);
    total += std::pow(values[j], 2);
  }
  return std::sqrt(error / total);
}

std::vector<TypeInfo> block_types() {
  std::vector<TypeInfo> types;
  for (const TypeInfo& info : all_types()) {
    if (can_encode(info.type) && info.block_weights > 1) types.push_back(info);
  }
  return types;
}

TEST(Encode, LowBitWeightsAreKeptByEveryBlockType) {
  for (const TypeInfo& info : block_types()) {
    for (const std::vector<float>& levels : {std::vector<float>{-1, 1}, {-1, 0, 1}, {0}, {-1}}) {
      const std::vector<float> values = drawn_from(levels, std::max(info.block_weights, 64));
      const RoundTrip result = round_trip(info.type, values);
      const bool representable = info.type != Type::kQ1_0 || levels.size() != 3;
      EXPECT_EQ(result.kept, representable) << info.name;
      EXPECT_EQ(result.values == values, representable) << info.name;
    }
  }
}

TEST(Encode, TwoBitTypesKeepTheirFourthCodeAndBase3SaysThatItCannot) {
  for (const std::vector<float>& levels : {std::vector<float>{-1, 0, 1, 2}, {-2, -1, 0, 1}}) {
    const std::vector<float> values = drawn_from(levels, 256);
    for (const Type type : {Type::kQ2_0, Type::kPQ2_0, Type::kTQ2_0})
      EXPECT_EQ(round_trip(type, values).values, values);
    for (const Type type : {Type::kTQ1_0, Type::kPTQ1_0})
      EXPECT_FALSE(round_trip(type, values).kept);
  }
}

TEST(Encode, ScalesThatChangeWithinABlockAreNotCalledKept) {
  const std::vector<float> values = drawn_from({-1, 0, 1}, 128);
  EXPECT_FALSE(round_trip(Type::kTQ2_0, values).kept);
  EXPECT_TRUE(round_trip(Type::kPTQ1_0, values).kept);
}

TEST(Encode, OrdinaryWeightsReachTheOptimumOfOneBitAndOfThreeLevels) {
  // The least errors on a normal distribution are sqrt(1 - 2/pi) = 0.603 and 0.436 (Max, 1960).
  const std::vector<float> values = bell_shaped(0.02F);
  EXPECT_NEAR(relative_error(Type::kQ1_0, values), 0.603, 0.02);
  for (const Type type : {Type::kQ2_0, Type::kPQ2_0, Type::kPTQ1_0, Type::kTQ1_0, Type::kTQ2_0}) {
    EXPECT_NEAR(relative_error(type, values), 0.436, 0.02) << type_info(type).name;
  }
}

TEST(Encode, TheErrorDoesNotDependOnTheWeightsSize) {
  for (const TypeInfo& info : block_types()) {
    const double usual = relative_error(info.type, bell_shaped(1));
    for (const float deviation : {1e-4F, 1e4F}) {
      EXPECT_LT(relative_error(info.type, bell_shaped(deviation)), 1.25 * usual)
          << info.name << " " << deviation;
    }
    for (const float value : round_trip(info.type, bell_shaped(1e-39F)).values)
      EXPECT_LT(std::abs(value), 1e-6);
  }
}

TEST(Encode, WeightsOfOneSignAreFitted) {
  for (const float shift : {-8.0F, 8.0F}) {
    std::vector<float> values = bell_shaped(1);
    for (float& value : values) value += shift;
    for (const Type type :
         {Type::kQ4_0, Type::kQ4_1, Type::kQ5_1, Type::kQ4_K, Type::kQ5_K, Type::kQ6_K}) {
      EXPECT_LT(relative_error(type, values), 0.05) << type_info(type).name;
    }
  }
}

TEST(Encode, WeightsThatATypeCannotHoldAreAnError) {
  for (const TypeInfo& info : all_types()) {
    for (const float bad : {NAN, -INFINITY, 65520.0F}) {
      std::vector<float> values = bell_shaped(1);
      values.back() = bad;
      if (std::isfinite(bad) && (info.type == Type::kF32 || info.type == Type::kBF16)) {
        EXPECT_NEAR(round_trip(info.type, values).values.back(), bad, 256);
      } else {
        EXPECT_THROW(round_trip(info.type, values), Error) << info.name;
      }
    }
  }
}

}  // namespace
}  // namespace onebit

// The sampler chain, its parameters and a model's defaults.

#include "sampling/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "fails_with.h"
#include "sampling/parameters.h"
#include "tokenizer/keys.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;
using Tokens = std::vector<Token>;
using Strings = std::vector<std::string>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Metadata vocabulary_metadata(Strings pieces) {
  Metadata metadata;
  metadata.set(key::kModel, MetaValue::string("llama"));
  metadata.set(key::kScores, MetaValue::f32_array(MetaValue::Reals(pieces.size())));
  metadata.set(key::kTokens, MetaValue::string_array(std::move(pieces)));
  return metadata;
}

// Each token is spelled as its id.
Tokenizer vocabulary(size_t size, MetaValue::Integers suppressed = {}) {
  Strings pieces;
  for (size_t id = 0; id < size; ++id) pieces.push_back(std::to_string(id));
  Metadata metadata = vocabulary_metadata(std::move(pieces));
  metadata.set(key::kSuppressed, MetaValue::i32_array(std::move(suppressed)));
  return Tokenizer::from_metadata(metadata);
}

// Multiples of 1/64 from -spread to 0, so the same on every platform, and with ties.
std::vector<float> random_logits(size_t count, uint32_t spread) {
  std::mt19937 random(3);
  std::vector<float> logits(count);
  for (float& logit : logits) logit = -static_cast<float>(random() % (spread * 64)) / 64;
  return logits;
}

Tokens likeliest_first(const std::vector<float>& logits) {
  Tokens order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Token a, Token b) { return logits[a] > logits[b]; });
  return order;
}

// The definition, step by step.
std::vector<double> probabilities(const std::vector<float>& logits,
                                  const SamplingOptions& options) {
  Tokens kept = likeliest_first(logits);
  const auto softmax = [&](double temperature) {
    std::vector<double> result(logits.size());
    double total = 0;
    for (const Token token : kept)
      total += result[token] = std::exp((logits[token] - logits[kept[0]]) / temperature);
    for (double& value : result) value /= total;
    return result;
  };
  if (options.top_k > 0) kept.resize(std::min<size_t>(kept.size(), options.top_k));
  const std::vector<double> raw = softmax(1);
  size_t count = 1;
  for (double sum = raw[kept[0]];
       count < kept.size() && (sum < options.top_p || options.top_p == 1); ++count) {
    sum += raw[kept[count]];
  }
  kept.resize(count);
  std::erase_if(
      kept, [&, best = raw[kept[0]]](Token token) { return raw[token] < options.min_p * best; });
  return softmax(options.temperature);
}

TEST(Sampler, DrawsFromTheDefinedDistribution) {
  constexpr int kDraws = 40000;
  std::vector<float> logits = random_logits(101, 6);
  logits[7] = -kInfinity;
  const std::vector<SamplingOptions> settings = {
      {},
      {.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0},
      {.temperature = 3, .top_k = 500, .top_p = 1, .min_p = 0},
      {.temperature = 1, .top_k = 5, .top_p = 1, .min_p = 0},
      {.temperature = 0.5F, .top_k = 0, .top_p = 0.7F, .min_p = 0},
      {.temperature = 2, .top_k = 0, .top_p = 1, .min_p = 0.3F},
      {.temperature = 2, .top_k = 20, .top_p = 0.6F, .min_p = 0},
      {.temperature = 2, .top_k = 0, .top_p = 0.6F, .min_p = 0.25F},
      {.temperature = 1, .top_k = 0, .top_p = 0, .min_p = 0},
  };
  for (size_t i = 0; i < settings.size(); ++i) {
    SamplingOptions options = settings[i];
    options.seed = i;
    Sampler sampler(options, vocabulary(101));
    std::vector<int> counts(logits.size());
    for (int draw = 0; draw < kDraws; ++draw) ++counts[sampler.sample(logits)];
    const std::vector<double> expected = probabilities(logits, options);
    double chi_square = 0;
    double freedom = -1;
    for (size_t token = 0; token < logits.size(); ++token) {
      ASSERT_EQ(counts[token] > 0, expected[token] > 0) << "setting " << i << ", token " << token;
      if (expected[token] == 0) continue;
      chi_square +=
          std::pow(counts[token] - kDraws * expected[token], 2) / (kDraws * expected[token]);
      ++freedom;
    }
    EXPECT_LE(chi_square, freedom + 4 * std::sqrt(2 * freedom))
        << "setting " << i;  // four standard deviations
  }
}

TEST(Sampler, ASeedFixesTheTokens) {
  const std::vector<float> logits = random_logits(5000, 12);
  const auto draws = [&](SamplingOptions options) {
    Sampler sampler(std::move(options), vocabulary(5000));
    Tokens tokens(6);
    for (Token& token : tokens) token = sampler.sample(logits);
    return tokens;
  };
  // Recorded on x86-64: a platform that gives others breaks the promise.
  EXPECT_EQ(draws({.seed = 11}), (Tokens{4243, 4487, 1749, 3643, 387, 159}));
  EXPECT_EQ(draws({.top_k = 0, .min_p = 0, .seed = 11}),
            (Tokens{776, 3785, 1718, 3391, 242, 1252}));
  EXPECT_NE(draws({.seed = 12}), draws({.seed = 11}));
}

TEST(Sampler, PenalisesRecentTokens) {
  const auto pick = [](SamplingOptions options, const Tokens& history,
                       const std::vector<float>& logits) {
    options.temperature = 0;
    Sampler sampler(options, vocabulary(logits.size()));
    sampler.accept(history);
    return sampler.sample(logits);
  };
  EXPECT_EQ(pick({.repeat_penalty = 2}, {0, 0}, {4, 1.9F}), 0);
  EXPECT_EQ(pick({.repeat_penalty = 2}, {0, 0}, {4, 2.1F}), 1);
  EXPECT_EQ(pick({.repeat_penalty = 2}, {0}, {-1, -1.9F}), 1);
  EXPECT_EQ(pick({.presence_penalty = 1}, {0, 0, 0}, {4, 2.9F}), 0);
  EXPECT_EQ(pick({.presence_penalty = 1}, {0, 0, 0}, {4, 3.1F}), 1);
  EXPECT_EQ(pick({.frequency_penalty = 1}, {0, 0, 0}, {4, 0.9F}), 0);
  EXPECT_EQ(pick({.frequency_penalty = 1}, {0, 0, 0}, {4, 1.1F}), 1);
  for (const auto& [last_n, expected] :
       {std::pair(0, 0), std::pair(2, 0), std::pair(3, 1), std::pair(-1, 1)}) {
    EXPECT_EQ(pick({.repeat_penalty = 2, .repeat_last_n = last_n}, {0, 2, 2}, {4, 3, 0}), expected)
        << last_n;
  }
  EXPECT_EQ(pick({.logit_bias = {{0, -kInfinity}}}, {}, {4, 1}), 1);
  EXPECT_EQ(pick({.repeat_penalty = 2, .logit_bias = {{0, 4}}}, {0}, {2, 4}),
            1);  // (2 + 4) / 2, not 2 / 2 + 4
}

TEST(Sampler, DrawsTheSameFromTheGreatestLogitsAlone) {
  std::vector<float> all(500);
  for (size_t i = 0; i < all.size(); ++i)
    all[i] = static_cast<float>(i * 37 % 100) / 20;  // each value five times
  Tokens tokens;
  std::vector<float> greatest;
  for (Token token = 0; token < 500; ++token) {
    if (all[token] < 4.5F) continue;
    tokens.push_back(token);
    greatest.push_back(all[token]);
  }
  Sampler whole({.top_k = 42, .seed = 3}, vocabulary(500));
  Sampler part({.top_k = 42, .seed = 3}, vocabulary(500));
  ASSERT_EQ(part.candidates_needed(), 42);
  for (int i = 0; i < 200; ++i) ASSERT_EQ(part.sample_among(tokens, greatest), whole.sample(all));
  EXPECT_EQ(Sampler({.top_k = 0}, vocabulary(500)).candidates_needed(), 0);
  EXPECT_EQ(Sampler({.repeat_penalty = 2}, vocabulary(500)).candidates_needed(), 0);
  EXPECT_THROW(Sampler({.top_k = 51}, vocabulary(500)).sample_among(tokens, greatest), Error);
}

TEST(Sampler, SaysWhenArgmaxIsEnough) {
  EXPECT_TRUE(Sampler({.temperature = 0}, vocabulary(3)).is_argmax());
  EXPECT_TRUE(Sampler({.top_k = 1}, vocabulary(3)).is_argmax());
  EXPECT_TRUE(Sampler({.temperature = 0, .repeat_penalty = 2, .repeat_last_n = 0}, vocabulary(3))
                  .is_argmax());
  EXPECT_FALSE(Sampler({}, vocabulary(3)).is_argmax());
  EXPECT_FALSE(Sampler({.temperature = 0, .presence_penalty = 1}, vocabulary(3)).is_argmax());
  EXPECT_FALSE(Sampler({.temperature = 0, .logit_bias = {{1, 1}}}, vocabulary(3)).is_argmax());
  EXPECT_EQ(argmax(std::vector<float>{1, 5, 5}), 1);
}

TEST(Sampler, RefusesBadOptionsAndLogits) {
  EXPECT_TRUE(
      fails_with("temperature must be 0 or more, not -1", [] { validate({.temperature = -1}); }));
  EXPECT_TRUE(fails_with("top-k", [] { validate({.top_k = -2}); }));
  EXPECT_TRUE(fails_with("top-p must be from 0 to 1, not 1.5", [] { validate({.top_p = 1.5F}); }));
  EXPECT_TRUE(fails_with("min-p", [] { validate({.min_p = NAN}); }));
  EXPECT_TRUE(fails_with("repeat penalty", [] { validate({.repeat_penalty = 0}); }));
  EXPECT_TRUE(fails_with("frequency penalty", [] { validate({.frequency_penalty = kInfinity}); }));
  EXPECT_TRUE(fails_with("token 3, but ids run from 0 to 2",
                         [] { Sampler({.logit_bias = {{3, 1}}}, vocabulary(3)); }));
  for (const int32_t top_k : {0, 1, 40}) {
    Sampler sampler({.top_k = top_k}, vocabulary(500));
    std::vector<float> logits = random_logits(500, 6);
    logits[300] = NAN;
    EXPECT_TRUE(fails_with("token 300 is nan", [&] { sampler.sample(logits); }));
    EXPECT_TRUE(
        fails_with("minus infinity", [&] { sampler.sample(std::vector<float>(500, -kInfinity)); }));
    EXPECT_TRUE(fails_with("3 logits", [&] { sampler.sample(std::vector<float>(3)); }));
  }
}

TEST(Sampler, LogprobsAreThoseOfTheRawSoftmax) {
  const std::vector<float> logits = random_logits(151669, 120);
  double total = 0;
  for (const float logit : logits) total += std::exp(double{logit});
  EXPECT_NEAR(log_sum_exp(logits), std::log(total), 1e-6);
  const Tokens order = likeliest_first(logits);
  const std::vector<TokenLogprob> top = top_logprobs(logits, 100);
  ASSERT_EQ(top.size(), 100U);
  for (size_t i = 0; i < top.size(); ++i) {
    EXPECT_EQ(top[i].token, order[i]);
    EXPECT_NEAR(top[i].logprob, logits[order[i]] - std::log(total), 2e-6);
  }
  EXPECT_EQ(top_logprobs(std::vector<float>{0, 1}, 5).size(), 2U);
}

}  // namespace
}  // namespace onebit

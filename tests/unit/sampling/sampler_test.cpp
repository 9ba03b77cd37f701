// The sampler chain, its parameters and a model's defaults.

#include "sampling/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <tuple>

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

// A tokenizer of `size` tokens, in which each token's text is its id.
Tokenizer vocabulary(size_t size, MetaValue::Integers suppressed = {}) {
  Strings pieces;
  for (size_t id = 0; id < size; ++id) pieces.push_back(std::to_string(id));
  Metadata metadata = vocabulary_metadata(std::move(pieces));
  metadata.set(key::kSuppressed, MetaValue::i32_array(std::move(suppressed)));
  return Tokenizer::from_metadata(metadata);
}

// Random logits from -spread to 0. They are multiples of 1/64, so they include ties and are the
// same on every platform.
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

// A plain reference implementation: the probability of each token after the sampler chain.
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

// Seeded with 42, libstdc++'s uniform_real_distribution<double> over mt19937 gives 0.7965, 0.1834,
// 0.7797 and 0.5969. XTC has its own generator, so it does not shift them.
TEST(Sampler, ASeedGivesTheRandomNumbersOfLlamaCpp) {
  for (const float xtc_probability : {0.0F, 0.5F}) {
    Sampler sampler({.top_k = 0, .top_p = 1, .seed = 42, .xtc_probability = xtc_probability},
                    vocabulary(100));
    Tokens tokens(4);
    for (Token& token : tokens) token = sampler.sample(std::vector<float>(100));
    EXPECT_EQ(tokens, (Tokens{79, 18, 77, 59}));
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
  // These tokens were recorded on x86-64. A seed must give the same ones on every platform.
  EXPECT_EQ(draws({.seed = 11}), (Tokens{387, 1966, 4736, 3543, 1172, 4814}));
  EXPECT_EQ(draws({.top_k = 0, .min_p = 0, .seed = 11}), (Tokens{322, 3174, 890, 4652, 474, 1005}));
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

TEST(Sampler, DrawsTheSameFromOnlyTheTopLogits) {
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

TEST(Sampler, NeverSamplesASuppressedToken) {
  const Tokenizer tokenizer = vocabulary(6, {4, 1, 99, -1});
  const std::vector<float> logits = {1, 50, 2, 0, 40, -9};
  for (const SamplingOptions& options : std::vector<SamplingOptions>{{.temperature = 0},
                                                                     {.top_k = 1},
                                                                     {.top_k = 2},
                                                                     {.top_k = 0},
                                                                     {.mirostat = 2},
                                                                     {.repeat_penalty = 2},
                                                                     {.logit_bias = {{1, 100}}}}) {
    Sampler sampler(options, tokenizer);
    EXPECT_FALSE(sampler.is_argmax());
    sampler.sample(logits);
    EXPECT_EQ(sampler.last_distribution().front().token, 2);
    for (const TokenProbability& entry : sampler.last_distribution()) {
      EXPECT_TRUE(entry.token != 1 && entry.token != 4);
    }
  }
  // A GPU is asked for as many more candidates as there are suppressed tokens.
  Sampler greedy({.temperature = 0}, tokenizer);
  ASSERT_EQ(greedy.candidates_needed(), 3);
  EXPECT_EQ(greedy.sample_among(Tokens{1, 2, 4}, std::vector<float>{50, 2, 40}), 2);
}

// Draws many times from a Zipf distribution over `size` tokens, and returns the mean of `measure`
// applied to each one's probability: before the samplers if `before_sampling`, else after them.
template <class Measure>
double mean_over_draws(const SamplingOptions& options, size_t size, bool before_sampling,
                       Measure measure) {
  constexpr int kDraws = 1500;
  std::vector<float> logits(size);
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = -1.2F * std::log(1.0F + i);
  Sampler sampler(options, vocabulary(logits.size()));
  double sum = 0;
  for (int draw = 0; draw < kDraws; ++draw) {
    const Token token = sampler.sample(logits);
    const std::vector<TokenProbability> after = sampler.last_distribution();
    sum += measure(before_sampling
                       ? std::exp(logits[token] - log_sum_exp(logits))
                       : std::ranges::find(after, token, &TokenProbability::token)->probability);
  }
  return sum / kDraws;
}

TEST(Sampler, FeedbackSamplersHoldTheirTargets) {
  const auto surprise = [](double probability) { return -std::log2(probability); };
  for (const int32_t version : {1, 2}) {
    for (const float tau : {2.0F, 4.0F}) {
      const SamplingOptions options{
          .temperature = 1, .seed = 1, .mirostat = version, .mirostat_tau = tau};
      EXPECT_NEAR(mean_over_draws(options, 300, false, surprise), tau, 0.05) << version;
    }
  }
  // Adaptive-p is meant to follow a truncation such as min-p, so it gets only ten candidates.
  const SamplingOptions adaptive{
      .seed = 1, .adaptive_target = 0.15F, .samplers = {SamplerKind::kAdaptiveP}};
  const SamplingOptions plain{.seed = 1, .samplers = {}};
  const auto identity = [](double probability) { return probability; };
  EXPECT_LT(std::abs(mean_over_draws(adaptive, 10, true, identity) - 0.15),
            std::abs(mean_over_draws(plain, 10, true, identity) - 0.15));
}

TEST(Sampler, XtcActsAsOftenAsAsked) {
  Sampler sampler({.temperature = 0, .seed = 2, .xtc_probability = 0.25F}, vocabulary(3));
  int second_choices = 0;
  for (int draw = 0; draw < 4000; ++draw) {
    second_choices += sampler.sample(std::vector<float>{1, 0.5F, -9});
  }
  EXPECT_NEAR(second_choices, 1000, 110);  // four standard deviations
}

TEST(Sampler, ExtremeSettingsStillGiveAToken) {
  std::mt19937 random(9);
  const Tokenizer tokenizer = vocabulary(40);
  for (int round = 0; round < 3000; ++round) {
    SamplingOptions options;
    for (const SamplingParameter& parameter : sampling_parameters()) {
      const double choices[] = {parameter.min, parameter.max, parameter.get(options)};
      parameter.set(options, choices[std::min<size_t>(random() % 5, 2)]);
    }
    options.samplers.push_back(round % 2 == 0 ? SamplerKind::kInfill : SamplerKind::kAdaptiveP);
    std::shuffle(options.samplers.begin(), options.samplers.end(), random);
    std::vector<float> logits = random_logits(40, 1 + round % 200);
    logits[3] = -kInfinity;
    Sampler sampler(options, tokenizer);
    for (int step = 0; step < 8; ++step) {
      const Token token = sampler.sample(logits);
      ASSERT_NE(token, 3) << round;
      sampler.accept(token);
    }
  }
}

TEST(SamplerNames, AreReadInEverySpelling) {
  using enum SamplerKind;
  EXPECT_EQ(parse_sampler_letters("edskypmxt").samplers, default_samplers());
  const ParsedSamplers parsed = parse_sampler_list("Top-K;nucleus;tfs_z;minp;typ_p;temp;");
  EXPECT_EQ(parsed.samplers, (std::vector{kTopK, kTopP, kMinP, kTypicalP, kTemperature}));
  EXPECT_EQ(parsed.unknown, Strings{"tfs_z"});
  EXPECT_EQ(parse_sampler_letters("kfft").unknown, Strings{"f"});
  EXPECT_EQ(sampler_name(kTypicalP), "typ_p");
}

TEST(ModelDefaults, ComeFromTheFileAndYieldToExplicitValues) {
  using enum SamplerKind;
  Metadata metadata;
  metadata.set("general.sampling.temp", MetaValue::f32(1));
  metadata.set("general.sampling.top_k", MetaValue::u32(20));
  metadata.set("general.sampling.penalty_repeat", MetaValue::f32(1.05F));
  metadata.set("general.sampling.sequence", MetaValue::string("top_k;min_p"));
  const SamplingOptions model = model_sampling_defaults(metadata);
  EXPECT_EQ(std::tuple(model.temperature, model.top_k, model.repeat_penalty, model.top_p),
            std::tuple(1.0F, 20, 1.05F, 0.95F));
  EXPECT_EQ(model.samplers, (std::vector{kTopK, kMinP}));

  SamplingOverrides flags;
  flags.set("temperature", 0.8);
  const SamplingOptions chosen = flags.over(model);
  EXPECT_EQ(std::tuple(chosen.temperature, chosen.top_k), std::tuple(0.8F, 20));
  EXPECT_EQ(chosen.samplers, (std::vector{kTopK, kMinP, kTemperature}));
  flags.samplers = {kMinP};
  EXPECT_EQ(flags.over(model).samplers, std::vector{kMinP});
  EXPECT_TRUE(fails_with("top-k must be a count", [&] { flags.set("top_k", 1.5); }));
}

TEST(ModelDefaults, WarnOfEachKeyThatCannotBeUsed) {
  Metadata metadata;
  metadata.set("general.sampling.top_p", MetaValue::f32(7));
  metadata.set("general.sampling.temp", MetaValue::string("warm"));
  metadata.set("general.sampling.novel", MetaValue::f32(1));
  testing::internal::CaptureStderr();
  const SamplingOptions options = model_sampling_defaults(metadata);
  EXPECT_EQ(std::ranges::count(testing::internal::GetCapturedStderr(), '\n'), 3);
  EXPECT_EQ(std::tuple(options.top_p, options.temperature), std::tuple(0.95F, 0.8F));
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

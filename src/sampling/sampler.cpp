#include "sampling/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/fail.h"

namespace onebit {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr size_t kLanes = 32;  // loops of this fixed length become vector code

// e^x for x <= 0, within 2e-7, and 0 below -87. Unlike the C library's, it gives the same bits
// everywhere.
inline float portable_exp(float x) {
  constexpr auto kLimit = std::bit_cast<int32_t>(87.0F);
  constexpr float kRounder = 0x1.8p23F;
  const int32_t magnitude = std::bit_cast<int32_t>(x) & 0x7FFFFFFF;
  const int32_t in_range = -static_cast<int32_t>(magnitude <= kLimit);
  x = -std::bit_cast<float>(magnitude & in_range);
  const float shifted =
      x * 1.44269504F + kRounder;  // its low bits are n, the nearest integer to x / ln 2
  const float n = shifted - kRounder;
  const float r = x - n * 0.693359375F + n * 2.12194440e-4F;
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
  const uint32_t bits = std::bit_cast<uint32_t>(series) + (std::bit_cast<uint32_t>(shifted) << 23);
  return std::bit_cast<float>(bits & static_cast<uint32_t>(in_range));
}

// The sum of exp(logit - best), in one fixed order. The terms go to `weights` unless it is null.
double sum_weights(std::span<const float> logits, float best, float* weights) {
  std::array<double, kLanes> sums{};
  std::array<float, kLanes> block{};
  for (size_t at = 0; at < logits.size(); at += kLanes) {
    const size_t count = std::min(kLanes, logits.size() - at);
    if (count < kLanes) block.fill(-kInfinity);
    std::copy_n(&logits[at], count, block.begin());
    for (size_t i = 0; i < kLanes; ++i) block[i] = portable_exp(block[i] - best);
    for (size_t i = 0; i < kLanes; ++i) sums[i] += block[i];
    if (weights != nullptr) std::copy_n(block.begin(), count, weights + at);
  }
  double total = 0;
  for (const double sum : sums) total += sum;
  return total;
}

struct Scored {
  float logit;
  Token token;
};

// A total order, so that no result depends on the standard library's sorting.
constexpr auto kLikelier = [](const auto& a, const auto& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
};

bool all_at_most(const float* block, float limit) {
  int32_t count = 0;
  for (size_t i = 0; i < kLanes; ++i) count += block[i] <= limit ? 1 : 0;
  return count == static_cast<int32_t>(kLanes);
}

// The `count` >= 1 largest logits above minus infinity, largest first, in one pass.
std::vector<Scored> largest(std::span<const float> logits, size_t count) {
  std::vector<Scored> kept;
  float threshold = -kInfinity;
  const auto shrink = [&] {
    std::nth_element(kept.begin(), kept.begin() + static_cast<ptrdiff_t>(count) - 1, kept.end(),
                     kLikelier);
    kept.resize(count);
    threshold = kept.back().logit;
  };
  for (size_t at = 0; at < logits.size(); at += kLanes) {
    const size_t end = std::min(at + kLanes, logits.size());
    if (end - at == kLanes && all_at_most(&logits[at], threshold)) continue;
    for (size_t i = at; i < end; ++i) {
      if (logits[i] <= threshold) continue;
      if (!(logits[i] < kInfinity))
        fail(ErrorCode::kBadInput, "the logit of token {} is {}", i, logits[i]);
      kept.push_back({logits[i], static_cast<Token>(i)});
    }
    if (kept.size() >= 2 * count) shrink();
  }
  if (kept.empty())
    fail(ErrorCode::kBadInput, "no token can be chosen: every logit is minus infinity");
  if (kept.size() > count) shrink();
  std::sort(kept.begin(), kept.end(), kLikelier);
  return kept;
}

void require(bool holds, std::string_view option, std::string_view range, float value) {
  if (!holds || !std::isfinite(value))
    fail(ErrorCode::kUsage, "{} must be {}, not {}", option, range, value);
}

uint64_t fresh_seed() { return std::random_device()(); }

}  // namespace

void validate(const SamplingOptions& options, std::optional<int32_t> vocabulary_size) {
  require(options.temperature >= 0, "the temperature", "0 or more", options.temperature);
  require(options.top_k >= -1, "top-k", "a count, or 0 for all", static_cast<float>(options.top_k));
  require(options.top_p >= 0 && options.top_p <= 1, "top-p", "from 0 to 1", options.top_p);
  require(options.min_p >= 0 && options.min_p <= 1, "min-p", "from 0 to 1", options.min_p);
  require(options.repeat_penalty > 0, "the repeat penalty", "above 0", options.repeat_penalty);
  require(options.repeat_last_n >= -1, "repeat-last-n", "a count, or -1 for all",
          static_cast<float>(options.repeat_last_n));
  require(true, "the presence penalty", "a finite number", options.presence_penalty);
  require(true, "the frequency penalty", "a finite number", options.frequency_penalty);
  for (const auto& [token, bias] : options.logit_bias) {
    if (token < 0)
      fail(ErrorCode::kUsage, "the logit bias names token {}, but ids are not negative", token);
    if (vocabulary_size && token >= *vocabulary_size) {
      fail(ErrorCode::kUsage, "the logit bias names token {}, but ids run from 0 to {}", token,
           *vocabulary_size - 1);
    }
    if (!(bias < kInfinity)) {
      fail(ErrorCode::kUsage, "the logit bias of token {} must be finite or minus infinity, not {}",
           token, bias);
    }
  }
}

Sampler::Sampler(SamplingOptions options, int32_t vocabulary_size)
    : options_(std::move(options)),
      vocabulary_size_(vocabulary_size),
      seed_(options_.seed ? *options_.seed : fresh_seed()),
      random_(seed_) {
  validate(options_, vocabulary_size);
}

bool Sampler::penalises() const {
  return options_.repeat_last_n != 0 &&
         (options_.repeat_penalty != 1 || options_.presence_penalty != 0 ||
          options_.frequency_penalty != 0);
}

bool Sampler::is_argmax() const {
  return (options_.temperature == 0 || options_.top_k == 1) && !penalises() &&
         options_.logit_bias.empty();
}

void Sampler::accept(Token token) {
  if (token < 0 || token >= vocabulary_size_) {
    fail(ErrorCode::kBadInput, "there is no token {}: ids run from 0 to {}", token,
         vocabulary_size_ - 1);
  }
  if (!penalises()) return;
  ++counts_[token];
  if (options_.repeat_last_n < 0) return;
  recent_.push_back(token);
  if (recent_.size() <= static_cast<size_t>(options_.repeat_last_n)) return;
  if (--counts_[recent_.front()] == 0) counts_.erase(recent_.front());
  recent_.pop_front();
}

void Sampler::accept(std::span<const Token> tokens) {
  for (const Token token : tokens) accept(token);
}

Token Sampler::sample(std::span<const float> logits) {
  if (logits.size() != static_cast<size_t>(vocabulary_size_)) {
    fail(ErrorCode::kBadInput, "there are {} logits for a vocabulary of {} tokens", logits.size(),
         vocabulary_size_);
  }
  return choose(adjust(logits));
}

int32_t Sampler::candidates_needed() const {
  if (penalises() || !options_.logit_bias.empty()) return 0;
  if (options_.temperature == 0) return 1;
  return options_.top_k > 0 && options_.top_k < vocabulary_size_ ? options_.top_k : 0;
}

Token Sampler::sample_among(std::span<const Token> tokens, std::span<const float> logits) {
  if (candidates_needed() == 0 || tokens.size() != logits.size() ||
      std::ssize(tokens) < candidates_needed()) {
    fail(ErrorCode::kBadInput, "{} candidates are not enough to sample from with these options",
         tokens.size());
  }
  return tokens[choose(logits)];
}

Token Sampler::choose(std::span<const float> logits) {
  if (options_.temperature == 0 || options_.top_k == 1) return argmax(logits);

  float best = 0;
  const bool limited = options_.top_k > 0 && options_.top_k < vocabulary_size_;
  const double total = limited ? gather_top_k(logits, best) : gather_all(logits, best);
  // Top-p and min-p each keep the likeliest few, so min-p can go first as long as `total` is from
  // before it.
  std::erase_if(candidates_,
                [&](const Candidate& candidate) { return candidate.weight < options_.min_p; });
  if (options_.top_p < 1) keep_top_p(total);
  return draw(best);
}

std::span<const float> Sampler::adjust(std::span<const float> logits) {
  if (counts_.empty() && options_.logit_bias.empty()) return logits;
  adjusted_.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : options_.logit_bias) adjusted_[token] += bias;
  for (const auto& [token, count] : counts_) {
    float& logit = adjusted_[token];
    logit = logit <= 0 ? logit * options_.repeat_penalty : logit / options_.repeat_penalty;
    logit -= static_cast<float>(count) * options_.frequency_penalty + options_.presence_penalty;
  }
  return adjusted_;
}

// Each gather fills candidates_ and gives the weight of all the tokens that top-k lets through.
double Sampler::gather_top_k(std::span<const float> logits, float& best) {
  const std::vector<Scored> top = largest(logits, static_cast<size_t>(options_.top_k));
  best = top.front().logit;
  candidates_.clear();
  double total = 0;
  for (const auto& [logit, token] : top) {
    candidates_.push_back({logit, token, portable_exp(logit - best)});
    total += candidates_.back().weight;
  }
  return total;
}

double Sampler::gather_all(std::span<const float> logits, float& best) {
  best = logits[argmax(logits)];
  weights_.resize(logits.size());
  const double total = sum_weights(logits, best, weights_.data());
  // The tokens below this weight are together too light for top-p to reach them.
  const auto unreachable =
      static_cast<float>(0.999 * (1.0 - options_.top_p) * total / vocabulary_size_);
  const float floor = std::max(options_.min_p, unreachable);
  candidates_.clear();
  for (Token token = 0; token < vocabulary_size_; ++token) {
    if (weights_[token] >= floor) candidates_.push_back({logits[token], token, weights_[token]});
  }
  return total;
}

// Finds the last token of the nucleus by halving, not sorting. Weights are summed as integers,
// since their order within a half is the standard library's choice.
void Sampler::keep_top_p(double total) {
  constexpr double kUnit = 0x1p38;
  auto wanted = static_cast<int64_t>(options_.top_p * total * kUnit);
  ranked_ = candidates_;
  auto first = ranked_.begin();
  for (auto end = ranked_.end(); end - first > 1;) {
    const auto middle = first + (end - first) / 2;
    std::nth_element(first, middle, end, kLikelier);
    int64_t likelier_half = 0;
    for (auto it = first; it != middle; ++it)
      likelier_half += static_cast<int64_t>(it->weight * kUnit);
    if (likelier_half >= wanted) {
      end = middle;
    } else {
      wanted -= likelier_half;
      first = middle;
    }
  }
  std::erase_if(candidates_,
                [last = *first](const Candidate& candidate) { return kLikelier(last, candidate); });
}

Token Sampler::draw(float best) {
  adjusted_.resize(candidates_.size());  // the logits that it held are now in candidates_
  weights_.resize(candidates_.size());
  for (size_t i = 0; i < candidates_.size(); ++i)
    adjusted_[i] = (candidates_[i].logit - best) / options_.temperature;
  double remaining =
      static_cast<double>(random_() >> 11) * 0x1p-53 * sum_weights(adjusted_, 0, weights_.data());
  size_t chosen = 0;
  for (size_t i = 0; i < candidates_.size() && remaining >= 0; ++i) {
    if (weights_[i] == 0) continue;
    chosen = i;
    remaining -= weights_[i];
  }
  return candidates_[chosen].token;
}

Token argmax(std::span<const float> logits) { return largest(logits, 1).front().token; }

std::vector<TokenLogprob> top_logprobs(std::span<const float> logits, int32_t count) {
  if (count < 0)
    fail(ErrorCode::kUsage, "the number of log-probabilities must be 0 or more, not {}", count);
  std::vector<TokenLogprob> result;
  if (count == 0) return result;
  const std::vector<Scored> top = largest(logits, static_cast<size_t>(count));
  const double best = top.front().logit;
  const double log_total = std::log(sum_weights(logits, top.front().logit, nullptr));
  result.reserve(top.size());
  for (const auto& [logit, token] : top)
    result.push_back({token, static_cast<float>(logit - best - log_total)});
  return result;
}

double log_sum_exp(std::span<const float> logits) {
  const float best = logits[argmax(logits)];
  return best + std::log(sum_weights(logits, best, nullptr));
}

}  // namespace onebit

#include "sampling/feedback.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "sampling/portable_math.h"

namespace onebit {

Mirostat::Mirostat(const SamplingOptions& options, int32_t vocabulary_size)
    : version_(options.mirostat),
      tau_(options.mirostat_tau),
      eta_(options.mirostat_eta),
      vocabulary_size_(vocabulary_size),
      max_surprise_(2 * tau_) {}

// Mirostat 1: estimates the Zipf exponent s from the likeliest tokens by least squares, and returns
// the top-k at which the expected surprise is mu (max_surprise_). For a vocabulary of N tokens,
// that is k = ((s - 1) 2^mu / (1 - N^(1 - s)))^(1 / s).
size_t Mirostat::zipf_top_k(const Candidates& candidates) const {
  constexpr size_t kFittedTokens = 100;
  const std::vector<TokenLogit> top = top_logits(candidates.logits, kFittedTokens);
  double covariance = 0;
  double variance = 0;
  for (size_t rank = 1; rank < top.size(); ++rank) {
    const double log_rank_step = portable_log(1 + 1 / static_cast<double>(rank));
    covariance += log_rank_step * (double{top[rank - 1].logit} - top[rank].logit);
    variance += log_rank_step * log_rank_step;
  }
  if (covariance <= 0) return candidates.size();  // the distribution is flat
  const double exponent = covariance / variance;
  const double excess = exponent - 1;
  const double scale = std::abs(excess) < 1e-4
                           ? 1 / portable_log(vocabulary_size_)
                           : excess / (1 - portable_pow(vocabulary_size_, -excess));
  const double k = portable_pow(scale * portable_pow(2, max_surprise_), 1 / exponent);
  return static_cast<size_t>(std::clamp(k, 1.0, static_cast<double>(candidates.size())));
}

size_t Mirostat::draw(Candidates& candidates, double uniform) {
  if (version_ == 1) {
    candidates.keep_top_k(zipf_top_k(candidates));
  } else {
    candidates.softmax();
    const double min_probability = portable_pow(2, -max_surprise_);
    const auto best = static_cast<size_t>(argmax(candidates.logits));
    candidates.keep_if(
        [&](size_t i) { return i == best || candidates.probability(i) >= min_probability; });
  }
  const size_t chosen = candidates.draw(uniform);
  const double surprise = -portable_log(candidates.probability(chosen)) / std::numbers::ln2;
  max_surprise_ -= eta_ * (surprise - tau_);
  return chosen;
}

AdaptiveP::AdaptiveP(const SamplingOptions& options)
    : target_(options.adaptive_target), decay_(options.adaptive_decay), average_(target_) {}

size_t AdaptiveP::draw(Candidates& candidates, double uniform) {
  // The new logits fall quadratically near the target probability, and linearly far from it.
  constexpr double kWidth = 0.3;
  constexpr double kSharpness = 10;
  candidates.softmax();
  const std::vector<float> weights = candidates.weights;
  const double total_weight = candidates.total_weight;
  const double target = std::clamp(2 * target_ - average_, 0.0, 1.0);
  for (size_t i = 0; i < candidates.size(); ++i) {
    const double distance = std::abs(candidates.probability(i) - target) / kWidth;
    candidates.logits[i] = static_cast<float>(-kSharpness * distance * distance / (1 + distance));
  }
  const size_t chosen = candidates.draw(uniform);
  average_ = decay_ * average_ + (1 - decay_) * weights[chosen] / total_weight;
  return chosen;
}

}  // namespace onebit

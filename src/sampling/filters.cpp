#include "sampling/filters.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string_view>
#include <vector>

#include "sampling/portable_math.h"

namespace onebit {
namespace {

// Keeps `last` and every likelier candidate, and more if that makes fewer than `min_keep`.
void keep_through(Candidates& candidates, TokenLogit last, size_t min_keep) {
  if (min_keep > 1) {
    const TokenLogit required = candidates.at(top_logits(candidates.logits, min_keep).back().token);
    if (is_likelier(last, required)) last = required;
  }
  candidates.keep_if([&](size_t i) { return !is_likelier(last, candidates.at(i)); });
}

// The expected logit under the softmax, minus `max_logit`. Calls softmax().
double expected_logit_gap(Candidates& candidates, float max_logit) {
  candidates.softmax();
  double gap = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (candidates.weights[i] == 0) continue;
    gap += candidates.probability(i) * (double{candidates.logits[i]} - max_logit);
  }
  return gap;
}

// Where one token's text is a prefix of another's, moves both probabilities to the likelier token.
void pool_common_prefixes(std::span<const Token> tokens, std::span<double> probabilities,
                          const Tokenizer& tokenizer) {
  for (size_t prefix = 0; prefix < tokens.size(); ++prefix) {
    const std::string_view text = tokenizer.piece(tokens[prefix]);
    if (text.empty() || tokenizer.is_control(tokens[prefix])) continue;
    for (size_t other = 0; other < tokens.size() && probabilities[prefix] > 0; ++other) {
      if (other == prefix || probabilities[other] == 0 || tokenizer.is_control(tokens[other]) ||
          !tokenizer.piece(tokens[other]).starts_with(text)) {
        continue;
      }
      const bool other_wins = probabilities[other] > probabilities[prefix];
      probabilities[other_wins ? other : prefix] = probabilities[prefix] + probabilities[other];
      probabilities[other_wins ? prefix : other] = 0;
    }
  }
}

}  // namespace

// Finds the least likely token of the nucleus by repeated partitioning, without a full sort.
// Weights are summed in fixed point, because nth_element's order differs between standard libraries
// and a floating-point sum would depend on it.
void keep_top_p(Candidates& candidates, float p, size_t min_keep) {
  constexpr double kFixedPointOne = 0x1p38;
  struct Weighted : TokenLogit {
    float weight;
  };
  candidates.softmax();
  // Tokens below this weight sum to less than 1 - p of the total, so none is in the nucleus.
  const double mean_weight = candidates.total_weight / static_cast<double>(candidates.size());
  const auto min_weight = static_cast<float>(0.999 * (1.0 - p) * mean_weight);
  std::vector<Weighted> ranked;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const float weight = candidates.weights[i];
    if (weight >= min_weight) ranked.push_back({candidates.at(i), weight});
  }

  auto wanted = static_cast<int64_t>(p * candidates.total_weight * kFixedPointOne);
  auto first = ranked.begin();
  for (auto end = ranked.end(); end - first > 1;) {
    const auto middle = first + (end - first) / 2;
    std::nth_element(first, middle, end,
                     [](const Weighted& a, const Weighted& b) { return is_likelier(a, b); });
    int64_t likelier_weight = 0;
    for (auto it = first; it != middle; ++it) {
      likelier_weight += static_cast<int64_t>(it->weight * kFixedPointOne);
    }
    if (likelier_weight >= wanted) {
      end = middle;
    } else {
      wanted -= likelier_weight;
      first = middle;
    }
  }
  keep_through(candidates, {first->logit, first->token}, min_keep);
}

void keep_min_p(Candidates& candidates, float p, size_t min_keep) {
  candidates.softmax();
  TokenLogit last{std::numeric_limits<float>::infinity(), 0};
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (candidates.weights[i] >= p && is_likelier(last, candidates.at(i))) last = candidates.at(i);
  }
  keep_through(candidates, last, min_keep);
}

// |surprise - entropy| equals |logit - expected logit|, so the tokens are ranked by the latter.
void keep_typical(Candidates& candidates, float p, size_t min_keep) {
  const float max_logit = candidates.logits[argmax(candidates.logits)];
  const double mean_logit = max_logit + expected_logit_gap(candidates, max_logit);
  std::vector<std::pair<double, size_t>> by_distance(candidates.size());
  for (size_t i = 0; i < candidates.size(); ++i) {
    by_distance[i] = {std::abs(candidates.logits[i] - mean_logit), i};
  }
  std::ranges::sort(by_distance);
  std::vector<bool> kept(candidates.size());
  double sum = 0;
  for (size_t rank = 0; rank < kept.size() && (sum <= p || rank < min_keep); ++rank) {
    const size_t index = by_distance[rank].second;
    kept[index] = true;
    sum += candidates.probability(index);
  }
  candidates.keep_if([&](size_t i) { return kept[i]; });
}

void keep_top_n_sigma(Candidates& candidates, float n) {
  const std::vector<float>& logits = candidates.logits;
  const auto count = static_cast<double>(logits.size());
  const double mean = std::accumulate(logits.begin(), logits.end(), 0.0) / count;
  double squares = 0;
  for (const float logit : logits) squares += (logit - mean) * (logit - mean);
  const double min_logit = logits[argmax(logits)] - n * std::sqrt(squares / count);
  candidates.keep_if([&](size_t i) { return logits[i] >= min_logit; });
}

void exclude_top_choices(Candidates& candidates, float threshold, size_t min_keep) {
  candidates.softmax();
  TokenLogit last{std::numeric_limits<float>::infinity(), 0};
  size_t choices = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (candidates.probability(i) < threshold) continue;
    ++choices;
    if (is_likelier(last, candidates.at(i))) last = candidates.at(i);
  }
  if (choices < 2 || candidates.size() - (choices - 1) < min_keep) return;
  candidates.keep_if([&](size_t i) { return !is_likelier(candidates.at(i), last); });
}

void apply_temperature(Candidates& candidates, float temperature) {
  if (temperature <= 0) return candidates.keep_top_k(1);
  // Subtracting the largest logit first and clamping the result keep a tiny temperature from
  // overflowing.
  const float max_logit = candidates.logits[argmax(candidates.logits)];
  for (float& logit : candidates.logits) {
    logit = std::max((logit - max_logit) / temperature, std::numeric_limits<float>::lowest());
  }
}

float dynamic_temperature(Candidates& candidates, float temperature, float range, float exponent) {
  if (candidates.size() == 1) return temperature;
  const float max_logit = candidates.logits[argmax(candidates.logits)];
  const double gap = expected_logit_gap(candidates, max_logit);
  const double entropy = portable_log(candidates.total_weight) - gap;
  const double max_entropy = portable_log(static_cast<double>(candidates.size()));
  const double normalized = std::clamp(entropy / max_entropy, 1e-30, 1.0);
  const double lowest = std::max(0.0F, temperature - range);
  const double highest =
      std::min<double>(double{temperature} + range, std::numeric_limits<float>::max());
  return static_cast<float>(lowest + (highest - lowest) * portable_pow(normalized, exponent));
}

void keep_infill(Candidates& candidates, const Tokenizer& tokenizer, std::optional<Token> end) {
  constexpr size_t kMaxPooled = 256;  // pooling compares every pair
  constexpr double kMinProbability = 0.2;
  const auto is_end = [&](size_t i) { return tokenizer.is_end(candidates.tokens[i]); };

  candidates.softmax();
  double end_probability = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (is_end(i)) end_probability += candidates.probability(i);
  }
  // End the text if the end tokens together are over a third as likely as the average candidate.
  if (3 * end_probability * static_cast<double>(candidates.size()) > 1 - end_probability) {
    return candidates.keep_if(is_end);
  }

  const double total_weight = candidates.total_weight;
  candidates.keep_top_k(kMaxPooled);
  candidates.softmax();
  std::vector<double> pooled(candidates.size());
  for (size_t i = 0; i < pooled.size(); ++i) pooled[i] = candidates.weights[i] / total_weight;
  pool_common_prefixes(candidates.tokens, pooled, tokenizer);

  double kept_probability = 0;
  int confident = 0;
  for (size_t i = 0; i < pooled.size(); ++i) {
    if (!is_end(i) && pooled[i] < kMinProbability) continue;
    kept_probability += pooled[i];
    confident += is_end(i) ? 0 : 1;
  }
  if (confident > 0) {
    const double threshold = std::max(kMinProbability, kept_probability / (confident + 1));
    candidates.keep_if([&](size_t i) { return is_end(i) || pooled[i] >= threshold; });
  } else if (end) {
    const TokenLogit only{0, *end};
    candidates.assign({&only, 1});
  }
}

}  // namespace onebit

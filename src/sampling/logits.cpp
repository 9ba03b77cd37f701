#include "sampling/logits.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "sampling/portable_math.h"

namespace onebit {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr size_t kLanes = 32;  // the compiler vectorises loops of this fixed length

bool all_at_most(const float* block, float limit) {
  int32_t count = 0;
  for (size_t i = 0; i < kLanes; ++i) count += block[i] <= limit ? 1 : 0;
  return count == static_cast<int32_t>(kLanes);
}

}  // namespace

// Finds the top k in one pass: logits above a threshold are collected, and whenever there are 2 *
// `count` of them the best `count` are kept and the threshold rises to the least of those.
std::vector<TokenLogit> top_logits(std::span<const float> logits, size_t count) {
  count = std::min(count, logits.size());
  std::vector<TokenLogit> kept;
  float threshold = -kInfinity;
  const auto likelier = [](const TokenLogit& a, const TokenLogit& b) { return is_likelier(a, b); };
  const auto shrink = [&] {
    const auto last = kept.begin() + static_cast<ptrdiff_t>(count) - 1;
    std::nth_element(kept.begin(), last, kept.end(), likelier);
    kept.resize(count);
    threshold = kept.back().logit;
  };
  for (size_t at = 0; at < logits.size(); at += kLanes) {
    const size_t end = std::min(at + kLanes, logits.size());
    if (end - at == kLanes && all_at_most(&logits[at], threshold)) continue;
    for (size_t i = at; i < end; ++i) {
      if (logits[i] <= threshold) continue;
      if (!(logits[i] < kInfinity)) {
        fail(ErrorCode::kBadInput, "the logit of token {} is {}", i, logits[i]);
      }
      kept.push_back({logits[i], static_cast<Token>(i)});
    }
    if (kept.size() >= 2 * count) shrink();
  }
  if (kept.empty()) {
    fail(ErrorCode::kBadInput, "no token can be chosen: every logit is minus infinity");
  }
  if (kept.size() > count) shrink();
  std::sort(kept.begin(), kept.end(), likelier);
  return kept;
}

Token argmax(std::span<const float> logits) { return top_logits(logits, 1).front().token; }

double sum_exp(std::span<const float> logits, float max_logit, float* terms) {
  std::array<double, kLanes> sums{};
  std::array<float, kLanes> block{};
  for (size_t at = 0; at < logits.size(); at += kLanes) {
    const size_t count = std::min(kLanes, logits.size() - at);
    if (count < kLanes) block.fill(-kInfinity);
    std::copy_n(&logits[at], count, block.begin());
    for (size_t i = 0; i < kLanes; ++i) block[i] = portable_exp(block[i] - max_logit);
    for (size_t i = 0; i < kLanes; ++i) sums[i] += block[i];
    if (terms != nullptr) std::copy_n(block.begin(), count, terms + at);
  }
  double total = 0;
  for (const double sum : sums) total += sum;
  return total;
}

double log_sum_exp(std::span<const float> logits) {
  const float max_logit = logits[argmax(logits)];
  return max_logit + std::log(sum_exp(logits, max_logit, nullptr));
}

std::vector<TokenLogprob> top_logprobs(std::span<const float> logits, int32_t count) {
  if (count < 0) {
    fail(ErrorCode::kUsage, "the number of log-probabilities must be 0 or more, not {}", count);
  }
  std::vector<TokenLogprob> result;
  if (count == 0) return result;
  const std::vector<TokenLogit> top = top_logits(logits, static_cast<size_t>(count));
  const double max_logit = top.front().logit;
  const double log_total = std::log(sum_exp(logits, top.front().logit, nullptr));
  result.reserve(top.size());
  for (const auto& [logit, token] : top) {
    result.push_back({token, static_cast<float>(logit - max_logit - log_total)});
  }
  return result;
}

}  // namespace onebit

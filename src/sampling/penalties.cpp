#include "sampling/penalties.h"

#include <algorithm>
#include <limits>
#include <string_view>
#include <utility>

#include "sampling/portable_math.h"

namespace onebit {
namespace {

// Returns the penalised logit `changed`, clamped to be finite, or `original` if that is minus
// infinity. A penalty therefore never bans a token or lifts a ban.
float finite_like(float original, double changed) {
  constexpr double kMax = std::numeric_limits<float>::max();
  return original < -kMax ? original : static_cast<float>(std::clamp(changed, -kMax, kMax));
}

}  // namespace

Penalties::Penalties(const SamplingOptions& options)
    : repeat_(options.repeat_penalty),
      presence_(options.presence_penalty),
      frequency_(options.frequency_penalty),
      window_(options.repeat_last_n) {}

void Penalties::accept(Token token) {
  ++counts_[token];
  if (window_ < 0) return;
  recent_.push_back(token);
  if (std::ssize(recent_) <= window_) return;
  if (--counts_[recent_.front()] == 0) counts_.erase(recent_.front());
  recent_.pop_front();
}

float Penalties::penalised(float logit, int32_t count) const {
  // Doubles cannot overflow here, where floats could give infinity minus infinity.
  const double scaled = logit <= 0 ? double{logit} * repeat_ : double{logit} / repeat_;
  return finite_like(logit, scaled - (count * double{frequency_} + presence_));
}

void Penalties::apply(std::span<float> row) const {
  for (const auto& [token, count] : counts_) row[token] = penalised(row[token], count);
}

void Penalties::apply(Candidates& candidates) const {
  for (size_t i = 0; i < candidates.size(); ++i) {
    const auto found = counts_.find(candidates.tokens[i]);
    if (found != counts_.end())
      candidates.logits[i] = penalised(candidates.logits[i], found->second);
  }
}

DryPenalty::DryPenalty(const SamplingOptions& options, Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)),
      multiplier_(options.dry_multiplier),
      base_(options.dry_base >= 1 ? options.dry_base : SamplingOptions().dry_base),
      allowed_length_(options.dry_allowed_length),
      window_(options.dry_penalty_last_n < 0 ? SIZE_MAX : options.dry_penalty_last_n),
      breakers_(options.dry_sequence_breakers) {
  std::erase(breakers_, "");
  for (const std::string& breaker : breakers_) {
    longest_breaker_ = std::max(longest_breaker_, breaker.size());
  }
}

void DryPenalty::accept(Token token) {
  recent_.push_front(token);
  if (recent_.size() > window_) recent_.pop_back();

  const size_t piece_begin = tail_.size();
  tail_ += tokenizer_.piece(token);
  const bool ends_breaker = std::ranges::any_of(breakers_, [&](const std::string& breaker) {
    const size_t earliest = piece_begin - std::min(piece_begin, breaker.size() - 1);
    return tail_.find(breaker, earliest) != std::string::npos;
  });
  since_breaker_ = ends_breaker ? 0 : since_breaker_ + 1;
  if (tail_.size() > longest_breaker_) tail_.erase(0, tail_.size() - longest_breaker_);
}

// The Z algorithm over the newest-first history: matches[k] is how many of the newest tokens occur
// again k tokens earlier. It takes linear time.
std::unordered_map<Token, size_t> DryPenalty::repeat_lengths() const {
  std::unordered_map<Token, size_t> lengths;
  const size_t count = recent_.size();
  if (count <= allowed_length_ || since_breaker_ < allowed_length_) return lengths;
  std::vector<size_t> matches(count);
  size_t box_begin = 0;  // [box_begin, box_end) is the match that reaches furthest back so far
  size_t box_end = 0;
  for (size_t k = 1; k < count; ++k) {
    size_t length = k < box_end ? std::min(matches[k - box_begin], box_end - k) : 0;
    while (k + length < count && recent_[length] == recent_[k + length]) ++length;
    matches[k] = length;
    if (k + length > box_end) {
      box_begin = k;
      box_end = k + length;
    }
    if (length < allowed_length_) continue;
    size_t& longest = lengths[recent_[k - 1]];
    longest = std::max(longest, std::min(length, since_breaker_));
  }
  std::erase_if(lengths, [&](const auto& entry) {
    const std::string_view piece = tokenizer_.piece(entry.first);
    return std::ranges::any_of(breakers_, [&](const std::string& breaker) {
      return piece.find(breaker) != std::string_view::npos;
    });
  });
  return lengths;
}

float DryPenalty::penalised(float logit, size_t repeat_length) const {
  const auto excess = static_cast<double>(repeat_length - allowed_length_);
  return finite_like(logit, logit - multiplier_ * portable_pow(base_, excess));
}

void DryPenalty::apply(std::span<float> row) const {
  for (const auto& [token, length] : repeat_lengths()) row[token] = penalised(row[token], length);
}

void DryPenalty::apply(Candidates& candidates) const {
  const std::unordered_map<Token, size_t> lengths = repeat_lengths();
  for (size_t i = 0; i < candidates.size(); ++i) {
    const auto found = lengths.find(candidates.tokens[i]);
    if (found != lengths.end())
      candidates.logits[i] = penalised(candidates.logits[i], found->second);
  }
}

}  // namespace onebit

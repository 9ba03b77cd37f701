#pragma once

// The samplers that discourage repetition. Each records the sequence through accept(), and apply()
// then lowers the logits of the few tokens that would repeat it.

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "sampling/candidates.h"
#include "sampling/options.h"

namespace onebit {

// The repeat, presence and frequency penalties.
class Penalties {
 public:
  explicit Penalties(const SamplingOptions& options);

  void accept(Token token);
  void apply(std::span<float> row) const;  // indexed by token
  void apply(Candidates& candidates) const;

 private:
  float penalised(float logit, int32_t count) const;

  float repeat_;
  float presence_;
  float frequency_;
  int32_t window_;  // how many recent tokens are counted, or -1 for all
  std::deque<Token> recent_;
  std::unordered_map<Token, int32_t> counts_;  // occurrences of each token in the window
};

// DRY ("don't repeat yourself"): if the last n tokens also occur earlier, the token that followed
// them there loses multiplier * base^(n - allowed length). No repeat spans a sequence breaker.
class DryPenalty {
 public:
  DryPenalty(const SamplingOptions& options, Tokenizer tokenizer);

  void accept(Token token);
  void apply(std::span<float> row) const;  // indexed by token
  void apply(Candidates& candidates) const;

 private:
  // For each token to penalise, the length of the longest repeat that it would extend.
  std::unordered_map<Token, size_t> repeat_lengths() const;
  float penalised(float logit, size_t repeat_length) const;

  Tokenizer tokenizer_;
  float multiplier_;
  float base_;
  size_t allowed_length_;
  size_t window_;  // how many recent tokens are searched for repeats
  std::vector<std::string> breakers_;
  size_t longest_breaker_ = 0;  // bytes
  std::deque<Token> recent_;    // newest first
  std::string tail_;            // the last bytes of text, for breakers that span tokens
  size_t since_breaker_ = 0;    // tokens after the one in which the last breaker ended
};

}  // namespace onebit

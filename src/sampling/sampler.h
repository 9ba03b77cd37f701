#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <random>
#include <span>
#include <unordered_map>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace onebit {

struct LogitBias {
  Token token = 0;
  float bias = 0;  // minus infinity bans the token
};

// llama.cpp's defaults, applied in its order: bias, penalties, top-k, top-p, min-p, temperature.
struct SamplingOptions {
  float temperature = 0.8F;     // 0: greedy
  int32_t top_k = 40;           // 0 or -1: off
  float top_p = 0.95F;          // 1: off
  float min_p = 0.05F;          // 0: off
  float repeat_penalty = 1;     // 1: off
  int32_t repeat_last_n = 64;   // how many tokens all three penalties look back; 0: off, -1: all
  float presence_penalty = 0;   // 0: off
  float frequency_penalty = 0;  // 0: off
  std::vector<LogitBias> logit_bias;
  std::optional<uint64_t> seed;  // none: a fresh one
};

// Throws kUsage, naming the option and its range. Without `vocabulary_size`, biased ids are not
// checked against it.
void validate(const SamplingOptions& options, std::optional<int32_t> vocabulary_size = {});

// One sequence's sampling state. The same seed and logits give the same tokens on every platform.
class Sampler {
 public:
  Sampler(SamplingOptions options, int32_t vocabulary_size);  // validates

  // True if sample() always equals argmax(), so that the logits need not leave the device.
  bool is_argmax() const;

  // Picks from `logits` [vocabulary_size]. It does not call accept(). Throws if a logit is NaN or
  // plus infinity, or if all are banned.
  Token sample(std::span<const float> logits);

  // How many of the greatest raw logits decide what sample() gives; 0 if any of them may.
  int32_t candidates_needed() const;
  // The token that sample() would give, from at least that many of the greatest logits, the lowest
  // ids of equals among them. `tokens` is ascending.
  Token sample_among(std::span<const Token> tokens, std::span<const float> logits);

  // Records tokens for the penalties: the prompt, then each token that is kept.
  void accept(Token token);
  void accept(std::span<const Token> tokens);

  uint64_t seed() const { return seed_; }

 private:
  struct Candidate {
    float logit;
    Token token;
    float weight;  // exp(logit - the largest)
  };

  bool penalises() const;
  Token choose(std::span<const float> logits);  // an index into them
  std::span<const float> adjust(std::span<const float> logits);
  double gather_top_k(std::span<const float> logits, float& best);
  double gather_all(std::span<const float> logits, float& best);
  void keep_top_p(double total);
  Token draw(float best);

  SamplingOptions options_;
  int32_t vocabulary_size_;
  uint64_t seed_;
  std::mt19937_64 random_;
  std::deque<Token> recent_;
  std::unordered_map<Token, int32_t> counts_;  // of recent_
  std::vector<float> adjusted_;
  std::vector<float> weights_;
  std::vector<Candidate> candidates_;
  std::vector<Candidate> ranked_;
};

// The id of the largest logit, the lowest of equals. Throws as sample() does.
Token argmax(std::span<const float> logits);

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;
};

// The `count` likeliest tokens under the softmax of the raw logits, likeliest first.
std::vector<TokenLogprob> top_logprobs(std::span<const float> logits, int32_t count);

// log(sum(exp(logits))): a token's log-probability is its logit minus this.
double log_sum_exp(std::span<const float> logits);

}  // namespace onebit

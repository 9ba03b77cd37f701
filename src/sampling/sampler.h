#pragma once

// Samples one sequence's tokens from their logits, by running the chain in SamplingOptions.

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "sampling/logits.h"
#include "sampling/options.h"
#include "tokenizer/tokenizer.h"

namespace onebit {

struct TokenProbability {
  Token token = 0;
  float probability = 0;
};

// The sampler chain of one sequence. The same seed and logits give the same tokens on every
// platform. The tokenizer's suppressed tokens are never sampled.
class Sampler {
 public:
  // Throws as validate() does.
  Sampler(SamplingOptions options, const Tokenizer& tokenizer);
  Sampler(Sampler&&) noexcept;
  Sampler& operator=(Sampler&&) noexcept;
  ~Sampler();

  // True if sample() always equals argmax(), so that the logits need not leave the device.
  bool is_argmax() const;

  // Samples from `logits` [vocabulary size], without calling accept(). Throws if a logit is NaN or
  // plus infinity, or if every token is banned.
  Token sample(std::span<const float> logits);

  // The k for which the top-k raw logits are enough to sample from, or 0 if the whole row is
  // needed. A GPU then returns only those k logits.
  int32_t candidates_needed() const;
  // Returns the token that sample() would, given only the top candidates_needed() or more logits
  // (ties going to the lowest id). `tokens` holds their ids, ascending.
  Token sample_among(std::span<const Token> tokens, std::span<const float> logits);

  // The distribution that the last token was drawn from, after every sampler: the tokens of
  // non-zero probability, likeliest first.
  std::vector<TokenProbability> last_distribution() const;

  // Records tokens for the repetition penalties: the prompt, then each token that is kept.
  void accept(Token token);
  void accept(std::span<const Token> tokens);

  uint64_t seed() const;

 private:
  struct Chain;
  std::unique_ptr<Chain> chain_;
};

}  // namespace onebit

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

// The same seed and logits give the same tokens on every platform. The tokenizer's suppressed
// tokens are never sampled.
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

  // How many of the largest raw logits decide what sample() gives, or 0 if all of them may.
  int32_t candidates_needed() const;
  // The token that sample() would give, from at least that many of the largest logits (with ties
  // going to the lowest id). `tokens` is ascending.
  Token sample_among(std::span<const Token> tokens, std::span<const float> logits);

  // The distribution that the last token was drawn from, after every sampler: the tokens that had
  // a chance, likeliest first.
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

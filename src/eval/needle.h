#pragma once

// The needle-in-a-haystack test: whether a model finds one fact in a long text.

#include "engine/core/engine.h"
#include "eval/progress.h"

namespace onebit::eval {

struct NeedleOptions {
  static constexpr int kAnswerTokens = 40;

  std::vector<int> lengths;  // the length of each prompt, in tokens
  std::vector<int> depths;   // where the fact stands in the text, in percent
  int trials = 1;
  uint64_t seed = 0;
  std::string haystack;  // the filler text, repeated if short; empty for generated sentences
  // The model's default sampling settings. Their temperature is replaced by 0, so that a result can
  // be repeated.
  SamplingOptions sampling;
  std::function<std::vector<Token>(const std::string& message)> make_prompt;
};

struct NeedleTrial {
  int length = 0;
  int depth = 0;
  int prompt_tokens = 0;  // at most `length`, and within a few of it
  std::string secret;
  std::string reply;
  bool found = false;
};

// Runs every trial with greedy decoding. The results are ordered by length, then depth, then trial.
std::vector<NeedleTrial> find_needles(Engine& engine, const Tokenizer& tokenizer,
                                      const NeedleOptions& options, const OnProgress& progress);

}  // namespace onebit::eval

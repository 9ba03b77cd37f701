#pragma once

// Whether a model finds one fact in a long text.

#include "engine/core/engine.h"
#include "eval/progress.h"

namespace onebit::eval {

struct NeedleOptions {
  static constexpr int kAnswerTokens = 40;

  std::vector<int> lengths;  // of whole prompts, in tokens
  std::vector<int> depths;   // of the fact in the text, in percent
  int trials = 1;
  uint64_t seed = 0;
  std::string haystack;  // repeated as need be; empty for made-up sentences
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

// By length, then depth, then trial. Decoding is greedy.
std::vector<NeedleTrial> find_needles(Engine& engine, const Tokenizer& tokenizer,
                                      const NeedleOptions& options, const OnProgress& progress);

}  // namespace onebit::eval

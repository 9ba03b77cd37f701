#pragma once

// Multiple choice by likelihood.

#include "engine/core/engine.h"
#include "eval/questions.h"

namespace onebit::eval {

// A question as tokens: the model reads `context`, and each choice is what the two together have
// beyond it.
struct EncodedQuestion {
  std::vector<Token> context;
  std::vector<std::vector<Token>> choices;

  int length() const;  // with the longest choice
};

EncodedQuestion encode_question(const Tokenizer& tokenizer, const Question& question, bool add_bos);

struct Answer {
  std::vector<double> log_likelihoods;
  int chosen = 0;             // the likeliest
  int chosen_normalised = 0;  // the likeliest for each character of its text
};

Answer answer(Engine& engine, const Question& question, const EncodedQuestion& tokens);

struct Accuracy {
  double value = 0;
  double low = 0;  // Wilson's 95% interval
  double high = 0;
};

Accuracy accuracy(int64_t right, int64_t total);

}  // namespace onebit::eval

#pragma once

// Scores multiple-choice questions by the log-likelihood of each choice, as lm-evaluation-harness
// does.

#include "engine/core/engine.h"
#include "eval/questions.h"

namespace onebit::eval {

// A tokenized question. Each of `choices` holds the tokens that the context and that choice,
// encoded together, have beyond the context's own.
struct EncodedQuestion {
  std::vector<Token> context;
  std::vector<std::vector<Token>> choices;

  int length() const;  // tokens of the context and the longest choice
};

// Throws, naming the question's line, if it is longer than `max_tokens`.
EncodedQuestion encode_question(const Tokenizer& tokenizer, const Question& question, bool add_bos,
                                int max_tokens);

struct Answer {
  std::vector<double> log_likelihoods;
  int chosen = 0;             // the index of the highest log-likelihood
  int chosen_normalised = 0;  // index of the highest log-likelihood per character (acc_norm)
};

Answer answer(Engine& engine, const Question& question, const EncodedQuestion& tokens);

struct Accuracy {
  double value = 0;
  double low = 0;  // Wilson's 95% interval
  double high = 0;
};

Accuracy accuracy(int64_t right, int64_t total);

}  // namespace onebit::eval

#pragma once

// One request, from its logits to its outcome.

#include <chrono>

#include "cache/scheduler.h"
#include "engine/core/request.h"
#include "tokenizer/text_stream.h"

namespace onebit {

// What a step gave for one position.
struct Verdict {
  int position;
  Token argmax;
  std::span<const float> logits;
  std::span<const Candidate> candidates;  // in place of the logits
};

class Job : public Sequence {
 public:
  Job(uint64_t job_id, Request given, const Tokenizer& tokenizer, int context);

  // For the next step.
  bool needs_logits() const;
  int candidates_needed() const;  // 0 if it needs all logits

  bool is_decoding() const { return !outcome.tokens.empty() && computed + 1 == std::ssize(tokens); }
  int tokens_to_come() const;  // at most

  void start();  // before each of its steps

  // Takes the step's verdicts in order. Those that follow a wrong guess, or the end, are dropped.
  void deliver(const Verdict& verdict, std::vector<float>& work);

  // Completes the outcome, and hands it to the request.
  void finish(FinishReason reason);

  const uint64_t id;
  Request request;
  Outcome outcome;
  std::optional<FinishReason> ending;
  int handed_over = 0;  // tokens of the prompt that were read elsewhere

 private:
  using Clock = std::chrono::steady_clock;

  Token choose(const Verdict& verdict, std::vector<float>& work);
  void emit(Token token, std::span<const float> logits);

  const Tokenizer& tokenizer_;
  const int context_;
  Sampler sampler_;
  TextStream stream_;
  std::span<const uint64_t> allowed_;  // for the next token
  std::optional<Clock::time_point> started_;
  Clock::time_point first_token_;
  bool guessed_wrong_ = false;  // in this step
};

}  // namespace onebit

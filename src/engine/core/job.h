#pragma once

// A request inside the native engine. It is the scheduler's Sequence, and samples from its logits.

#include "cache/scheduler.h"
#include "engine/core/active_request.h"

namespace onebit {

// What a step computed for one position of a sequence.
struct RowOutput {
  int position;
  Token argmax;                           // -1 if a logit is not finite
  std::span<const float> logits;          // may be empty: see Job::needs_logits
  std::span<const Candidate> candidates;  // the largest logits, if the device gave only those
};

class Job : public Sequence, public ActiveRequest {
 public:
  // `context` is the most tokens that the sequence may have. Throws for bad sampling options.
  Job(uint64_t request_id, Request given, const Tokenizer& tokenizer, int context);

  // Whether the next step must return more than the argmax of this job's rows.
  bool needs_logits() const;
  // How many of the largest logits are enough for that, or 0 if all are needed.
  int candidates_needed() const;

  bool is_decoding() const { return !outcome.tokens.empty() && computed + 1 == std::ssize(tokens); }
  int max_tokens_left() const;

  // Call it before each step that computes rows of this job, `drafted` of them for draft tokens.
  void begin_step(int drafted);
  // Takes that step's outputs in order of position, verifying draft tokens and sampling. Outputs
  // after a rejected draft token or the request's end are dropped. `scratch` is for masked logits.
  void consume(const RowOutput& output, std::vector<float>& scratch);

  // Whether the last sampled token has no room in the context.
  bool is_full() const { return std::ssize(tokens) > context_; }
  // Drops tokens as Request::shift_keep says. The job must be out of the scheduler.
  void shift_context();

  int provided_tokens = 0;  // prompt tokens that a prefill provider computed

 private:
  bool verify_draft(int position);
  Token sample(const RowOutput& output, std::vector<float>& scratch);

  const int context_;
  int prompt_end_;  // the position after the prompt; 0 once the context has been shifted
  Sampler sampler_;
  std::span<const uint64_t> allowed_;  // the constraint's mask for the next token
  bool draft_rejected_ = false;        // in this step
};

}  // namespace onebit

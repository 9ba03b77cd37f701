#pragma once

// Job: a request inside the CPU and GPU engine. It is the Sequence that the scheduler batches, and
// it samples its own tokens from each step's logits.

#include "cache/scheduler.h"
#include "engine/core/active_request.h"

namespace onebit {

// What a step computed for one position of a sequence.
struct RowOutput {
  int position;
  Token argmax;                           // -1 if a logit is not finite
  std::span<const float> logits;          // may be empty if the argmax or `candidates` suffice
  std::span<const Candidate> candidates;  // the largest logits, if the device gave only those
};

class Job : public Sequence, public ActiveRequest {
 public:
  // `context` is the most tokens that the sequence may have. Throws for bad sampling options.
  Job(uint64_t request_id, Request given, const Tokenizer& tokenizer, int context);

  // Whether this request needs logits from the next step, rather than only their argmax.
  bool needs_logits() const;
  // How many of a row's largest logits are enough to sample from, or 0 if all are needed.
  int candidates_needed() const;

  bool is_decoding() const { return !outcome.tokens.empty() && computed + 1 == std::ssize(tokens); }
  int max_tokens_left() const;
  const std::vector<float>& lora() const { return request.lora; }

  // Call it before each step that computes rows of this request, `drafted` of them draft tokens.
  void begin_step(int drafted);
  // Call it with each of a step's outputs for this request, in order of position. It verifies draft
  // tokens and samples. Outputs after a rejected draft token or the request's end are dropped.
  // `scratch` is for masked logits.
  void consume(const RowOutput& output, std::vector<float>& scratch);

  // Whether the last sampled token has no room in the context.
  bool is_full() const { return std::ssize(tokens) > context_; }
  // Context shift: keeps BOS and Request::shift_keep tokens, and drops the older half of the rest.
  // Remove the request from the scheduler first.
  void shift_context();

  int provided_tokens = 0;  // prompt tokens prefilled by another device or program (handoff.h)

 private:
  bool verify_draft(int position);
  Token sample(const RowOutput& output, std::vector<float>& scratch);

  const int context_;
  int prompt_end_;  // the position after the prompt; 0 once the context has been shifted
  Sampler sampler_;
  std::span<const uint64_t> allowed_;  // a bit for each token that the constraint allows next
  bool draft_rejected_ = false;        // whether a draft token has been rejected in this step
};

}  // namespace onebit

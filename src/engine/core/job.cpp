#include "engine/core/job.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/fail.h"

namespace onebit {
namespace {

// Adds the row at `position` to the outcome's embedding, if the pooling uses that row.
void pool(Pooling pooling, int position, std::span<const float> row, Outcome& outcome) {
  if (pooling == Pooling::kPerToken) {
    outcome.embedding.resize(outcome.prompt_tokens * row.size());
    std::ranges::copy(row, &outcome.embedding[position * row.size()]);
    return;
  }
  outcome.embedding.resize(row.size());
  const int only_position = pooling == Pooling::kFirst ? 0 : outcome.prompt_tokens - 1;
  if (pooling != Pooling::kMean && position != only_position) return;
  const float weight = pooling == Pooling::kMean ? 1.0F / outcome.prompt_tokens : 1;
  for (size_t i = 0; i < row.size(); ++i) outcome.embedding[i] += weight * row[i];
}

// Copies the logits to `out`, with minus infinity for each token whose bit in `allowed` is clear.
void mask_logits(std::span<const float> logits, std::span<const uint64_t> allowed,
                 std::vector<float>& out) {
  out.assign(logits.size(), -std::numeric_limits<float>::infinity());
  for (size_t first = 0; first < std::min(logits.size(), 64 * allowed.size()); first += 64) {
    const size_t count = std::min<size_t>(64, logits.size() - first);
    uint64_t word = allowed[first / 64] & (~uint64_t{0} >> (64 - count));
    if (word == ~uint64_t{0}) {
      std::copy_n(&logits[first], count, &out[first]);
      continue;
    }
    for (; word != 0; word &= word - 1) {
      const size_t token = first + std::countr_zero(word);
      out[token] = logits[token];
    }
  }
}

// Samples from the device's top-k logits. They come in any order, and the sampler wants them by
// ascending token id.
Token sample_among(Sampler& sampler, std::span<const Candidate> candidates) {
  Candidate sorted[kMaxCandidates];
  std::ranges::partial_sort_copy(candidates, sorted, {}, &Candidate::token, &Candidate::token);
  Token tokens[kMaxCandidates];
  float logits[kMaxCandidates];
  for (size_t i = 0; i < candidates.size(); ++i) {
    tokens[i] = sorted[i].token;
    logits[i] = sorted[i].logit;
  }
  return sampler.sample_among({tokens, candidates.size()}, {logits, candidates.size()});
}

}  // namespace

Job::Job(uint64_t request_id, Request given, const Tokenizer& tokenizer, int context)
    : ActiveRequest(request_id, std::move(given), tokenizer),
      context_(context),
      prompt_end_(outcome.prompt_tokens),
      sampler_(request.sampling, tokenizer) {
  tokens = std::move(request.prompt);
  next_output = outcome.prompt_tokens - 1;
  if (request.on_prompt_logits) next_output = std::clamp(request.first_logits, 0, next_output);
  if (request.pooling && request.pooling != Pooling::kLast) next_output = 0;
  scope = request.cache_scope;
  reuses = request.reuse_prefix;
  checkpoints = request.checkpoints && request.reuse_prefix;
  second_segment = request.second_segment;
  if (request.constraint) allowed_ = request.constraint->allowed();
  sampler_.accept(tokens);
}

bool Job::needs_logits() const { return !sampler_.is_argmax() || candidates_needed() == 0; }

int Job::candidates_needed() const {
  // A constraint that allows everything now may start to bind after an accepted draft token.
  const bool constrained = !allowed_.empty() || (request.constraint && !draft.empty());
  if (request.wants_logits || request.on_prompt_logits || request.pooling || constrained) return 0;
  const int needed = sampler_.candidates_needed();
  return needed <= std::min(kMaxCandidates, tokenizer_.size()) ? needed : 0;
}

int Job::max_tokens_left() const {
  if (!request.max_tokens && request.shift_keep) return context_;
  return request.max_tokens.value_or(context_) - static_cast<int>(outcome.tokens.size());
}

void Job::shift_context() {
  constexpr int kMinMovable = 4;  // so that a shift always frees some room
  const int bos = tokens.front() == tokenizer_.bos() ? 1 : 0;
  const int wanted = bos + std::min(*request.shift_keep, outcome.prompt_tokens - bos);
  const int keep = std::max(0, std::min(wanted, context_ - kMinMovable));
  const int dropped = (static_cast<int>(tokens.size()) - keep) / 2;
  tokens.erase(tokens.begin() + keep, tokens.begin() + keep + dropped);
  next_output = static_cast<int>(tokens.size()) - 1;
  prompt_end_ = 0;
  outcome.shifted = true;
}

void Job::begin_step(int drafted) {
  start_clock();
  outcome.cached_tokens = std::max(reused - provided_tokens, 0);
  report_prefill(outcome.cached_tokens);
  draft.resize(drafted);
  outcome.drafted_tokens += drafted;
  if (drafted > 0) ++outcome.draft_steps;
  draft_rejected_ = false;
}

// Returns false if the row at `position` was computed from a draft token other than the token that
// was just sampled for that position.
bool Job::verify_draft(int position) {
  // The step's first row, at `computed`, holds the last real token. Draft tokens follow it.
  const int draft_index = position - computed - 1;
  if (draft.empty() || draft_index < 0) return true;
  draft_rejected_ = draft[draft_index] != tokens.back();
  if (!draft_rejected_) ++outcome.accepted_tokens;
  return !draft_rejected_;
}

Token Job::sample(const RowOutput& output, std::vector<float>& scratch) {
  Token token = output.argmax;
  if (!allowed_.empty()) {
    mask_logits(output.logits, allowed_, scratch);
    token = sampler_.sample(scratch);
  } else if (!sampler_.is_argmax()) {
    token = output.candidates.empty() ? sampler_.sample(output.logits)
                                      : sample_among(sampler_, output.candidates);
  } else if (request.wants_distribution) {
    const Candidate only{.token = token, .logit = 0};
    sample_among(sampler_, {&only, 1});  // records the one-token distribution
  }
  if (request.constraint) {
    request.constraint->accept(token);
    if (request.ignore_eos || !tokenizer_.is_end(token)) allowed_ = request.constraint->allowed();
  }
  return token;
}

void Job::consume(const RowOutput& output, std::vector<float>& scratch) {
  const int position = output.position;
  if (ending || draft_rejected_ || !verify_draft(position)) return;
  if (output.argmax < 0) {
    return set_failed(fmt::format(
        "the logits at position {} are not finite: the weights are damaged, or a value overflowed",
        position));
  }
  if (position < prompt_end_ && request.on_prompt_logits)
    request.on_prompt_logits(position, output.logits);
  if (request.pooling) pool(*request.pooling, position, output.logits, outcome);
  if (position + 1 < prompt_end_) return;

  report_prefill(outcome.prompt_tokens);
  record_time();
  if (request.max_tokens == 0 || request.pooling) return end(FinishReason::kLength);
  TokenEvent event;
  try {
    event.token = sample(output, scratch);
  } catch (const Error& error) {
    // For example, a logit bias that bans every token. The batch's other requests go on.
    return set_failed(error.what(), /*request_at_fault=*/true);
  }
  if (request.wants_logits) event.logits = output.logits;
  if (request.wants_distribution) event.distribution = sampler_.last_distribution();
  sampler_.accept(event.token);
  tokens.push_back(event.token);
  emit(std::move(event), is_full() && !request.shift_keep);
}

}  // namespace onebit

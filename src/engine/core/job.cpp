#include "engine/core/job.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/fail.h"

namespace onebit {
namespace {

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void pool(Pooling pooling, int position, std::span<const float> row, Outcome& outcome) {
  outcome.embedding.resize(row.size());
  if (pooling != Pooling::kMean &&
      position != (pooling == Pooling::kFirst ? 0 : outcome.prompt_tokens - 1))
    return;
  const float share = pooling == Pooling::kMean ? 1.0F / outcome.prompt_tokens : 1;
  for (size_t i = 0; i < row.size(); ++i) outcome.embedding[i] += share * row[i];
}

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
    for (; word != 0; word &= word - 1)
      out[first + std::countr_zero(word)] = logits[first + std::countr_zero(word)];
  }
}

Token sample_among(Sampler& sampler, std::span<const Candidate> given) {
  Candidate sorted[kMaxCandidates];
  std::ranges::partial_sort_copy(given, sorted, {}, &Candidate::token, &Candidate::token);
  Token tokens[kMaxCandidates];
  float logits[kMaxCandidates];
  for (size_t i = 0; i < given.size(); ++i) {
    tokens[i] = sorted[i].token;
    logits[i] = sorted[i].logit;
  }
  return sampler.sample_among({tokens, given.size()}, {logits, given.size()});
}

}  // namespace

Job::Job(uint64_t job_id, Request given, const Tokenizer& tokenizer, int context)
    : id(job_id),
      request(std::move(given)),
      tokenizer_(tokenizer),
      context_(context),
      sampler_(request.sampling, tokenizer),
      stream_(request.stop) {
  tokens = std::move(request.prompt);
  outcome.prompt_tokens = static_cast<int>(tokens.size());
  next_output = outcome.prompt_tokens - 1;
  if (request.on_prompt_logits) next_output = std::clamp(request.first_logits, 0, next_output);
  if (request.pooling && request.pooling != Pooling::kLast) next_output = 0;
  reuses = request.reuse_prefix;
  checkpoints = request.checkpoints && request.reuse_prefix;
  second_segment = request.second_segment;
  if (request.constraint) allowed_ = request.constraint->allowed();
  sampler_.accept(tokens);
}

bool Job::needs_logits() const { return !sampler_.is_argmax() || candidates_needed() == 0; }

int Job::candidates_needed() const {
  // After a guess, a constraint may bind that does not yet.
  const bool constrained = !allowed_.empty() || (request.constraint && !draft.empty());
  if (request.wants_logits || request.on_prompt_logits || request.pooling || constrained) return 0;
  const int needed = sampler_.candidates_needed();
  return needed <= std::min(kMaxCandidates, tokenizer_.size()) ? needed : 0;
}

int Job::tokens_to_come() const {
  return request.max_tokens.value_or(context_) - static_cast<int>(outcome.tokens.size());
}

void Job::start() {
  if (!started_) started_ = Clock::now();
  guessed_wrong_ = false;
}

Token Job::choose(const Verdict& verdict, std::vector<float>& work) {
  Token token = verdict.argmax;
  if (!allowed_.empty()) {
    mask_logits(verdict.logits, allowed_, work);
    token = sampler_.sample(work);
  } else if (!sampler_.is_argmax()) {
    token = verdict.candidates.empty() ? sampler_.sample(verdict.logits)
                                       : sample_among(sampler_, verdict.candidates);
  } else if (request.wants_distribution) {
    const Candidate only{.token = token, .logit = 0};
    sample_among(sampler_, {&only, 1});  // records the one-token distribution
  }
  if (request.constraint) {
    request.constraint->accept(token);
    if (request.ignore_end || !tokenizer_.is_end(token)) allowed_ = request.constraint->allowed();
  }
  return token;
}

void Job::deliver(const Verdict& verdict, std::vector<float>& work) {
  const int position = verdict.position;
  if (ending || guessed_wrong_) return;
  if (!draft.empty() && position > computed) {
    guessed_wrong_ = draft[position - computed - 1] != tokens.back();
    if (guessed_wrong_) return;
    ++outcome.accepted_tokens;
  }
  if (verdict.argmax < 0) {
    ending = FinishReason::kFailed;
    outcome.error = fmt::format(
        "the logits at position {} are not finite: the weights are damaged, or a value overflowed",
        position);
    return;
  }
  if (position < outcome.prompt_tokens && request.on_prompt_logits)
    request.on_prompt_logits(position, verdict.logits);
  if (request.pooling) pool(*request.pooling, position, verdict.logits, outcome);
  if (position + 1 < outcome.prompt_tokens) return;
  if (outcome.tokens.empty()) {
    outcome.prompt_seconds += seconds_since(*started_);
    first_token_ = Clock::now();
  } else {
    outcome.generation_seconds = seconds_since(first_token_);
  }
  if (request.max_tokens == 0 || request.pooling) {
    ending = FinishReason::kLength;
    return;
  }
  Token token = 0;
  try {
    token = choose(verdict, work);
  } catch (const Error& error) {  // such as a bias that bans every token, which is no reason to
                                  // fail the others
    ending = FinishReason::kFailed;
    outcome.error = error.what();
    outcome.request_at_fault = true;
    return;
  }
  emit(token, request.wants_logits ? verdict.logits : std::span<const float>());
}

void Job::emit(Token token, std::span<const float> logits) {
  sampler_.accept(token);
  tokens.push_back(token);
  outcome.tokens.push_back(token);

  TokenEvent event{token, {}, logits, {}};
  if (request.wants_distribution) event.distribution = sampler_.last_distribution();
  const bool ends = !request.ignore_end && tokenizer_.is_end(token);
  const bool shown =
      !tokenizer_.is_control(token) || std::ranges::count(request.shown_tokens, token) > 0;
  if (!ends && shown) event.text = stream_.push(tokenizer_.piece(token));
  if (ends || stream_.stopped()) {
    ending = FinishReason::kStop;
  } else if (std::ssize(outcome.tokens) == request.max_tokens) {
    ending = FinishReason::kLength;
  } else if (std::ssize(tokens) > context_) {
    ending = FinishReason::kContext;
  }
  if (ending) event.text += stream_.finish();
  outcome.text += event.text;
  if (request.on_token) request.on_token(event);
}

void Job::finish(FinishReason reason) {
  outcome.reason = reason;
  outcome.stop_string = stream_.stopped_by();
  outcome.cached_tokens = std::max(reused - handed_over, 0);
  if (request.on_finish) request.on_finish(std::move(outcome));
}

}  // namespace onebit

#include "engine/engine.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <limits>

#include "base/fail.h"
#include "text/text_stream.h"

namespace onebit {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

void pool(Pooling pooling, int position, std::span<const float> row, Outcome& outcome) {
  outcome.embedding.resize(row.size());
  if (pooling != Pooling::kMean && position != (pooling == Pooling::kFirst ? 0 : outcome.prompt_tokens - 1)) return;
  const float share = pooling == Pooling::kMean ? 1.0F / outcome.prompt_tokens : 1;
  for (size_t i = 0; i < row.size(); ++i) outcome.embedding[i] += share * row[i];
}

void mask_logits(std::span<const float> logits, std::span<const uint64_t> allowed, std::vector<float>& out) {
  out.assign(logits.size(), -std::numeric_limits<float>::infinity());
  for (size_t first = 0; first < std::min(logits.size(), 64 * allowed.size()); first += 64) {
    const size_t count = std::min<size_t>(64, logits.size() - first);
    uint64_t word = allowed[first / 64] & (~uint64_t{0} >> (64 - count));
    if (word == ~uint64_t{0}) {
      std::copy_n(&logits[first], count, &out[first]);
      continue;
    }
    for (; word != 0; word &= word - 1) out[first + std::countr_zero(word)] = logits[first + std::countr_zero(word)];
  }
}

}  // namespace

struct Engine::Job : Sequence {
  Job(RequestId job_id, Request given, int vocabulary)
      : id(job_id), request(std::move(given)), sampler(request.sampling, vocabulary), stream(request.stop) {
    tokens = std::move(request.prompt);
    outcome.prompt_tokens = static_cast<int>(tokens.size());
    next_output = outcome.prompt_tokens - 1;
    if (request.on_prompt_logits) next_output = std::clamp(request.first_logits, 0, next_output);
    if (request.pooling && request.pooling != Pooling::kLast) next_output = 0;
    reuses = request.reuse_prefix;
    checkpoints = request.checkpoints && request.reuse_prefix;
    second_segment = request.second_segment;
    if (request.constraint) allowed = request.constraint->allowed();
    sampler.accept(tokens);
  }

  bool needs_logits() const {
    return request.wants_logits || request.on_prompt_logits || request.pooling || !allowed.empty() ||
           !sampler.is_argmax();
  }

  RequestId id;
  Request request;
  Sampler sampler;
  std::span<const uint64_t> allowed;  // for the next token
  TextStream stream;
  Outcome outcome;
  std::optional<FinishReason> ending;
  std::optional<Clock::time_point> started;
  Clock::time_point first_token;
};

Engine::Engine(const Model& model, Backend& backend, const Plan& plan)
    : model_(model),
      limits_(plan.limits),
      causal_(is_causal(model.graph.program)),
      executor_((require_fit(plan, backend), backend.load(model.graph.program, plan.limits))),
      scheduler_(plan.limits, {widest_window(model.graph.program), causal_}) {}

Engine::~Engine() = default;

void Engine::check(const Request& request) const {
  if (request.prompt.empty()) fail(ErrorCode::kBadInput, "the prompt is empty");
  if (std::ssize(request.prompt) > limits_.context) {
    fail(ErrorCode::kBadInput, "the prompt ({} tokens) exceeds the available context size ({} tokens)",
         request.prompt.size(), limits_.context);
  }
  for (const Token token : request.prompt) {
    if (token >= 0 && token < model_.graph.vocabulary) continue;
    fail(ErrorCode::kBadInput, "token {} is outside the vocabulary of {}", token, model_.graph.vocabulary);
  }
  if (!causal_ && !request.pooling && request.max_tokens != 0) {
    fail(ErrorCode::kBadInput, "this model ({}) is an encoder, and generates no text", model_.graph.architecture);
  }
  if (request.max_tokens.value_or(0) < 0) fail(ErrorCode::kBadInput, "max_tokens is {}", *request.max_tokens);
}

Engine::RequestId Engine::submit(Request request) {
  check(request);
  const RequestId id = ++last_id_;
  auto job = std::make_unique<Job>(id, std::move(request), model_.graph.vocabulary);
  scheduler_.add(*job);
  jobs_.emplace(id, std::move(job));
  return id;
}

void Engine::cancel(RequestId id) {
  if (const auto found = jobs_.find(id); found != jobs_.end()) finish(*found->second, FinishReason::kCancelled);
}

int Engine::erase_cache() {
  const int tokens = scheduler_.pages_cached() * kPageTokens;
  scheduler_.forget_cached_pages();
  return tokens;
}

void Engine::step() {
  Scheduler::Step& step = scheduler_.plan();
  if (step.sequences.empty()) return;
  for (Sequence* sequence : step.sequences) {
    if (Job& job = static_cast<Job&>(*sequence); !job.started) job.started = Clock::now();
  }
  step.batch.wants_logits = std::ranges::any_of(
      step.outputs, [](const Scheduler::Output& output) { return static_cast<Job*>(output.sequence)->needs_logits(); });

  const StepResult result = executor_->step(step.batch);

  const size_t width = model_.graph.output_width;
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    Job& job = static_cast<Job&>(*step.outputs[i].sequence);
    if (job.ending) continue;
    deliver(job, step.outputs[i].position, result.likeliest[i],
            job.needs_logits() ? result.logits.subspan(i * width, width) : std::span<const float>());
  }
  scheduler_.commit();
  for (Sequence* sequence : step.sequences) {
    if (Job& job = static_cast<Job&>(*sequence); job.ending) finish(job, *job.ending);
  }
}

void Engine::deliver(Job& job, int position, Token likeliest, std::span<const float> logits) {
  Outcome& outcome = job.outcome;
  if (likeliest < 0) {
    job.ending = FinishReason::kFailed;
    outcome.error = fmt::format(
        "the logits at position {} are not finite: the weights are damaged, or a value overflowed", position);
    return;
  }
  if (position < outcome.prompt_tokens && job.request.on_prompt_logits) job.request.on_prompt_logits(position, logits);
  if (job.request.pooling) pool(*job.request.pooling, position, logits, outcome);
  if (position + 1 < outcome.prompt_tokens) return;
  if (outcome.tokens.empty()) {
    outcome.prompt_seconds = seconds_since(*job.started);
    job.first_token = Clock::now();
  } else {
    outcome.generation_seconds = seconds_since(job.first_token);
  }
  if (job.request.max_tokens == 0 || job.request.pooling) {
    job.ending = FinishReason::kLength;
    return;
  }
  Token token = likeliest;
  try {
    if (!job.allowed.empty()) {
      mask_logits(logits, job.allowed, masked_);
      token = job.sampler.sample(masked_);
    } else if (!job.sampler.is_argmax()) {
      token = job.sampler.sample(logits);
    }
    if (Constraint* constraint = job.request.constraint.get()) {
      constraint->accept(token);
      if (job.request.ignore_end || !model_.tokenizer.is_end(token)) job.allowed = constraint->allowed();
    }
  } catch (const Error& error) {  // such as a bias that bans every token, which is no reason to fail the others
    job.ending = FinishReason::kFailed;
    outcome.error = error.what();
    outcome.request_at_fault = true;
    return;
  }
  emit(job, token, logits);
}

void Engine::emit(Job& job, Token token, std::span<const float> logits) {
  const Tokenizer& tokenizer = model_.tokenizer;
  job.sampler.accept(token);
  job.tokens.push_back(token);
  job.outcome.tokens.push_back(token);

  TokenEvent event{token, {}, logits};
  const bool ends = !job.request.ignore_end && tokenizer.is_end(token);
  const bool shown = !tokenizer.is_control(token) || std::ranges::count(job.request.shown_tokens, token) > 0;
  if (!ends && shown) event.text = job.stream.push(tokenizer.piece(token));
  if (ends || job.stream.stopped()) {
    job.ending = FinishReason::kStop;
  } else if (std::ssize(job.outcome.tokens) == job.request.max_tokens) {
    job.ending = FinishReason::kLength;
  } else if (std::ssize(job.tokens) > limits_.context) {
    job.ending = FinishReason::kContext;
  }
  if (job.ending) event.text += job.stream.finish();
  job.outcome.text += event.text;
  if (job.request.on_token) job.request.on_token(event);
}

void Engine::finish(Job& job, FinishReason reason) {
  job.outcome.reason = reason;
  job.outcome.stop_string = job.stream.stopped_by();
  job.outcome.cached_tokens = std::max(job.reused, 0);
  scheduler_.remove(job);
  const auto owner = jobs_.extract(job.id);
  if (job.request.on_finish) job.request.on_finish(std::move(job.outcome));
}

Outcome Engine::run(Request request, const std::function<bool()>& interrupted) {
  std::optional<Outcome> result;
  request.on_finish = [&](Outcome outcome) { result = std::move(outcome); };
  const RequestId id = submit(std::move(request));
  try {
    while (!result && !(interrupted && interrupted())) step();
  } catch (...) {
    cancel(id);
    throw;
  }
  cancel(id);
  if (result->reason == FinishReason::kFailed) throw Error(ErrorCode::kBadInput, result->error);
  return std::move(*result);
}

}  // namespace onebit

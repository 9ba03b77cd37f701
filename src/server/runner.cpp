#include "server/runner.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit::server {
namespace {

// From the likeliest token's figure, so that the two are exactly equal where they are the same token.
Scored score(Token token, std::span<const float> logits, int count) {
  Scored scored{.token = token, .top = top_logprobs(logits, std::max(count, 1))};
  const auto listed = std::ranges::find(scored.top, token, &TokenLogprob::token);
  const TokenLogprob& best = scored.top.front();
  scored.logprob = listed != scored.top.end() ? listed->logprob : best.logprob + (logits[token] - logits[best.token]);
  if (count == 0) scored.top.clear();
  return scored;
}

// A mean is left as a sum, since embeddings are normalised.
void ask_for_embedding(Pooling pooling, Request& request, std::vector<float>& embedding) {
  request.max_tokens = 0;
  if (pooling == Pooling::kLast) request.first_logits = static_cast<int>(request.prompt.size()) - 1;
  request.on_prompt_logits = [pooling, &embedding](int position, std::span<const float> state) {
    if (pooling == Pooling::kFirst && position > 0) return;
    embedding.resize(state.size());
    for (size_t i = 0; i < state.size(); ++i) embedding[i] += state[i];
  };
}

}  // namespace

struct Runner::Open {
  Task task;
  std::shared_ptr<Listener> listener;
  std::vector<Choice> choices;
  int started = 0;
  std::map<int, Engine::RequestId> in_engine;  // by choice
  std::optional<ApiError> error;
  bool closed = false;
};

Runner::Runner(Engine& engine) : engine_(engine) {}

Runner::~Runner() = default;

void Runner::submit(Task task, std::shared_ptr<Listener> listener) {
  std::unique_lock lock(mutex_);
  if (fault_) {
    lock.unlock();
    return listener->on_error(*fault_);
  }
  std::vector<Choice> choices(task.choices());
  arrivals_.push_back({std::move(task), std::move(listener), std::move(choices)});
  ordered_.notify_one();
}

void Runner::erase_cache(std::function<void(int)> done) {
  const std::lock_guard lock(mutex_);
  erasures_.push_back(std::move(done));
  ordered_.notify_one();
}

void Runner::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  ordered_.notify_one();
}

Statistics Runner::statistics() const {
  const std::lock_guard lock(mutex_);
  return published_;
}

double Runner::seconds_in_step() const {
  const std::lock_guard lock(mutex_);
  return step_start_ ? std::chrono::duration<double>(Clock::now() - *step_start_).count() : 0;
}

bool Runner::faulted() const {
  const std::lock_guard lock(mutex_);
  return fault_.has_value();
}

void Runner::run() {
  try {
    while (take_orders()) advance();
  } catch (const std::exception& error) {
    fail_all(error.what());
    throw;
  }
}

// Waits until there is something to do. False once stopped.
bool Runner::take_orders() {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return stopping_ || !open_.empty() || !arrivals_.empty() || !erasures_.empty(); };
  if (!ordered_.wait_for(lock, std::chrono::seconds(1), has_work)) {
    lock.unlock();
    release_freed_memory();  // or each thread keeps as much as its largest request took
    lock.lock();
    ordered_.wait(lock, has_work);
  }
  if (stopping_) return false;
  open_.splice(open_.end(), arrivals_);
  const auto erasures = std::exchange(erasures_, {});
  lock.unlock();
  for (const auto& done : erasures) {
    const int tokens = engine_.erase_cache();
    publish(std::nullopt);
    done(tokens);
  }
  return true;
}

void Runner::advance() {
  for (Open& open : open_) tend(open);
  open_.remove_if([](const Open& open) { return open.closed; });
  if (engine_.busy()) {
    publish(Clock::now());
    engine_.step();
    ++counts_.steps;
  }
  publish(std::nullopt);
}

// A task has no more choices in the engine than can run at once, so that a large one takes turns with later ones.
void Runner::tend(Open& open) {
  const bool gone = open.listener->gone();
  const int choices = open.task.choices();
  while (!gone && !open.error && open.started < choices && std::ssize(open.in_engine) < engine_.limits().sequences) {
    start_choice(open);
  }
  open.closed = gone || open.error || open.in_engine.empty();
  if (!open.closed) return;
  while (!open.in_engine.empty()) engine_.cancel(open.in_engine.begin()->second);
  ++(open.error ? counts_.failed : gone ? counts_.cancelled : counts_.finished);
  publish(std::nullopt);  // first, so that a client who has its answer finds it counted
  if (open.error) {
    open.listener->on_error(*open.error);
  } else if (!gone) {
    open.listener->on_done(std::move(open.choices));
  }
}

void Runner::start_choice(Open& open) {
  const int index = open.started++;
  const Task& task = open.task;
  const Generation& generation = task.generation;
  const std::vector<Token>& prompt = task.prompts[index / task.copies];
  Choice& choice = open.choices[index];
  Request request{.prompt = prompt,
                  .max_tokens = generation.max_tokens,
                  .sampling = generation.sampling,
                  .stop = generation.stop,
                  .ignore_end = generation.ignore_end,
                  .wants_logits = task.logprobs.has_value(),
                  .reuse_prefix = generation.reuse_prefix};
  if (request.sampling.seed) *request.sampling.seed += index % task.copies;
  if (task.pooling) ask_for_embedding(*task.pooling, request, choice.embedding);
  if (task.scores_prompt) {
    request.on_prompt_logits = [&](int position, std::span<const float> logits) {
      if (position + 1 == std::ssize(prompt)) return;
      choice.prompt_scores.push_back(score(prompt[position + 1], logits, *task.logprobs));
    };
  }
  request.on_token = [&, index](const TokenEvent& event) {
    ++counts_.generated_tokens;
    if (task.logprobs) choice.scores.push_back(score(event.token, event.logits, *task.logprobs));
    open.listener->on_token(index, choice, event.token, event.text);
  };
  request.on_finish = [&, index](Outcome outcome) { finish_choice(open, index, std::move(outcome)); };
  try {
    const Engine::RequestId id = engine_.submit(std::move(request));
    open.in_engine[index] = id;
  } catch (const Error& error) {
    open.error.emplace(400, error.what());
  }
}

void Runner::finish_choice(Open& open, int index, Outcome outcome) {
  open.in_engine.erase(index);
  if (outcome.prompt_seconds > 0) {
    counts_.prompt_tokens += outcome.prompt_tokens - outcome.cached_tokens;
    counts_.cached_tokens += outcome.cached_tokens;
    counts_.prompt_seconds += outcome.prompt_seconds;
    counts_.generation_seconds += outcome.generation_seconds;
    counts_.timed_tokens += std::max<int64_t>(std::ssize(outcome.tokens) - 1, 0);
  }
  if (outcome.reason == FinishReason::kCancelled) return;
  if (outcome.reason == FinishReason::kFailed) {
    open.error.emplace(outcome.request_at_fault ? 400 : 500, outcome.error);
    return;
  }
  open.choices[index].outcome = std::move(outcome);
  open.listener->on_choice(index, open.choices[index]);
}

void Runner::publish(std::optional<Clock::time_point> step_start) {
  const Scheduler& scheduler = engine_.scheduler();
  counts_.running = scheduler.running();
  counts_.waiting = scheduler.waiting();
  counts_.pages_in_use = scheduler.pages_in_use();
  counts_.pages_cached = scheduler.pages_cached();
  counts_.preemptions = scheduler.preemptions();
  const std::lock_guard lock(mutex_);
  published_ = counts_;
  step_start_ = step_start;
}

void Runner::fail_all(const std::string& cause) {
  {
    const std::lock_guard lock(mutex_);
    fault_.emplace(500, fmt::format("the engine has failed, and the server is stopping: {}", cause));
    open_.splice(open_.end(), arrivals_);
  }
  for (Open& open : open_) {
    if (!open.closed) open.listener->on_error(*fault_);
  }
}

}  // namespace onebit::server

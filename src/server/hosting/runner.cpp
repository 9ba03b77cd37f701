#include "server/hosting/runner.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"

namespace onebit::server {
namespace {

constexpr auto kIdleTick = std::chrono::milliseconds(250);
constexpr int kTicksToRelease = 4;

// From the likeliest token's figure, so that the two are exactly equal where they are the same
// token.
Scored score(Token token, std::span<const float> logits, int count) {
  Scored scored{.token = token, .top = top_logprobs(logits, std::max(count, 1))};
  const auto listed = std::ranges::find(scored.top, token, &TokenLogprob::token);
  const TokenLogprob& best = scored.top.front();
  scored.logprob = listed != scored.top.end() ? listed->logprob
                                              : best.logprob + (logits[token] - logits[best.token]);
  if (count == 0) scored.top.clear();
  return scored;
}

// Scores a token under the distribution that it was sampled from, which is likeliest first.
Scored score_after_sampling(Token token, std::span<const TokenProbability> distribution,
                            int count) {
  Scored scored{.token = token, .after_sampling = true};
  for (const auto [other, probability] : distribution) {
    if (other == token) scored.logprob = std::log(probability);
    if (std::ssize(scored.top) < count) scored.top.push_back({other, std::log(probability)});
  }
  return scored;
}

// Brings the outcome of an unfinished choice up to date, in constant time.
void update_outcome(Outcome& outcome, const Outcome& so_far, const Piece& piece) {
  outcome.tokens.push_back(*piece.token);
  outcome.text += piece.text;
  outcome.prompt_tokens = so_far.prompt_tokens;
  outcome.cached_tokens = so_far.cached_tokens;
  outcome.drafted_tokens = so_far.drafted_tokens;
  outcome.accepted_tokens = so_far.accepted_tokens;
  outcome.prompt_seconds = so_far.prompt_seconds;
  outcome.generation_seconds = so_far.generation_seconds;
}

}  // namespace

struct Runner::Open {
  Task task;
  std::shared_ptr<Listener> listener;
  std::vector<Choice> choices;
  int started = 0;
  std::map<int, std::unique_ptr<ReplyParser>> parsers;  // by choice
  std::map<int, Engine::RequestId> in_engine;           // by choice
  std::map<int, LineLimiter> line_limiters;  // by choice; removed once it has cut the text
  std::optional<ApiError> error;
  bool closed = false;
};

Runner::Runner(Budget& budget, Claim claim, EngineLoader load)
    : budget_(budget),
      seat_(budget.add(std::move(claim),
                       [this] {
                         const std::lock_guard lock(mutex_);
                         ordered_.notify_one();
                       })),
      load_(std::move(load)) {}

Runner::~Runner() = default;

std::optional<Limits> Runner::preload() {
  if (!budget_.take(seat_, [] { return false; })) return std::nullopt;
  engine_ = load_();
  ++counts_.loads;
  budget_.note_use(seat_, false);
  publish(std::nullopt);
  return engine_->limits();
}

void Runner::submit(Task task, std::shared_ptr<Listener> listener) {
  std::unique_lock lock(mutex_);
  if (refusal_) {
    lock.unlock();
    return listener->on_error(*refusal_);
  }
  std::vector<Choice> choices(task.choices());
  arrivals_.push_back({std::move(task), std::move(listener), std::move(choices)});
  ordered_.notify_one();
}

void Runner::order(Order order) {
  const std::lock_guard lock(mutex_);
  orders_.push_back(std::move(order));
  ordered_.notify_one();
}

void Runner::replace_model(const Model& model, Claim claim, EngineLoader load) {
  const std::lock_guard lock(mutex_);
  replacement_ = {&model, std::move(claim), std::move(load)};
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
  return refusal_ && refusal_->status == 500;
}

void Runner::run() {
  try {
    while (take_orders()) advance();
  } catch (const std::exception& error) {
    fail_all(
        {500, fmt::format("the engine has failed, and the server is stopping: {}", error.what())});
    throw;
  }
  fail_all(stopping_error());
}

// Waits until there is something to do. False once stopped.
bool Runner::take_orders() {
  std::unique_lock lock(mutex_);
  const auto must_leave = [&] { return engine_ && (seat_.must_leave || replacement_); };
  const auto has_work = [&] {
    return stopping_ || !open_.empty() || !arrivals_.empty() || !orders_.empty() ||
           !taken_orders_.empty() || must_leave();
  };
  idle(lock, has_work);
  if (stopping_) return false;
  const bool leaves =
      must_leave();  // new tasks then wait, or a busy model would keep its room for ever
  const bool admits = !leaves && !arrivals_.empty();
  if (admits) open_.splice(open_.end(), arrivals_);
  taken_orders_.splice(taken_orders_.end(), orders_);
  lock.unlock();
  if (admits) budget_.note_use(seat_, true);
  obey_orders();
  if (leaves && open_.empty()) unload();
  return true;
}

// Chores wait for a pause, since an agent's next request often follows at once.
void Runner::idle(std::unique_lock<std::mutex>& lock, const std::function<bool()>& has_work) {
  for (int64_t ticks = 1; !ordered_.wait_for(lock, kIdleTick, has_work); ++ticks) {
    lock.unlock();
    if (engine_) engine_->check_device();
    if (engine_ && engine_->has_unsaved_prompts()) {
      engine_->flush_prompt_cache([&] {
        const std::lock_guard again(mutex_);
        return has_work();
      });
    }
    if (ticks == kTicksToRelease)
      release_freed_memory();  // or each thread keeps as much as its largest request took
    lock.lock();
  }
}

void Runner::obey_orders() {
  taken_orders_.remove_if([&](const Order& order) {
    if (order.needs_engine && !engine_) return order.responder->gone();
    HttpResponse response;
    try {
      response = order.work(engine_.get(), slots_);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDevice) throw;
      response = error_response(current_error());
    } catch (const ApiError& error) {
      response = error_response(error);
    }
    publish(std::nullopt);  // first, so that a client who has its answer finds it counted
    order.responder->send(std::move(response));
    if (order.needs_engine) budget_.note_use(seat_, !open_.empty());
    return true;
  });
}

bool Runner::is_wanted() {
  const std::lock_guard lock(mutex_);
  open_.splice(open_.end(), arrivals_);
  return !stopping_ &&
         (std::ranges::any_of(open_, [](const Open& open) { return !open.listener->gone(); }) ||
          std::ranges::any_of(taken_orders_,
                              [](const Order& order) { return !order.responder->gone(); }));
}

// Throws, and keeps the replacement for the next attempt, if it could never fit the budget.
void Runner::adopt_replacement() {
  std::unique_lock lock(mutex_);
  const std::optional<Replacement> next = replacement_;
  if (!next) return;
  lock.unlock();  // the budget calls back into the runner with its own lock held
  budget_.update(seat_, next->claim);
  load_ = next->load;
  replaced_model_ = next->model;
  slots_.clear();  // their tokens are of the old model's vocabulary
  lock.lock();
  if (replacement_->model == next->model) replacement_.reset();
}

// A load that fails is the end of the tasks that waited for it, and of nothing else.
void Runner::load() {
  try {
    adopt_replacement();
    if (!budget_.take(seat_, [this] { return is_wanted(); })) return;
    log_info("loading " + seat_.claim.name);
    engine_ = load_();
    ++counts_.loads;
    is_wanted();
  } catch (const std::exception& error) {
    budget_.release(seat_);
    const ApiError failure(500, fmt::format("cannot load {}: {}", seat_.claim.name, error.what()));
    for (Open& open : open_) open.error = failure;
    for (const Order& order : std::exchange(taken_orders_, {}))
      order.responder->send(error_response(failure));
  }
}

void Runner::unload() {
  engine_.reset();
  release_freed_memory();
  publish(std::nullopt);
  log_info(fmt::format("unloaded {}, to make room", seat_.claim.name));
  budget_.release(seat_);
}

void Runner::advance() {
  if (!engine_ && !(open_.empty() && taken_orders_.empty())) load();
  for (Open& open : open_) tend(open);
  open_.remove_if([](const Open& open) { return open.closed; });
  if (engine_ && engine_->busy()) {
    const std::lock_guard turn(*seat_.turns);
    publish(Clock::now());
    engine_->step();
    ++counts_.steps;
    counts_.sequence_steps += std::max(engine_->stats().running, 1);
  }
  publish(std::nullopt);
}

// A task has no more choices in the engine than can run at once, so that a large one takes turns
// with later ones.
void Runner::tend(Open& open) {
  const bool gone = open.listener->gone();
  if (!engine_ && !gone && !open.error) return;
  if (replaced_model_ != nullptr && open.task.model != nullptr &&
      open.task.model != replaced_model_) {
    open.error.emplace(503,
                       fmt::format("the file of {} changed while the request waited; send it again",
                                   seat_.claim.name));
  }
  const int choices = open.task.choices();
  while (!gone && !open.error && open.started < choices &&
         std::ssize(open.in_engine) < engine_->limits().sequences) {
    start_choice(open);
  }
  open.closed = gone || open.error || open.in_engine.empty();
  if (!open.closed) return;
  while (!open.in_engine.empty()) engine_->cancel(open.in_engine.begin()->second);
  ++(open.error ? counts_.failed : gone ? counts_.cancelled : counts_.finished);
  budget_.note_use(seat_, !std::ranges::all_of(open_, &Open::closed));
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
                  .wants_logits = task.logprobs && !task.logprobs_after_sampling,
                  .wants_distribution = task.logprobs && task.logprobs_after_sampling,
                  .reuse_prefix = generation.reuse_prefix,
                  .cache_scope = task.cache_scope,
                  .shown_tokens = task.shown_tokens,
                  .pooling = task.pooling,
                  .second_segment = task.second_segments.empty() ? 0 : task.second_segments[index]};
  if (request.sampling.seed) *request.sampling.seed += index % task.copies;
  if (task.make_parser) {
    open.parsers[index] = task.make_parser();
    open.parsers[index]->take_stops(request.stop);
  }
  if (task.scores_prompt) {
    request.on_prompt_logits = [&](int position, std::span<const float> logits) {
      if (position + 1 == std::ssize(prompt)) return;
      choice.prompt_scores.push_back(score(prompt[position + 1], logits, *task.logprobs));
    };
  }
  if (task.reports_progress) {
    request.on_prefill = [&, index](const PrefillProgress& progress) {
      open.listener->on_progress(index, progress);
    };
  }
  open.line_limiters.emplace(index, generation.lines);
  request.on_token = [&, index](TokenEvent& event) { add_token(open, index, event); };
  request.on_finish = [&, index](Outcome outcome) {
    finish_choice(open, index, std::move(outcome));
  };
  try {
    std::unique_ptr<Constraint> grammar = task.make_constraint ? task.make_constraint() : nullptr;
    request.constraint = filter_tokens(generation.token_rules, std::move(grammar));
    const Engine::RequestId id = engine_->submit(std::move(request));
    open.in_engine[index] = id;
  } catch (const Error& error) {
    open.error.emplace(400, error.what());
  }
}

void Runner::add_token(Open& open, int index, TokenEvent& event) {
  ++counts_.generated_tokens;
  const Task& task = open.task;
  Choice& choice = open.choices[index];
  if (task.logprobs) {
    choice.scores.push_back(
        task.logprobs_after_sampling
            ? score_after_sampling(event.token, event.distribution, *task.logprobs)
            : score(event.token, event.logits, *task.logprobs));
  }
  Piece piece{event.token, event.text};
  if (open.line_limiters.at(index).cuts(piece.text, event.so_far->generation_seconds)) {
    open.line_limiters.erase(index);
    event.stop = true;
  }
  update_outcome(choice.outcome, *event.so_far, piece);
  if (task.make_parser) {
    piece.events = open.parsers[index]->push(event.token, piece.text);
    if (open.parsers[index]->stopped()) event.stop = true;
  }
  for (const ReplyEvent& each : piece.events) {
    if (each.kind != ReplyEvent::Kind::kReasoning) continue;
    choice.reasoning_tokens = static_cast<int>(choice.outcome.tokens.size());
  }
  add_piece(open, index, piece);
}

void Runner::add_piece(Open& open, int index, const Piece& piece) {
  Choice& choice = open.choices[index];
  choice.events.insert(choice.events.end(), piece.events.begin(), piece.events.end());
  open.listener->on_piece(index, choice, piece);
}

void Runner::count(const Outcome& outcome) {
  if (outcome.prompt_seconds <= 0) return;  // it ended before its prefill did
  const int64_t generated = std::ssize(outcome.tokens);
  counts_.prompt_tokens += outcome.prompt_tokens - outcome.cached_tokens;
  counts_.cached_tokens += outcome.cached_tokens;
  counts_.prompt_seconds += outcome.prompt_seconds;
  counts_.generation_seconds += outcome.generation_seconds;
  counts_.timed_tokens += std::max<int64_t>(generated - 1, 0);
  counts_.drafted_tokens += outcome.drafted_tokens;
  counts_.accepted_tokens += outcome.accepted_tokens;
  counts_.draft_steps += outcome.draft_steps;
  counts_.longest_sequence = std::max(counts_.longest_sequence, outcome.prompt_tokens + generated);
}

void Runner::finish_choice(Open& open, int index, Outcome outcome) {
  open.in_engine.erase(index);
  const bool was_cut = open.line_limiters.erase(index) == 0;
  count(outcome);
  if (outcome.reason == FinishReason::kCancelled) return;
  if (outcome.reason == FinishReason::kFailed) {
    open.error.emplace(outcome.request_at_fault ? 400 : 500, outcome.error);
    return;
  }
  std::vector<Token> tokens = open.task.prompts[index / open.task.copies];
  if (!outcome.tokens.empty())  // the last sampled token was never computed
    tokens.insert(tokens.end(), outcome.tokens.begin(), outcome.tokens.end() - 1);
  const CacheScope& scope = open.task.cache_scope;
  slots_[{scope.owner, open.task.slot}] = {scope, std::move(tokens), outcome.resumable_tokens};
  if (const auto parser = open.parsers.extract(index)) {
    add_piece(open, index,
              {.events = parser.mapped()->finish(outcome.reason == FinishReason::kStop)});
    outcome.stop_string = parser.mapped()->stop_index(outcome.stop_string);
  }
  if (was_cut) {
    outcome.reason = FinishReason::kLength;
    outcome.stop_string.reset();
    outcome.text = open.choices[index].outcome.text;
  }
  open.choices[index].outcome = std::move(outcome);
  open.listener->on_choice(index, open.choices[index]);
}

void Runner::publish(std::optional<Clock::time_point> step_start) {
  counts_.loaded = engine_ != nullptr;
  if (engine_) {
    const EngineStats stats = engine_->stats();
    counts_.experts = stats.experts;
    counts_.running = stats.running;
    counts_.waiting = stats.waiting;
    counts_.pages_in_use = stats.pages_in_use;
    counts_.pages_cached = stats.pages_cached;
    counts_.preemptions = earlier_preemptions_ + stats.preemptions;
  } else {
    counts_.pages_cached = 0;
    earlier_preemptions_ = counts_.preemptions;
  }
  const std::lock_guard lock(mutex_);
  published_ = counts_;
  step_start_ = step_start;
}

void Runner::fail_all(const ApiError& error) {
  {
    const std::lock_guard lock(mutex_);
    refusal_ = error;
    open_.splice(open_.end(), arrivals_);
  }
  for (Open& open : open_) {
    if (!open.closed) open.listener->on_error(error);
    open.listener.reset();
  }
}

}  // namespace onebit::server

#include "server/hosting/runner.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/clock.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "runtime/generation.h"

namespace onebit::server {
namespace {

constexpr auto kIdleTick = std::chrono::milliseconds(250);
constexpr int kTicksToRelease = 4;

// Scores `token` under the raw logits, with its `count` likeliest alternatives. Its log-probability
// is derived from the top token's, so that the two are exactly equal when they are the same token:
// lm-eval compares them to detect a greedy choice.
TokenScore score(Token token, std::span<const float> logits, int count) {
  TokenScore scored{.token = token, .top = top_logprobs(logits, std::max(count, 1))};
  const auto listed = std::ranges::find(scored.top, token, &TokenLogprob::token);
  const TokenLogprob& best = scored.top.front();
  scored.logprob = listed != scored.top.end() ? listed->logprob
                                              : best.logprob + (logits[token] - logits[best.token]);
  if (count == 0) scored.top.clear();
  return scored;
}

// Scores a token under the distribution that it was sampled from, which is likeliest first.
TokenScore score_after_sampling(Token token, std::span<const TokenProbability> distribution,
                                int count) {
  TokenScore scored{.token = token, .after_sampling = true};
  for (const auto [other, probability] : distribution) {
    if (other == token) scored.logprob = std::log(probability);
    if (std::ssize(scored.top) < count) scored.top.push_back({other, std::log(probability)});
  }
  return scored;
}

// Appends `piece` to an unfinished choice's `outcome`, and copies the counts and times from the
// engine's `so_far`. Copying all of `so_far` for each token would take quadratic time.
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

// A Task (one request) from its submission to its last event. The maps are keyed by choice index.
struct Runner::ActiveTask {
  Task task;
  std::shared_ptr<Listener> listener;
  std::vector<Choice> choices;
  // Choices are given to the engine in order, and this many have been.
  int started = 0;
  std::map<int, runtime::ReplyDriver> drivers;  // only if the task has `make_parser`
  std::map<int, Engine::RequestId> in_engine;
  std::map<int, LineLimiter> line_limiters;  // an entry is erased once it has cut the text
  std::optional<ApiError> error;
  bool closed = false;
};

Runner::Runner(MemoryBudget& budget, MemoryClaim claim, EngineLoader load, double sleep_seconds)
    : budget_(budget),
      budget_entry_(budget.add(std::move(claim),
                               [this] {
                                 const std::lock_guard lock(mutex_);
                                 wake_.notify_one();
                               })),
      load_(std::move(load)),
      sleep_seconds_(sleep_seconds) {}

Runner::~Runner() {
  engine_.reset();
  budget_.remove(budget_entry_);
}

std::optional<Limits> Runner::preload() {
  if (!budget_.acquire(budget_entry_, [] { return false; })) return std::nullopt;
  engine_ = load_();
  ++statistics_.loads;
  budget_.note_use(budget_entry_, false);
  publish(std::nullopt);
  return engine_->limits();
}

void Runner::submit(Task task, std::shared_ptr<Listener> listener) {
  std::unique_lock lock(mutex_);
  if (stop_error_) {
    lock.unlock();
    return listener->on_error(*stop_error_);
  }
  if (task.lora.empty()) task.lora = lora_scales_;
  std::vector<Choice> choices(task.choices());
  incoming_.push_back({std::move(task), std::move(listener), std::move(choices)});
  wake_.notify_one();
}

void Runner::post(Command command) {
  const std::lock_guard lock(mutex_);
  if (stop_error_) return command.responder->send(error_response(*stop_error_));
  commands_.push_back(std::move(command));
  wake_.notify_one();
}

void Runner::replace_model(const Model& model, MemoryClaim claim, EngineLoader load) {
  const std::lock_guard lock(mutex_);
  replacement_ = {&model, std::move(claim), std::move(load)};
}

std::vector<float> Runner::lora_scales() const {
  const std::lock_guard lock(mutex_);
  return lora_scales_;
}

void Runner::set_lora_scales(std::vector<float> scales) {
  const std::lock_guard lock(mutex_);
  lora_scales_ = std::move(scales);
}

void Runner::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  wake_.notify_one();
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
  return stop_error_ && stop_error_->status == 500;
}

void Runner::run() {
  try {
    while (wait_for_work()) advance();
  } catch (const std::exception& error) {
    fail_all(
        {500, fmt::format("the engine has failed, and the server is stopping: {}", error.what())});
    throw;
  }
  fail_all(stopping_error());
}

// Waits for work, admits new tasks, runs commands, and unloads the model if that is due. Returns
// false once stop() has been called.
bool Runner::wait_for_work() {
  std::unique_lock lock(mutex_);
  const auto is_unload_asked = [&] {
    return std::ranges::any_of(commands_, &Command::unloads) ||
           std::ranges::any_of(pending_commands_, &Command::unloads);
  };
  const auto must_unload = [&] {
    return engine_ && (budget_entry_.must_unload || replacement_ || is_unload_asked());
  };
  const auto has_work = [&] {
    return stopping_ || !active_.empty() || !incoming_.empty() || !commands_.empty() ||
           !pending_commands_.empty() || must_unload();
  };
  idle(lock, has_work);
  if (stopping_) return false;
  // New tasks wait while an unload is due, or a busy model would never free its memory.
  const bool unloads = must_unload();
  const char* reason = is_unload_asked() ? "as a client asked" : "to make room";
  const bool admits = !unloads && !incoming_.empty();
  if (admits) active_.splice(active_.end(), incoming_);
  pending_commands_.splice(pending_commands_.end(), commands_);
  lock.unlock();
  if (admits) budget_.note_use(budget_entry_, true);
  run_commands();
  if (unloads && active_.empty()) {
    unload(reason);
    run_commands();  // those that were waiting for the unload
  }
  return true;
}

// Waits until `has_work`, with `lock` held on entry and exit. Housekeeping, such as writing the
// prompt cache to disk, starts only after kIdleTick without work, since an agent's next request
// often follows at once.
void Runner::idle(std::unique_lock<std::mutex>& lock, const std::function<bool()>& has_work) {
  const Clock::time_point start = Clock::now();
  for (int64_t ticks = 1; !wake_.wait_for(lock, kIdleTick, has_work); ++ticks) {
    lock.unlock();
    if (engine_) engine_->check_device();
    if (engine_ && engine_->has_unsaved_prompts()) {
      engine_->flush_prompt_cache([&] {
        const std::lock_guard again(mutex_);
        return has_work();
      });
    }
    if (engine_ && idle_limit() >= 0 && seconds_since(start) >= idle_limit() &&
        !engine_->has_unsaved_prompts()) {
      statistics_.sleeping = true;
      unload("as it is idle");
    }
    // Return freed memory to the system. The allocator would otherwise keep, for each thread, as
    // much as its largest request took.
    if (ticks == kTicksToRelease) release_freed_memory();
    lock.lock();
  }
}

// The idle seconds after which the model is unloaded, or a negative number for never.
double Runner::idle_limit() const {
  return keep_alive_.value_or(sleep_seconds_ > 0 ? sleep_seconds_ : -1);
}

void Runner::run_commands() {
  pending_commands_.remove_if([&](const Command& command) {
    if (command.needs_engine && !engine_) return command.responder->gone();
    if (command.unloads && engine_) return false;
    if (command.keep_alive) keep_alive_ = command.keep_alive;
    HttpResponse response;
    try {
      response = command.work(engine_.get(), slots_);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDevice) throw;
      response = error_response(current_error());
    } catch (const ApiError& error) {
      response = error_response(error);
    }
    publish(std::nullopt);  // before the response, so that /metrics already counts it
    command.responder->send(std::move(response));
    if (command.needs_engine) budget_.note_use(budget_entry_, !active_.empty());
    return true;
  });
}

// Admits new tasks, and returns whether any connected client still needs the model.
bool Runner::has_waiting_client() {
  const std::lock_guard lock(mutex_);
  active_.splice(active_.end(), incoming_);
  return !stopping_ &&
         (std::ranges::any_of(active_,
                              [](const ActiveTask& active) { return !active.listener->gone(); }) ||
          std::ranges::any_of(pending_commands_,
                              [](const Command& command) { return !command.responder->gone(); }));
}

// Switches to the model given to replace_model(), if any. If that could never fit the memory
// budget, it throws and keeps the replacement for the next attempt.
void Runner::adopt_replacement() {
  std::unique_lock lock(mutex_);
  const std::optional<Replacement> next = replacement_;
  if (!next) return;
  lock.unlock();  // the budget calls back into the runner with its own lock held
  budget_.update(budget_entry_, next->claim);
  load_ = next->load;
  replaced_model_ = next->model;
  slots_.clear();  // the slots hold token ids of the old model's vocabulary
  lock.lock();
  if (replacement_->model == next->model) replacement_.reset();
}

// Returns false if every client left while the model was waiting for memory.
bool Runner::reserve_and_load() {
  const auto is_wanted = [this] { return has_waiting_client(); };
  if (!budget_.acquire(budget_entry_, is_wanted)) return false;
  log_info("loading " + budget_entry_.claim.name);
  try {
    engine_ = load_();
  } catch (const Error& error) {
    // Another program may have taken memory that the budget counts on.
    const bool has_neighbours = budget_.count_resident(budget_entry_.claim.device) > 1;
    if (error.code() != ErrorCode::kOutOfMemory || !has_neighbours) throw;
    budget_.release(budget_entry_);
    if (!budget_.acquire(budget_entry_, is_wanted, /*whole_device=*/true)) return false;
    engine_ = load_();
  }
  return true;
}

// Waits for memory and loads the model. A failure ends the tasks that were waiting for it, and the
// next task tries again.
void Runner::load() {
  statistics_.loading = true;
  publish(std::nullopt);
  statistics_.loading = false;  // for the next publish()
  try {
    adopt_replacement();
    if (!reserve_and_load()) return;
    ++statistics_.loads;
    statistics_.sleeping = false;
    has_waiting_client();  // called to admit the tasks that arrived during the load
  } catch (const std::exception& error) {
    budget_.release(budget_entry_);
    const ApiError failure(
        500, fmt::format("cannot load {}: {}", budget_entry_.claim.name, error.what()));
    for (ActiveTask& active : active_) active.error = failure;
    for (const Command& command : std::exchange(pending_commands_, {}))
      command.responder->send(error_response(failure));
  }
}

void Runner::unload(const char* reason) {
  engine_.reset();
  keep_alive_.reset();
  release_freed_memory();
  publish(std::nullopt);
  log_info(fmt::format("unloaded {}, {}", budget_entry_.claim.name, reason));
  budget_.release(budget_entry_);
}

// One turn of run()'s loop: loads the model if it is needed, schedules each task, and runs one
// engine step.
void Runner::advance() {
  if (!engine_ && !(active_.empty() && pending_commands_.empty())) load();
  for (ActiveTask& active : active_) schedule(active);
  active_.remove_if([](const ActiveTask& active) { return active.closed; });
  if (engine_ && engine_->busy()) {
    const std::lock_guard device(*budget_entry_.device_lock);
    publish(Clock::now());
    engine_->step();
    ++statistics_.steps;
    statistics_.sequence_steps += std::max(engine_->stats().running, 1);
  }
  publish(std::nullopt);
}

// Starts a task's next choices, or closes it once it has finished, failed or lost its client. A
// task has no more choices in the engine than the batch holds, so that a large one does not starve
// later ones.
void Runner::schedule(ActiveTask& active) {
  const bool gone = active.listener->gone();
  if (!engine_ && !gone && !active.error) return;
  if (replaced_model_ != nullptr && active.task.model != nullptr &&
      active.task.model != replaced_model_) {
    active.error.emplace(
        503, fmt::format("the file of {} changed while the request waited; send it again",
                         budget_entry_.claim.name));
  }
  const int choices = active.task.choices();
  while (!gone && !active.error && active.started < choices &&
         std::ssize(active.in_engine) < engine_->limits().sequences) {
    start_choice(active);
  }
  active.closed = gone || active.error || active.in_engine.empty();
  if (!active.closed) return;
  if (engine_ && active.task.keep_alive) keep_alive_ = active.task.keep_alive;
  while (!active.in_engine.empty()) engine_->cancel(active.in_engine.begin()->second);
  if (active.error) {
    ++statistics_.failed;
  } else {
    ++(gone ? statistics_.cancelled : statistics_.finished);
  }
  budget_.note_use(budget_entry_, !std::ranges::all_of(active_, &ActiveTask::closed));
  publish(std::nullopt);  // before the response, so that /metrics already counts it
  if (active.error) {
    active.listener->on_error(*active.error);
  } else if (!gone) {
    active.listener->on_done(std::move(active.choices));
  }
}

void Runner::start_choice(ActiveTask& active) {
  const int index = active.started++;
  const Task& task = active.task;
  const Generation& generation = task.generation;
  const std::vector<Token>& prompt = task.prompts[index / task.choices_per_prompt];
  Choice& choice = active.choices[index];
  Request request{.prompt = prompt,
                  .images = task.images,
                  .max_tokens = generation.max_tokens,
                  .sampling = generation.sampling,
                  .stop = generation.stop,
                  .ignore_eos = generation.ignore_eos,
                  .wants_logits = task.logprobs && !task.logprobs_after_sampling,
                  .wants_distribution = task.logprobs && task.logprobs_after_sampling,
                  .reuse_prefix = generation.reuse_prefix,
                  .cache_scope = task.cache_scope,
                  .lora = task.lora,
                  .shown_tokens = task.shown_tokens,
                  .pooling = task.pooling,
                  .second_segment = task.second_segments.empty() ? 0 : task.second_segments[index]};
  if (generation.context_shift)
    request.shift_keep = generation.keep < 0 ? static_cast<int>(prompt.size()) : generation.keep;
  if (request.sampling.seed) *request.sampling.seed += index % task.choices_per_prompt;
  if (task.make_parser) active.drivers.try_emplace(index, task.make_parser(), request);
  if (task.scores_prompt) {
    request.on_prompt_logits = [&](int position, std::span<const float> logits) {
      if (position + 1 == std::ssize(prompt)) return;
      choice.prompt_scores.push_back(score(prompt[position + 1], logits, *task.logprobs));
    };
  }
  if (task.reports_progress) {
    request.on_prefill = [&, index](const PrefillProgress& progress) {
      active.listener->on_progress(index, progress);
    };
  }
  active.line_limiters.emplace(index, generation.lines);
  request.on_token = [&, index](TokenEvent& event) { add_token(active, index, event); };
  request.on_finish = [&, index](Outcome outcome) {
    finish_choice(active, index, std::move(outcome));
  };
  try {
    std::unique_ptr<Constraint> grammar = task.make_constraint ? task.make_constraint() : nullptr;
    request.constraint = filter_tokens(generation.token_rules, std::move(grammar));
    const Engine::RequestId id = engine_->submit(std::move(request));
    active.in_engine[index] = id;
  } catch (const Error& error) {
    active.error.emplace(400, error.what());
  }
}

void Runner::add_token(ActiveTask& active, int index, TokenEvent& event) {
  ++statistics_.generated_tokens;
  const Task& task = active.task;
  Choice& choice = active.choices[index];
  if (task.logprobs) {
    choice.scores.push_back(
        task.logprobs_after_sampling
            ? score_after_sampling(event.token, event.distribution, *task.logprobs)
            : score(event.token, event.logits, *task.logprobs));
  }
  if (active.line_limiters.at(index).cuts(event.text, event.so_far->generation_seconds)) {
    active.line_limiters.erase(index);
    event.stop = true;
  }
  Piece piece{event.token, event.text};
  update_outcome(choice.outcome, *event.so_far, piece);
  if (task.make_parser) piece.events = active.drivers.at(index).push(event);
  for (const ReplyEvent& each : piece.events) {
    if (each.kind != ReplyEvent::Kind::kReasoning) continue;
    choice.reasoning_tokens = static_cast<int>(choice.outcome.tokens.size());
  }
  add_piece(active, index, piece);
}

void Runner::add_piece(ActiveTask& active, int index, const Piece& piece) {
  Choice& choice = active.choices[index];
  choice.events.insert(choice.events.end(), piece.events.begin(), piece.events.end());
  active.listener->on_piece(index, choice, piece);
}

void Runner::record(const Outcome& outcome) {
  if (outcome.prompt_seconds <= 0) return;  // the sequence ended during its prefill
  const int64_t generated = std::ssize(outcome.tokens);
  statistics_.prompt_tokens += outcome.prompt_tokens - outcome.cached_tokens;
  statistics_.cached_tokens += outcome.cached_tokens;
  statistics_.prompt_seconds += outcome.prompt_seconds;
  statistics_.generation_seconds += outcome.generation_seconds;
  statistics_.timed_tokens += std::max<int64_t>(generated - 1, 0);
  statistics_.drafted_tokens += outcome.drafted_tokens;
  statistics_.accepted_tokens += outcome.accepted_tokens;
  statistics_.encoded_tiles += outcome.encoded_tiles;
  statistics_.draft_steps += outcome.draft_steps;
  statistics_.longest_sequence =
      std::max(statistics_.longest_sequence, outcome.prompt_tokens + generated);
}

void Runner::finish_choice(ActiveTask& active, int index, Outcome outcome) {
  active.in_engine.erase(index);
  const bool was_cut = active.line_limiters.erase(index) == 0;
  record(outcome);
  if (outcome.reason == FinishReason::kCancelled) return;
  if (outcome.reason == FinishReason::kFailed) {
    active.error.emplace(outcome.request_at_fault ? 400 : 500, outcome.error);
    return;
  }
  std::vector<Token> tokens = outcome.prompt_in_cache.empty()
                                  ? active.task.prompts[index / active.task.choices_per_prompt]
                                  : outcome.prompt_in_cache;
  if (!outcome.tokens.empty())  // the last sampled token was never computed
    tokens.insert(tokens.end(), outcome.tokens.begin(), outcome.tokens.end() - 1);
  const CacheScope& scope = active.task.cache_scope;
  slots_[{scope.owner, active.task.slot}] = {scope, std::move(tokens), outcome.resumable_tokens,
                                             active.task.lora};
  if (const auto driver = active.drivers.extract(index)) {
    add_piece(active, index, {.events = driver.mapped().finish(outcome)});
  }
  if (was_cut) {
    outcome.reason = FinishReason::kLength;
    outcome.stop_string.reset();
    outcome.text = active.choices[index].outcome.text;
  }
  active.choices[index].outcome = std::move(outcome);
  active.listener->on_choice(index, active.choices[index]);
}

// Copies the statistics for other threads. `step_start` is set only just before an engine step.
void Runner::publish(std::optional<Clock::time_point> step_start) {
  statistics_.loaded = engine_ != nullptr;
  statistics_.unload_time.reset();
  if (engine_ && idle_limit() >= 0)
    statistics_.unload_time = std::time(nullptr) + std::llround(idle_limit());
  if (engine_) {
    const EngineStats stats = engine_->stats();
    statistics_.experts = stats.experts;
    statistics_.running = stats.running;
    statistics_.waiting = stats.waiting;
    statistics_.pages_in_use = stats.pages_in_use;
    statistics_.pages_cached = stats.pages_cached;
    statistics_.preemptions = earlier_preemptions_ + stats.preemptions;
  } else {
    statistics_.pages_cached = 0;
    earlier_preemptions_ = statistics_.preemptions;
  }
  const std::lock_guard lock(mutex_);
  published_ = statistics_;
  step_start_ = step_start;
}

void Runner::fail_all(const ApiError& error) {
  {
    const std::lock_guard lock(mutex_);
    stop_error_ = error;
    active_.splice(active_.end(), incoming_);
    pending_commands_.splice(pending_commands_.end(), commands_);
  }
  for (const Command& command : std::exchange(pending_commands_, {}))
    command.responder->send(error_response(error));
  for (ActiveTask& active : active_) {
    if (!active.closed) active.listener->on_error(error);
    active.listener.reset();
  }
}

}  // namespace onebit::server

#include "engine/core/engine.h"

#include <algorithm>

#include "base/clock.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/core/job.h"
#include "engine/speculation/drafter.h"
#include "engine/state/handoff.h"
#include "engine/state/prompt_store.h"
#include "os/file.h"

namespace onebit {
namespace {

constexpr int kMinHandedOver = 2 * kPageTokens;

Job& job_of(Sequence* sequence) { return static_cast<Job&>(*sequence); }

// The least that serves every output.
void ask_for_logits(Scheduler::Step& step) {
  Batch& batch = step.batch;
  batch.wants_logits = false;
  batch.candidates = 1;
  for (const Scheduler::Output& output : step.outputs) {
    const Job& job = job_of(output.sequence);
    const int needed = job.candidates_needed();
    batch.wants_logits = batch.wants_logits || job.needs_logits();
    batch.candidates =
        needed == 0 || batch.candidates == 0 ? 0 : std::max(batch.candidates, needed);
  }
  if (!batch.wants_logits) batch.candidates = 0;
}

template <class Item>
std::span<const Item> row_of(std::span<const Item> rows, size_t index, size_t width) {
  return rows.empty() ? rows : rows.subspan(index * width, width);
}

std::unique_ptr<Executor> load_weights(const Model& model, Backend& backend, const Plan& plan) {
  require_fit(plan, backend);
  model.file.require_intact();
  try {
    return backend.load(model.graph.program, plan.limits);
  } catch (const Error&) {
    model.file.require_intact();  // a file that changed during the load is the better explanation
    throw;
  }
}

}  // namespace

Engine::Engine(const Model& model, Backend& backend, const Plan& plan)
    : model_(model),
      limits_(plan.limits),
      causal_(is_causal(model.graph.program)),
      executor_(load_weights(model, backend, plan)),
      guard_(std::make_unique<WeightGuard>(model, *executor_, limits_)),
      scheduler_(plan.limits, {widest_window(model.graph.program), causal_}) {
  if (!causal_) return;
  switch (plan.speculation.kind) {
    case Speculation::Kind::kOff: break;
    case Speculation::Kind::kLookup: drafter_ = make_lookup_drafter(); break;
    case Speculation::Kind::kModel: drafter_ = make_model_drafter(model, backend, plan); break;
    case Speculation::Kind::kHead:
      drafter_ = make_head_drafter(model.graph.program, *executor_, scheduler_);
      break;
  }
  max_drafted_ = plan.speculation.max_draft_tokens;
  if (drafter_ && plan.speculation.adapts)
    row_cost_ = std::make_unique<RowCost>(model.graph.program, backend.info().batch_invariant);
  if (!plan.state.cache_folder.empty())
    store_ =
        std::make_unique<PromptStore>(state(), plan.state.cache_folder, plan.state.cache_bytes);
  if (plan.state.prefill_device || !plan.state.provider.empty())
    handoff_ = std::make_unique<Handoff>(model, plan);
}

Engine::Engine(const Model& model, const Limits& limits, std::unique_ptr<Delegate> delegate)
    : model_(model),
      limits_(limits),
      causal_(true),
      delegate_(std::move(delegate)),
      scheduler_(limits) {}

Engine::~Engine() {
  try {
    flush_prompt_cache();
  } catch (const std::exception& error) {
    log_warning(error.what());
  }
}

void Engine::check_device() {
  if (delegate_) delegate_->check_device();
}

bool Engine::has_unsaved_prompts() const { return store_ && store_->has_unsaved(); }

void Engine::flush_prompt_cache(const std::function<bool()>& interrupted) {
  if (store_) store_->flush(interrupted);
}

StatePort& Engine::state() {
  if (!executor_ || !causal_)
    fail(ErrorCode::kUnsupported, "this model and device have no state that could be saved");
  if (!state_)
    state_ = std::make_unique<StatePort>(model_, *executor_, scheduler_, *guard_, limits_);
  return *state_;
}

void Engine::check(const Request& request) const {
  if (request.prompt.empty()) fail(ErrorCode::kBadInput, "the prompt is empty");
  if (std::ssize(request.prompt) > limits_.context) {
    fail(ErrorCode::kBadInput,
         "the prompt ({} tokens) exceeds the available context size ({} tokens)",
         request.prompt.size(), limits_.context);
  }
  for (const Token token : request.prompt) {
    if (token >= 0 && token < model_.graph.vocabulary) continue;
    fail(ErrorCode::kBadInput, "token {} is outside the vocabulary of {}", token,
         model_.graph.vocabulary);
  }
  if (!causal_ && !request.pooling && request.max_tokens != 0) {
    fail(ErrorCode::kBadInput, "this model ({}) is an encoder, and generates no text",
         model_.graph.architecture);
  }
  if (request.max_tokens.value_or(0) < 0)
    fail(ErrorCode::kBadInput, "max_tokens is {}", *request.max_tokens);
}

Engine::RequestId Engine::submit(Request request) {
  check(request);
  const RequestId id = ++last_id_;
  if (delegate_) {
    delegate_->submit(id, std::move(request));
    return id;
  }
  auto job = std::make_unique<Job>(id, std::move(request), model_.tokenizer, limits_.context);
  if (store_ && job->reuses) {
    const auto start = std::chrono::steady_clock::now();
    store_->fetch(std::span(job->tokens).first(job->next_output), job->scope);
    job->outcome.prompt_seconds = seconds_since(start);
  }
  if (!hand_over(*job)) scheduler_.add(*job);
  jobs_.emplace(id, std::move(job));
  return id;
}

// Until its state comes back, the scheduler does not know the job.
bool Engine::hand_over(Job& job) {
  if (!handoff_ || !job.reuses) return false;
  const int end = std::min(round_down(job.next_output, kPageTokens),
                           scheduler_.lasting_tokens(job.outcome.prompt_tokens));
  const std::vector<Token> tokens(job.tokens.begin(), job.tokens.begin() + end);
  const int missing = end - state().cached(tokens, job.scope);
  if (missing < kMinHandedOver) return false;
  job.start_clock();
  job.handed_over = missing;
  handoff_->send({job.id, tokens, job.scope, state().file_bytes(end)});
  return true;
}

void Engine::take_back() {
  for (const PrefillTask& task :
       handoff_->collect(scheduler_.running() + scheduler_.waiting() == 0)) {
    const auto found = jobs_.find(task.request_id);
    if (found == jobs_.end()) continue;
    try {
      if (!task.file) throw Error(ErrorCode::kIo, task.error);
      const MappedFile file(os::path_of(task.file.get()));
      if (read_state_header(file.bytes()).tokens != task.tokens)
        fail(ErrorCode::kBadInput, "the state file is of other tokens");
      state().restore(file.bytes(), task.scope);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDevice) throw;
      log_warning(
          fmt::format("the prompt's provider failed, so it is computed here: {}", error.what()));
      found->second->handed_over = 0;
    }
    scheduler_.add(*found->second);
  }
}

void Engine::cancel(RequestId id) {
  if (delegate_) return delegate_->cancel(id);
  if (handoff_) handoff_->cancel(id);
  if (const auto found = jobs_.find(id); found != jobs_.end())
    finish(*found->second, FinishReason::kCancelled);
}

int Engine::erase_cache(const CacheScope::Digest& owner) {
  const int tokens = scheduler_.erase_cache(owner);
  if (store_) store_->erase(owner);
  return tokens;
}

void Engine::draft() {
  std::vector<Drafter::Wish> wishes;
  for (const auto& [id, job] : jobs_) {
    job->draft.clear();
    if (job->is_decoding() && job->max_tokens_left() > 1)
      wishes.push_back({job.get(), std::min(max_drafted_, job->max_tokens_left() - 1)});
  }
  if (!wishes.empty())
    drafter_->draft(
        wishes, row_cost_ ? std::optional(row_cost_->among(scheduler_.running())) : std::nullopt);
}

void Engine::step() {
  if (delegate_) return delegate_->step();
  if (handoff_) take_back();
  if (store_ && store_->is_overdue()) flush_prompt_cache();
  try {
    if (guard_->has_failed()) guard_->check();
    run_step();
  } catch (const Error&) {
    // Changed weights fail their model's requests, not the process. They also explain a failure to
    // stream an expert.
    try {
      guard_->check();
    } catch (const Error& changed) {
      while (!jobs_.empty()) {
        Job& job = *jobs_.begin()->second;
        job.set_failed(changed.what());
        finish(job, FinishReason::kFailed);
      }
      return;
    }
    throw;
  }
}

void Engine::run_step() {
  if (drafter_) draft();
  Scheduler::Step& step = scheduler_.plan();
  if (step.sequences.empty()) return;
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    job_of(step.sequences[i]).begin_step(step.drafted[i]);
  }
  ask_for_logits(step);

  const auto start = std::chrono::steady_clock::now();
  const StepResult result = executor_->run(step.batch);
  guard_->check();
  if (row_cost_ && step.sequences.size() == 1 && job_of(step.sequences[0]).is_decoding()) {
    row_cost_->record(step.batch.sequences[0].rows, seconds_since(start));
  }

  for (size_t i = 0; i < step.outputs.size(); ++i) {
    job_of(step.outputs[i].sequence)
        .consume({step.outputs[i].position, result.argmax[i],
                  row_of(result.logits, i, model_.graph.output_width),
                  row_of(result.candidates, i, step.batch.candidates)},
                 work_);
  }
  scheduler_.commit();
  for (Sequence* sequence : step.sequences) {
    Job& job = job_of(sequence);
    job.report_prefill(job.computed);
    if (job.ending) finish(job, *job.ending);
  }
}

void Engine::finish(Job& job, FinishReason reason) {
  // A model with checkpoints resumes from the prompt's, since templates may rewrite the answer.
  const int resumable = scheduler_.needs_checkpoints() ? job.prompt_checkpoint : job.computed;
  job.outcome.resumable_tokens = resumable;
  if (store_ && job.reuses && reason != FinishReason::kFailed)
    store_->save_later({job.tokens.begin(), job.tokens.begin() + resumable}, job.scope);
  if (drafter_) drafter_->forget(job);
  scheduler_.remove(job);
  const auto owner = jobs_.extract(job.id);
  job.finish(reason);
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

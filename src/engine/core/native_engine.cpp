// The engine that runs a model's program on a back end. Each step drafts tokens, has the scheduler
// plan a batch, runs that batch on the executor, and samples from the logits.

#include <algorithm>
#include <map>

#include "base/clock.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/core/engine.h"
#include "engine/core/job.h"
#include "engine/core/lora.h"
#include "engine/speculation/drafter.h"
#include "engine/state/handoff.h"
#include "engine/state/prompt_store.h"
#include "engine/vision/image_feeder.h"
#include "models/vision/image_input.h"
#include "os/file.h"

namespace onebit {
namespace {

// A prompt with fewer uncached tokens is not worth having another device or program prefill.
constexpr int kMinProvidedTokens = 2 * kPageTokens;

Job& job_of(Sequence* sequence) { return static_cast<Job&>(*sequence); }

// Asks the executor for the cheapest result that serves every request in the step: the argmax
// alone, the few largest logits, or all logits.
void choose_logits_to_return(Scheduler::Step& step) {
  bool needs_logits = false;
  bool needs_all = false;
  int candidates = 1;
  for (const Scheduler::Output& output : step.outputs) {
    const Job& job = job_of(output.sequence);
    const int needed = job.candidates_needed();
    needs_logits = needs_logits || job.needs_logits();
    needs_all = needs_all || needed == 0;
    candidates = std::max(candidates, needed);
  }
  step.batch.wants_logits = needs_logits;
  step.batch.candidates = needs_logits && !needs_all ? candidates : 0;
}

// Returns one row of a [rows][width] result, or nothing if the step did not return that result.
template <class Item>
std::span<const Item> row_of(std::span<const Item> rows, size_t index, size_t width) {
  return rows.empty() ? rows : rows.subspan(index * width, width);
}

std::unique_ptr<Executor> load_weights(const Model& model, Backend& backend, const Plan& plan) {
  require_fit(plan, backend.info());
  model.file.require_intact();
  try {
    return backend.load(model.graph.program, plan.limits);
  } catch (const Error&) {
    model.file.require_intact();  // a file that changed during the load is the better explanation
    throw;
  }
}

class NativeEngine final : public Engine {
 public:
  NativeEngine(const Model& model, Backend& backend, const Plan& plan);
  ~NativeEngine() override;

  void cancel(RequestId id) override;
  bool busy() const override { return !jobs_.empty(); }
  void step() override;
  EngineStats stats() const override;
  void limit_mixed_steps(int rows) override { scheduler_.limit_mixed_steps(rows); }

  bool has_unsaved_prompts() const override { return store_ && store_->has_unsaved(); }
  void flush_prompt_cache(const std::function<bool()>& interrupted) override {
    if (store_) store_->flush(interrupted);
  }
  int erase_cache(const CacheScope::Digest& owner) override;
  StatePort& state() override;

 private:
  void enqueue(RequestId id, Request request) override;
  bool send_to_provider(Job& job);
  void collect_from_provider();
  void draft();
  void encode_images();
  void set_image_input(Scheduler::Step& step);
  void set_lora_input(Scheduler::Step& step);
  void run_step();
  void shift_context(Job& job);
  void finish(Job& job, FinishReason reason);

  const bool causal_;
  const std::unique_ptr<Executor> executor_;
  WeightGuard guard_;
  Scheduler scheduler_;
  std::map<RequestId, std::unique_ptr<Job>> jobs_;
  std::vector<float> masked_logits_;  // scratch for Job::consume
  std::vector<float> image_input_;    // this and `lora_input_` hold the step's Batch::inputs
  std::vector<float> lora_input_;

  std::optional<ImageFeeder> images_;  // set if the model has a vision tower
  const std::string why_no_images_;    // see Plan

  const int max_draft_tokens_;
  std::unique_ptr<Drafter> drafter_;
  std::optional<RowCost> row_cost_;  // unset if drafts always have their full length

  std::optional<StatePort> state_;  // made on first use, since it hashes the model
  std::optional<PromptStore> store_;
  std::optional<Handoff> handoff_;
};

NativeEngine::NativeEngine(const Model& model, Backend& backend, const Plan& plan)
    : Engine(model, plan.limits),
      causal_(is_causal(model.graph.program)),
      executor_(load_weights(model, backend, plan)),
      guard_(model, *executor_, limits_),
      scheduler_(plan.limits, {widest_window(model.graph.program), causal_}),
      why_no_images_(plan.why_no_images),
      max_draft_tokens_(plan.speculation.max_draft_tokens) {
  if (model.graph.vision) images_.emplace(model, backend);
  if (!causal_) return;
  switch (plan.speculation.kind) {
    case Speculation::Kind::kOff: break;
    case Speculation::Kind::kLookup: drafter_ = make_lookup_drafter(); break;
    case Speculation::Kind::kModel: drafter_ = make_model_drafter(model, backend, plan); break;
    case Speculation::Kind::kHead:
      drafter_ = make_mtp_drafter(model.graph.program, *executor_, scheduler_);
      break;
  }
  if (drafter_ && plan.speculation.adapts)
    row_cost_.emplace(model.graph.program, backend.info().batch_invariant);
  if (!plan.state.cache_folder.empty())
    store_.emplace(NativeEngine::state(), plan.state.cache_folder, plan.state.cache_bytes);
  if (plan.state.prefill_device || !plan.state.provider.empty()) handoff_.emplace(model, plan);
}

NativeEngine::~NativeEngine() {
  try {
    if (store_) store_->flush({});
  } catch (const std::exception& error) {
    log_warning(error.what());
  }
}

EngineStats NativeEngine::stats() const {
  return {.running = scheduler_.running(),
          .waiting = scheduler_.waiting(),
          .pages_in_use = scheduler_.pages_in_use(),
          .pages_cached = scheduler_.pages_cached(),
          .preemptions = scheduler_.preemptions(),
          .experts = executor_->stream_counts()};
}

StatePort& NativeEngine::state() {
  if (!causal_) return Engine::state();
  if (!state_) state_.emplace(model_, *executor_, scheduler_, guard_, limits_);
  return *state_;
}

void NativeEngine::enqueue(RequestId id, Request request) {
  if (!causal_ && !request.pooling && request.max_tokens != 0) {
    fail(ErrorCode::kBadInput, "this model ({}) is an encoder, and generates no text",
         model_.graph.architecture);
  }
  const bool has_images = !request.images.empty();
  if (has_images && !why_no_images_.empty())
    fail(ErrorCode::kUnsupported, "this model reads only text here: {}", why_no_images_);
  auto job = std::make_unique<Job>(id, std::move(request), model_.tokenizer, limits_.context);
  if (has_images) images_->add(*job);
  if (store_ && job->reuses) {
    const auto start = std::chrono::steady_clock::now();
    store_->fetch(std::span(job->tokens).first(job->next_output), job->scope);
    job->outcome.prompt_seconds = seconds_since(start);
  }
  if (has_images || !send_to_provider(*job)) scheduler_.add(*job);
  jobs_.emplace(id, std::move(job));
}

// Disaggregated prefill: sends the request's prompt to the provider (another device or program), if
// there is one and enough is uncached. Returns whether it did. The request then joins the scheduler
// only when the provider has finished.
bool NativeEngine::send_to_provider(Job& job) {
  if (!handoff_ || !job.reuses || !handoff_->serves(job.lora())) return false;
  const int end = std::min(round_down(job.next_output, kPageTokens),
                           scheduler_.reusable_tokens(job.outcome.prompt_tokens));
  const std::vector<Token> tokens(job.tokens.begin(), job.tokens.begin() + end);
  const int missing = end - state().cached(tokens, job.scope);
  if (missing < kMinProvidedTokens) return false;
  job.start_clock();
  job.provided_tokens = missing;
  handoff_->send({job.id, tokens, job.scope, job.lora(), state().file_bytes(end)});
  return true;
}

// Disaggregated prefill: loads the KV caches that another device or program has finished into the
// prefix cache, and schedules their requests.
void NativeEngine::collect_from_provider() {
  const bool is_idle = scheduler_.running() + scheduler_.waiting() == 0;
  for (const PrefillTask& task : handoff_->collect(is_idle)) {
    const auto found = jobs_.find(task.request_id);
    if (found == jobs_.end()) continue;
    Job& job = *found->second;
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
      job.provided_tokens = 0;
    }
    scheduler_.add(job);
  }
}

void NativeEngine::cancel(RequestId id) {
  if (handoff_) handoff_->cancel(id);
  if (const auto found = jobs_.find(id); found != jobs_.end())
    finish(*found->second, FinishReason::kCancelled);
}

int NativeEngine::erase_cache(const CacheScope::Digest& owner) {
  const int tokens = scheduler_.erase_cache(owner);
  if (images_) images_->erase(owner);
  if (store_) store_->erase(owner);
  return tokens;
}

// Sets the draft tokens of every request that is decoding.
void NativeEngine::draft() {
  std::vector<DraftRequest> requests;
  for (const auto& [id, job] : jobs_) {
    job->draft.clear();
    const int room = job->max_tokens_left() - 1;  // the step samples one token beyond the draft
    if (job->is_decoding() && room > 0)
      requests.push_back({job.get(), std::min(max_draft_tokens_, room)});
  }
  if (requests.empty()) return;
  std::optional<double> row_cost;
  if (row_cost_) row_cost = row_cost_->for_batch_of(scheduler_.running());
  drafter_->draft(requests, row_cost);
}

// Runs the vision tower on at most one tile, for the oldest request that needs one, so that other
// requests get a step between tiles. A bad image fails only its own request.
void NativeEngine::encode_images() {
  bool encoded = false;
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    Job& job = *(next++)->second;
    try {
      encoded |= images_->advance(job, limits_.rows, !encoded);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDevice) throw;
      job.set_failed(error.what(), error.code() == ErrorCode::kBadInput);
      finish(job, FinishReason::kFailed);
    }
  }
}

// Gives each row of the step its image embedding and M-RoPE position. A step that only decodes
// plain text runs the program's part that has no such input.
void NativeEngine::set_image_input(Scheduler::Step& step) {
  Batch& batch = step.batch;
  batch.drafting =
      model_.graph.image_input->has_text_part() && batch.output_rows.size() == batch.tokens.size();
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    const Batch::Sequence& rows = batch.sequences[i];
    batch.drafting = batch.drafting && rows.rows == 1 &&
                     images_->is_plain_text(job_of(step.sequences[i]), rows.first_position);
  }
  if (batch.drafting) return;
  image_input_.clear();
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    const Batch::Sequence& rows = batch.sequences[i];
    images_->append_rows(job_of(step.sequences[i]), rows.first_position, rows.rows, image_input_);
  }
  batch.inputs.emplace_back(image_input_);
  for (Token& token : batch.tokens) token = std::max(token, 0);
}

// Gives each row of the step the LoRA scales of its request.
void NativeEngine::set_lora_input(Scheduler::Step& step) {
  if (model_.adapters.empty()) return;
  lora_input_.clear();
  for (size_t i = 0; i < step.sequences.size(); ++i)
    append_lora_rows(model_, job_of(step.sequences[i]).lora(), step.batch.sequences[i].rows,
                     lora_input_);
  step.batch.inputs.emplace_back(lora_input_);
}

void NativeEngine::step() {
  if (handoff_) collect_from_provider();
  if (store_ && store_->is_overdue()) store_->flush({});
  try {
    if (guard_.has_failed()) guard_.check();
    run_step();
  } catch (const Error&) {
    // If the model's file has changed under its weights, that fails the model's requests, not the
    // process. It may also be the cause of the error caught here, such as a failed expert read.
    try {
      guard_.check();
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

void NativeEngine::run_step() {
  if (images_) encode_images();
  if (drafter_) draft();
  Scheduler::Step& step = scheduler_.plan();
  if (step.sequences.empty()) return;
  for (size_t i = 0; i < step.sequences.size(); ++i)
    job_of(step.sequences[i]).begin_step(step.drafted[i]);
  choose_logits_to_return(step);
  step.batch.inputs.clear();
  if (images_) set_image_input(step);
  set_lora_input(step);

  const auto start = std::chrono::steady_clock::now();
  const StepResult result = executor_->run(step.batch);
  guard_.check();
  if (row_cost_ && step.sequences.size() == 1 && job_of(step.sequences[0]).is_decoding())
    row_cost_->record(step.batch.sequences[0].rows, seconds_since(start));

  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const RowOutput output{.position = step.outputs[i].position,
                           .argmax = result.argmax[i],
                           .logits = row_of(result.logits, i, model_.graph.output_width),
                           .candidates = row_of(result.candidates, i, step.batch.candidates)};
    job_of(step.outputs[i].sequence).consume(output, masked_logits_);
  }
  scheduler_.commit();
  for (Sequence* sequence : step.sequences) {
    Job& job = job_of(sequence);
    job.report_prefill(job.computed);
    if (job.ending) {
      finish(job, *job.ending);
    } else if (job.is_full()) {
      shift_context(job);
    }
  }
}

void NativeEngine::shift_context(Job& job) {
  if (drafter_) drafter_->forget(job);
  scheduler_.remove(job);
  job.shift_context();
  scheduler_.add(job);
}

void NativeEngine::finish(Job& job, FinishReason reason) {
  // A recurrent or sliding-window model can resume only at a checkpoint. Use the one near the
  // prompt's end, since chat templates may rewrite the answer.
  const int resumable = scheduler_.needs_checkpoints() ? job.prompt_checkpoint : job.computed;
  job.outcome.resumable_tokens = job.outcome.shifted ? 0 : resumable;
  if (store_ && job.reuses && reason != FinishReason::kFailed)
    store_->save_later({job.tokens.begin(), job.tokens.begin() + resumable}, job.scope);
  if (drafter_) drafter_->forget(job);
  if (images_) images_->forget(job);
  scheduler_.remove(job);
  const auto node = jobs_.extract(job.id);  // keeps `job` alive during its callback
  job.finish(reason);
}

}  // namespace

std::unique_ptr<Engine> make_engine(const Model& model, Backend& backend, const Plan& plan) {
  return std::make_unique<NativeEngine>(model, backend, plan);
}

}  // namespace onebit

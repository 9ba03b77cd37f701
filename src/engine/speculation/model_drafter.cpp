// The drafters that run a network: a small draft model, or the model's own multi-token prediction
// (MTP) head. Both draft greedily. The scheduler never commits the rows that they compute for draft
// tokens, so later steps overwrite that part of the KV cache.

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/log.h"
#include "engine/speculation/drafter.h"

namespace onebit {
namespace {

constexpr double kPriorAcceptance = 0.7;
constexpr double kPriorWeight = 4;  // the prior counts as this many observations
// Observations fade by this factor at every step, so that drafting which has stopped is retried.
constexpr double kDecay = 0.96;
// The fixed cost of one step of a draft model or MTP head, as a fraction of a main model's step.
constexpr double kStepOverhead = 0.03;

// Estimates the fraction of one sequence's draft tokens that are accepted.
class AcceptanceRate {
 public:
  // Scores the last draft against the tokens generated since, and chooses the next one's length.
  int choose_length(const Sequence& sequence, int max_tokens, DraftCosts costs) {
    verified_ *= kDecay;
    accepted_ *= kDecay;
    for (size_t i = 0; i < last_draft_.size() && last_draft_start_ + i < sequence.tokens.size();
         ++i) {
      ++verified_;
      if (last_draft_[i] != sequence.tokens[last_draft_start_ + i]) break;
      ++accepted_;
    }
    last_draft_.clear();
    const double rate = (accepted_ + kPriorWeight * kPriorAcceptance) / (verified_ + kPriorWeight);
    return best_draft_length(std::vector(max_tokens, rate), costs);
  }

  void remember_draft(const Sequence& sequence) {
    last_draft_ = sequence.draft;
    last_draft_start_ = sequence.tokens.size();
  }

 private:
  double verified_ = 0;
  double accepted_ = 0;
  std::vector<int32_t> last_draft_;
  size_t last_draft_start_ = 0;
};

// Estimates the time to draft one token, as a fraction of the main model's decode step, from the
// bytes of weights that each reads for a token.
double drafting_cost(const Program& drafter, const Program& model) {
  return kStepOverhead + static_cast<double>(weight_bytes_per_token(drafter)) /
                             static_cast<double>(weight_bytes_per_token(model));
}

// Extends each sequence's draft to `max_tokens`, with one step of `executor` for each token, from
// the sequence's first uncomputed position. `drafting` runs the program's MTP head in place of its
// main part.
void extend_drafts(Executor& executor, Scheduler& scheduler, std::span<const DraftRequest> requests,
                   bool drafting, int vocabulary) {
  std::vector<int> rows;  // how many each request may compute
  for (const auto& [sequence, max_tokens] : requests) {
    const int missing = max_tokens - static_cast<int>(sequence->draft.size());
    rows.push_back(missing > 0 ? scheduler.begin_drafting(*sequence, missing) : 0);
  }
  for (int step = 0;; ++step) {
    Batch batch{.wants_logits = false, .drafting = drafting};
    std::vector<size_t> request_of_row;
    for (size_t i = 0; i < requests.size(); ++i) {
      if (step >= rows[i]) continue;
      const Sequence& sequence = *requests[i].sequence;
      const auto row = static_cast<int>(request_of_row.size());
      // The first step reads the sequence's recurrent state, and later ones read the scratch slot.
      const bool reads_scratch = step > 0 && !sequence.slots_out.empty();
      const int32_t slot = reads_scratch ? sequence.slots_out[0] : sequence.recent.slot;
      batch.tokens.push_back(sequence.draft.empty() ? sequence.tokens.back()
                                                    : sequence.draft.back());
      batch.sequences.push_back({.first_row = row,
                                 .rows = 1,
                                 .first_position = sequence.computed + step,
                                 .pages = sequence.pages,
                                 .window_pages = sequence.recent.window_pages,
                                 .slot_in = slot,
                                 .slots_out = sequence.slots_out});
      batch.output_rows.push_back(row);
      request_of_row.push_back(i);
    }
    if (request_of_row.empty()) break;
    const StepResult result = executor.run(batch);
    for (size_t row = 0; row < request_of_row.size(); ++row) {
      if (const int32_t token = result.argmax[row]; token >= 0 && token < vocabulary) {
        requests[request_of_row[row]].sequence->draft.push_back(token);
      } else {
        rows[request_of_row[row]] = 0;
      }
    }
  }
  for (const DraftRequest& request : requests) scheduler.end_drafting(*request.sequence);
}

class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(const Program& program, Executor& executor, Scheduler& scheduler)
      : executor_(executor),
        scheduler_(scheduler),
        cost_(drafting_cost(part_of(program, true), program)),
        vocabulary_(program.values[program.logits].width) {}

  void draft(std::span<const DraftRequest> requests, std::optional<double> row_cost) override {
    std::vector<DraftRequest> chosen;
    for (const auto& [sequence, max_tokens] : requests)
      chosen.push_back(
          {sequence, rates_[sequence].choose_length(*sequence, max_tokens, {row_cost, cost_})});
    extend_drafts(executor_, scheduler_, chosen, /*drafting=*/true, vocabulary_);
    for (const DraftRequest& request : requests)
      rates_[request.sequence].remember_draft(*request.sequence);
  }

  void forget(const Sequence& sequence) override { rates_.erase(&sequence); }

 private:
  Executor& executor_;
  Scheduler& scheduler_;
  const double cost_;
  const int vocabulary_;
  std::map<const Sequence*, AcceptanceRate> rates_;
};

// Returns the number of token ids that the two models share, or throws if their vocabularies
// differ. Models of one family may differ in their padding and in the names of control tokens.
int shared_vocabulary(const Tokenizer& model, const Tokenizer& draft) {
  constexpr int kMaxPadding = 512;
  const int size = std::min(model.size(), draft.size());
  if (std::max(model.size(), draft.size()) - size > kMaxPadding) {
    fail(ErrorCode::kBadInput,
         "the draft model has a vocabulary of {} tokens, and the model one of {}", draft.size(),
         model.size());
  }
  for (Token token = 0; token < size; ++token) {
    if (model.piece(token) == draft.piece(token) || model.is_control(token) ||
        draft.is_control(token))
      continue;
    if (token >= size - kMaxPadding && size > 4 * kMaxPadding) continue;
    fail(ErrorCode::kBadInput,
         "the draft model has another vocabulary: token {} is '{}' there, and '{}' in the model",
         token, printable(draft.piece(token)), printable(model.piece(token)));
  }
  return size;
}

class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(const Model& model, Backend& backend, const Plan& plan)
      : draft_(plan.draft),
        vocabulary_(shared_vocabulary(model.tokenizer, draft_->tokenizer)),
        cost_(drafting_cost(draft_->graph.program, model.graph.program)),
        executor_(backend.load(draft_->graph.program, plan.draft_limits)),
        scheduler_(plan.draft_limits, {widest_window(draft_->graph.program)}) {}

  // Each call gives the draft model just one step to catch up with the sequences' tokens. So a
  // sequence with a long prompt starts drafting late, and does not stall the others.
  void draft(std::span<const DraftRequest> requests, std::optional<double> row_cost) override {
    bool wanted = false;
    for (const auto& [sequence, max_tokens] : requests) {
      const auto [entry, is_new] = mirrors_.try_emplace(sequence);
      Mirror& mirror = entry->second;
      mirror.draft_length = mirror.rate.choose_length(*sequence, max_tokens, {row_cost, cost_});
      if (mirror.draft_length == 0 && !is_new) continue;
      for (size_t i = mirror.tokens.size(); i < sequence->tokens.size(); ++i)
        mirror.tokens.push_back(std::clamp(sequence->tokens[i], 0, vocabulary_ - 1));
      mirror.next_output = static_cast<int>(mirror.tokens.size()) - 1;
      if (is_new) {
        mirror.scope = sequence->scope;  // the draft model has a prefix cache too
        scheduler_.add(mirror);
      }
      wanted = wanted || mirror.computed <= mirror.next_output;
    }
    if (!wanted) return;
    extend_drafts(*executor_, scheduler_, catch_up(), /*drafting=*/false, vocabulary_);
    for (const auto& [sequence, max_tokens] : requests) {
      Mirror& mirror = mirrors_[sequence];
      if (mirror.tokens.size() == sequence->tokens.size()) sequence->draft = mirror.draft;
      mirror.rate.remember_draft(*sequence);
    }
    for (auto& [sequence, mirror] : mirrors_) mirror.draft.clear();
  }

  void forget(const Sequence& sequence) override {
    const auto found = mirrors_.find(&sequence);
    if (found == mirrors_.end()) return;
    scheduler_.remove(found->second);
    mirrors_.erase(found);
  }

 private:
  // The draft model's copy of a sequence. Its `tokens` never include unverified draft tokens.
  struct Mirror : Sequence {
    AcceptanceRate rate;
    int draft_length = 0;
  };

  // Runs one step of the draft model over tokens that it has not seen. Returns a request for each
  // of its copies of the sequences that has caught up, and so has its first draft token.
  std::vector<DraftRequest> catch_up() {
    Scheduler::Step& step = scheduler_.plan();
    if (step.sequences.empty()) return {};
    step.batch.wants_logits = false;
    const StepResult result = executor_->run(step.batch);
    scheduler_.commit();
    std::vector<DraftRequest> started;
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      auto& mirror = static_cast<Mirror&>(*step.outputs[i].sequence);
      if (mirror.draft_length == 0 || result.argmax[i] < 0 || result.argmax[i] >= vocabulary_)
        continue;
      mirror.draft.push_back(result.argmax[i]);
      started.push_back({&mirror, mirror.draft_length});
    }
    return started;
  }

  const std::shared_ptr<const Model> draft_;
  const int vocabulary_;
  const double cost_;
  std::unique_ptr<Executor> executor_;
  Scheduler scheduler_;
  std::map<const Sequence*, Mirror> mirrors_;
};

}  // namespace

std::unique_ptr<Drafter> make_mtp_drafter(const Program& program, Executor& executor,
                                          Scheduler& scheduler) {
  return std::make_unique<MtpDrafter>(program, executor, scheduler);
}

std::unique_ptr<Drafter> make_model_drafter(const Model& model, Backend& backend,
                                            const Plan& plan) {
  return std::make_unique<ModelDrafter>(model, backend, plan);
}

}  // namespace onebit

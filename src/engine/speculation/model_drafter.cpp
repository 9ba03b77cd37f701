// The drafters that run a network: a small model of its own, or the model's drafting head. Both
// guess greedily, on rows that the scheduler never records.

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/log.h"
#include "engine/speculation/drafter.h"

namespace onebit {
namespace {

constexpr double kPriorChance = 0.7;
constexpr double kPriorWeight = 4;
constexpr double kMemory =
    0.96;  // for each step, so that a drafter that has stopped paying is tried again
constexpr double kStepCost = 0.03;  // of any step, however small its network

// How often one sequence's guesses have been right.
class Record {
 public:
  int choose_length(const Sequence& sequence, int most, DraftCosts costs) {
    tried_ *= kMemory;
    right_ *= kMemory;
    for (size_t i = 0; i < guessed_.size() && position_ + i < sequence.tokens.size(); ++i) {
      ++tried_;
      if (guessed_[i] != sequence.tokens[position_ + i]) break;
      ++right_;
    }
    guessed_.clear();
    return best_draft_length(
        std::vector(most, (right_ + kPriorWeight * kPriorChance) / (tried_ + kPriorWeight)), costs);
  }

  void note(const Sequence& sequence) {
    guessed_ = sequence.draft;
    position_ = sequence.tokens.size();
  }

 private:
  double tried_ = 0;
  double right_ = 0;
  std::vector<int32_t> guessed_;
  size_t position_ = 0;
};

double guess_cost(const Program& drafter, const Program& model) {
  return kStepCost + static_cast<double>(weight_bytes_per_token(drafter)) /
                         static_cast<double>(weight_bytes_per_token(model));
}

// Extends each sequence's draft to its wish, a row at a time from its first position that is not
// computed.
void guess_ahead(Executor& executor, Scheduler& scheduler, std::span<const Drafter::Wish> wishes,
                 bool drafting, int vocabulary) {
  std::vector<int> rows;
  for (const auto& [sequence, most] : wishes) {
    const int missing = most - static_cast<int>(sequence->draft.size());
    rows.push_back(missing > 0 ? scheduler.begin_drafting(*sequence, missing) : 0);
  }
  for (int step = 0;; ++step) {
    Batch batch{.wants_logits = false, .drafting = drafting};
    std::vector<size_t> owners;
    for (size_t i = 0; i < wishes.size(); ++i) {
      if (step >= rows[i]) continue;
      const Sequence& sequence = *wishes[i].sequence;
      const auto row = static_cast<int>(owners.size());
      const int32_t slot =
          step == 0 || sequence.slots_out.empty() ? sequence.recent.slot : sequence.slots_out[0];
      batch.tokens.push_back(sequence.draft.empty() ? sequence.tokens.back()
                                                    : sequence.draft.back());
      batch.sequences.push_back({row, 1, sequence.computed + step, sequence.pages,
                                 sequence.recent.window_pages, slot, sequence.slots_out});
      batch.output_rows.push_back(row);
      owners.push_back(i);
    }
    if (owners.empty()) break;
    const StepResult result = executor.run(batch);
    for (size_t row = 0; row < owners.size(); ++row) {
      if (const int32_t token = result.argmax[row]; token >= 0 && token < vocabulary) {
        wishes[owners[row]].sequence->draft.push_back(token);
      } else {
        rows[owners[row]] = 0;
      }
    }
  }
  for (const Drafter::Wish& wish : wishes) scheduler.end_drafting(*wish.sequence);
}

class HeadDrafter final : public Drafter {
 public:
  HeadDrafter(const Program& program, Executor& executor, Scheduler& scheduler)
      : executor_(executor),
        scheduler_(scheduler),
        cost_(guess_cost(part_of(program, true), program)),
        vocabulary_(program.values[program.logits].width) {}

  void draft(std::span<const Wish> wishes, std::optional<double> row_cost) override {
    std::vector<Wish> chosen;
    for (const auto& [sequence, most] : wishes)
      chosen.push_back(
          {sequence, records_[sequence].choose_length(*sequence, most, {row_cost, cost_})});
    guess_ahead(executor_, scheduler_, chosen, true, vocabulary_);
    for (const Wish& wish : wishes) records_[wish.sequence].note(*wish.sequence);
  }

  void forget(const Sequence& sequence) override { records_.erase(&sequence); }

 private:
  Executor& executor_;
  Scheduler& scheduler_;
  const double cost_;
  const int vocabulary_;
  std::map<const Sequence*, Record> records_;
};

// Models of one family often differ in their padding and in the names of unused control tokens.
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
        cost_(guess_cost(draft_->graph.program, model.graph.program)),
        executor_(backend.load(draft_->graph.program, plan.draft_limits)),
        scheduler_(plan.draft_limits, {widest_window(draft_->graph.program)}) {}

  // It takes one step to catch up, so a long prompt delays only its own drafts.
  void draft(std::span<const Wish> wishes, std::optional<double> row_cost) override {
    bool wanted = false;
    for (const auto& [sequence, most] : wishes) {
      const auto [entry, is_new] = mirrors_.try_emplace(sequence);
      Mirror& mirror = entry->second;
      mirror.wish = mirror.record.choose_length(*sequence, most, {row_cost, cost_});
      if (mirror.wish == 0 && !is_new) continue;
      for (size_t i = mirror.tokens.size(); i < sequence->tokens.size(); ++i)
        mirror.tokens.push_back(std::min(sequence->tokens[i], vocabulary_ - 1));
      mirror.next_output = static_cast<int>(mirror.tokens.size()) - 1;
      if (is_new) scheduler_.add(mirror);
      wanted = wanted || mirror.computed <= mirror.next_output;
    }
    if (!wanted) return;
    guess_ahead(*executor_, scheduler_, catch_up(), false, vocabulary_);
    for (const auto& [sequence, most] : wishes) {
      Mirror& mirror = mirrors_[sequence];
      if (mirror.tokens.size() == sequence->tokens.size()) sequence->draft = mirror.draft;
      mirror.record.note(*sequence);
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
  // A sequence as the draft model has it: only tokens that the model has confirmed.
  struct Mirror : Sequence {
    Record record;
    int wish = 0;
  };

  // Gives the mirrors that now have their first guess.
  std::vector<Wish> catch_up() {
    Scheduler::Step& step = scheduler_.plan();
    if (step.sequences.empty()) return {};
    step.batch.wants_logits = false;
    const StepResult result = executor_->run(step.batch);
    scheduler_.commit();
    std::vector<Wish> started;
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      auto& mirror = static_cast<Mirror&>(*step.outputs[i].sequence);
      if (mirror.wish == 0 || result.argmax[i] < 0 || result.argmax[i] >= vocabulary_) continue;
      mirror.draft.push_back(result.argmax[i]);
      started.push_back({&mirror, mirror.wish});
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

std::unique_ptr<Drafter> make_head_drafter(const Program& program, Executor& executor,
                                           Scheduler& scheduler) {
  return std::make_unique<HeadDrafter>(program, executor, scheduler);
}

std::unique_ptr<Drafter> make_model_drafter(const Model& model, Backend& backend,
                                            const Plan& plan) {
  return std::make_unique<ModelDrafter>(model, backend, plan);
}

}  // namespace onebit

#pragma once

// Speculative decoding. A drafter guesses the next few tokens of each sequence that is decoding,
// and the next step checks them all at once. Every token is still sampled from the model's own
// logits, and a guess is kept only if it is that token, so neither the distribution nor a seed's
// text changes.

#include <memory>
#include <optional>
#include <span>

#include "cache/scheduler.h"
#include "engine/core/model.h"
#include "engine/core/plan.h"

namespace onebit {

// In plain steps of the same sequences, per token that such a step gives.
struct DraftCosts {
  std::optional<double> row;  // of checking one guess; without it, guesses count as free
  double guess = 0;           // of making one
};

// How many guesses pay best, if chances[i] is that of guess i being right when those before it are.
int best_draft_length(std::span<const double> chances, DraftCosts costs);

// Learns what a further row costs. Where a row's bits depend on its batch it keeps to a fixed
// figure, so that the same requests always make the same batches.
class RowCost {
 public:
  RowCost(const Program& program, bool measures);

  void record(int rows, double seconds);  // of a step in which one sequence decoded
  double among(int sequences) const;      // as DraftCosts::row

 private:
  bool measures_;
  double cost_;
  double plain_seconds_ = 0;
  int steps_since_plain_ = 0;
};

class Drafter {
 public:
  struct Wish {
    Sequence* sequence;
    int most;
  };

  virtual ~Drafter() = default;

  // Fills each sequence's draft, perhaps with nothing. `row_cost` is as in DraftCosts.
  virtual void draft(std::span<const Wish> wishes, std::optional<double> row_cost) = 0;
  virtual void forget(const Sequence& sequence) = 0;
};

std::unique_ptr<Drafter> make_lookup_drafter();

// The model's own drafting head, on the executor and the scheduler that run the model.
std::unique_ptr<Drafter> make_head_drafter(const Program& program, Executor& executor,
                                           Scheduler& scheduler);

// Plan::draft, which it loads. Throws if its vocabulary is not the model's.
std::unique_ptr<Drafter> make_model_drafter(const Model& model, Backend& backend, const Plan& plan);

}  // namespace onebit

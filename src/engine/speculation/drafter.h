#pragma once

// Speculative decoding. A drafter proposes the next few tokens of each decoding sequence, and the
// next step verifies them all at once. Every token is still sampled from the model's own logits,
// and a draft token is accepted only if it equals that sample, so neither the distribution nor the
// text for a given seed changes.

#include <memory>
#include <optional>
#include <span>

#include "cache/scheduler.h"
#include "engine/core/model.h"
#include "engine/core/plan.h"

namespace onebit {

// The time that each draft token adds to a step, as a fraction of a decode step with no drafts.
struct DraftCosts {
  std::optional<double> row;  // to verify it; if unset, draft tokens count as free
  double drafting = 0;        // to produce it
};

// Returns the draft length with the most expected tokens per unit of time, which may be 0.
// acceptance[i] is the probability that draft token i is accepted if all before it are.
int best_draft_length(std::span<const double> acceptance, DraftCosts costs);

// Estimates DraftCosts::row, the cost of one more row in a decode step.
class RowCost {
 public:
  // Without `measures`, record() is ignored and the estimate stays fixed. That is for devices whose
  // results depend on the batch, where the same requests must always form the same batches to be
  // reproducible.
  RowCost(const Program& program, bool measures);

  // Learns from the duration of a step in which a single sequence decoded `rows` rows.
  void record(int rows, double seconds);
  // The cost of giving each of this many decoding sequences one more row, as a fraction of their
  // step with no draft tokens.
  double for_batch_of(int sequences) const;

 private:
  bool measures_;
  double cost_;                 // of one more row, relative to a step of one row
  double one_row_seconds_ = 0;  // a moving average of one-row steps' time; 0 until one is seen
  int steps_since_one_row_ = 0;
};

struct DraftRequest {
  Sequence* sequence;
  int max_tokens;
};

class Drafter {
 public:
  virtual ~Drafter() = default;

  // Fills each sequence's `draft`, which may stay empty. `row_cost` is the time to verify one draft
  // token, as a fraction of a decode step; if it is unset, drafts get their full length.
  virtual void draft(std::span<const DraftRequest> requests, std::optional<double> row_cost) = 0;
  // Frees what the drafter keeps for a sequence that has finished or whose context has shifted.
  virtual void forget(const Sequence& sequence) = 0;
};

// Drafts by n-gram lookup in the sequence's own tokens.
std::unique_ptr<Drafter> make_lookup_drafter();

// Drafts with the model's multi-token prediction head, on the model's own executor and scheduler.
std::unique_ptr<Drafter> make_mtp_drafter(const Program& program, Executor& executor,
                                          Scheduler& scheduler);

// Loads the draft model, Plan::draft, and drafts with it. Throws if its vocabulary is not that of
// `model`.
std::unique_ptr<Drafter> make_model_drafter(const Model& model, Backend& backend, const Plan& plan);

}  // namespace onebit

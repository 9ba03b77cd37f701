#include "engine/speculation/drafter.h"

#include <algorithm>

namespace onebit {
namespace {

constexpr double kMinSpeedup = 1.08;  // the estimates are rough, so a small gain is not worth a try
constexpr double kDenseRowCost = 0.25;
constexpr double kExpertsRowCost = 0.5;  // higher, since each row reads experts of its own
constexpr double kMinRowCost = 0.02;
// Steps slow down as the context grows, so the measured time of a one-row step is no longer used
// once this many longer steps have followed it.
constexpr int kMaxBaselineAge = 32;

// One update of an exponential moving average over about `steps` samples.
double moving_average(double average, double sample, int steps) {
  return average + (sample - average) / steps;
}

}  // namespace

int best_draft_length(std::span<const double> acceptance, DraftCosts costs) {
  if (!costs.row) return static_cast<int>(acceptance.size());
  int best = 0;
  double best_speedup = kMinSpeedup;
  double all_accepted = 1;
  double expected_tokens = 1;
  for (int length = 1; length <= std::ssize(acceptance); ++length) {
    all_accepted *= acceptance[length - 1];
    expected_tokens += all_accepted;
    const double step_cost = 1 + length * (*costs.row + costs.drafting);
    if (const double speedup = expected_tokens / step_cost; speedup > best_speedup) {
      best = length;
      best_speedup = speedup;
    }
  }
  return best;
}

RowCost::RowCost(const Program& program, bool measures) : measures_(measures) {
  const bool has_experts = std::ranges::any_of(
      program.nodes, [](const Node& node) { return std::holds_alternative<Experts>(node.op); });
  cost_ = has_experts ? kExpertsRowCost : kDenseRowCost;
}

void RowCost::record(int rows, double seconds) {
  if (!measures_) return;
  if (rows == 1) {
    const double capped = std::min(seconds, 2 * one_row_seconds_);  // limits an outlier's effect
    one_row_seconds_ =
        one_row_seconds_ == 0 ? seconds : moving_average(one_row_seconds_, capped, 4);
    steps_since_one_row_ = 0;
    // A high cost stops drafting, and with it all measuring, so it must decay by itself.
    if (cost_ > kDenseRowCost) cost_ = moving_average(cost_, kDenseRowCost, 512);
  } else if (one_row_seconds_ > 0 && ++steps_since_one_row_ < kMaxBaselineAge) {
    const double measured = (seconds / one_row_seconds_ - 1) / (rows - 1);
    cost_ = moving_average(cost_, std::clamp(measured, kMinRowCost, 1.0), 6);
  }
}

double RowCost::for_batch_of(int sequences) const {
  const double step_without_drafts = 1 + cost_ * (sequences - 1);
  return cost_ * sequences / step_without_drafts;
}

}  // namespace onebit

#include "engine/speculation/drafter.h"

#include <algorithm>

namespace onebit {
namespace {

constexpr double kMinGain = 1.08;  // estimates are rough, and a plain step is the safer bet
constexpr double kDenseRowCost = 0.25;
constexpr double kExpertsRowCost = 0.5;  // each row brings experts of its own

}  // namespace

int best_draft_length(std::span<const double> chances, DraftCosts costs) {
  if (!costs.row) return static_cast<int>(chances.size());
  int best = 0;
  double best_gain = kMinGain;
  double chance = 1;
  double tokens = 1;
  for (int length = 1; length <= std::ssize(chances); ++length) {
    chance *= chances[length - 1];
    tokens += chance;
    if (const double gain = tokens / (1 + length * (*costs.row + costs.guess)); gain > best_gain) {
      best = length;
      best_gain = gain;
    }
  }
  return best;
}

RowCost::RowCost(const Program& program, bool measures) : measures_(measures) {
  const bool routed = std::ranges::any_of(
      program.nodes, [](const Node& node) { return std::holds_alternative<Experts>(node.op); });
  cost_ = routed ? kExpertsRowCost : kDenseRowCost;
}

void RowCost::record(int rows, double seconds) {
  if (!measures_) return;
  if (rows == 1) {
    plain_seconds_ =
        plain_seconds_ == 0
            ? seconds
            : plain_seconds_ + (std::min(seconds, 2 * plain_seconds_) - plain_seconds_) / 4;
    steps_since_plain_ = 0;
    cost_ -= std::max(0.0, cost_ - kDenseRowCost) /
             512;  // so that a slow moment does not end drafting for good
  } else if (plain_seconds_ > 0 &&
             ++steps_since_plain_ < 32) {  // steps slow down as the context grows
    cost_ += (std::clamp((seconds / plain_seconds_ - 1) / (rows - 1), 0.02, 1.0) - cost_) / 6;
  }
}

double RowCost::among(int sequences) const {
  return cost_ * sequences / (1 + cost_ * (sequences - 1));
}

}  // namespace onebit

#include "backends/cpu/tasks/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace onebit::cpu {
namespace {

constexpr float kTaken = -std::numeric_limits<float>::infinity();

// Returns the index of the greatest score, the first if several tie, and marks it as taken.
int take_best(float* selection_scores, int count) {
  const auto best = static_cast<int>(std::max_element(selection_scores, selection_scores + count) -
                                     selection_scores);
  selection_scores[best] = kTaken;
  return best;
}

// Group-limited routing, as in DeepSeek-V3: keeps the best groups_used groups of experts, and sets
// the other experts' scores to minus infinity.
void rule_out_groups(const Routing& routing, float* selection_scores, int count) {
  const int size = count / routing.groups;
  float totals[kMaxExperts];
  float members[kMaxExperts];
  for (int group = 0; group < routing.groups; ++group) {
    const float* first = selection_scores + group * size;
    std::partial_sort_copy(first, first + size, members, members + routing.group_merit,
                           std::greater());
    totals[group] = std::accumulate(members, members + routing.group_merit, 0.0F);
  }
  for (int i = 0; i < routing.groups_used; ++i) take_best(totals, routing.groups);
  for (int group = 0; group < routing.groups; ++group) {
    if (totals[group] != kTaken) std::fill_n(selection_scores + group * size, size, kTaken);
  }
}

}  // namespace

void route(const Routing& routing, const float* logits, int count, const float* bias,
           const float* expert_scales, float* out) {
  float* weights = out + routing.used;
  const auto finite = [](float value) { return std::isfinite(value); };
  if (!std::all_of(logits, logits + count, finite) ||
      (bias != nullptr && !std::all_of(bias, bias + count, finite))) {
    std::iota(out, weights, 0.0F);
    std::fill_n(weights, routing.used, std::numeric_limits<float>::quiet_NaN());
    return;
  }
  float scores[kMaxExperts];
  if (routing.scoring == Routing::Scoring::kSigmoid) {
    for (int i = 0; i < count; ++i) scores[i] = 1 / (1 + std::exp(-logits[i]));
  } else {
    const float top = *std::max_element(logits, logits + count);
    float total = 0;
    for (int i = 0; i < count; ++i) total += scores[i] = std::exp(logits[i] - top);
    for (int i = 0; i < count; ++i) scores[i] /= total;
  }

  float selection_scores[kMaxExperts];
  for (int i = 0; i < count; ++i)
    selection_scores[i] = bias != nullptr ? scores[i] + bias[i] : scores[i];
  if (routing.groups > 1) rule_out_groups(routing, selection_scores, count);
  float total = 0;
  for (int i = 0; i < routing.used; ++i) {
    const int expert = take_best(selection_scores, count);
    out[i] = static_cast<float>(expert);
    total += weights[i] = scores[expert];
  }
  const float factor = routing.scale / (routing.normalise ? std::max(total, 0x1p-14F) : 1);
  for (int i = 0; i < routing.used; ++i) {
    weights[i] *=
        expert_scales != nullptr ? factor * expert_scales[static_cast<int>(out[i])] : factor;
  }
}

}  // namespace onebit::cpu

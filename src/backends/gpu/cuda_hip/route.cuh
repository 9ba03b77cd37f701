#pragma once

// The router of a mixture of experts: one warp chooses a token's experts from its logits.

#include "backends/gpu/args/experts.h"
#include "backends/gpu/cuda_hip/activations.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// A warp-wide argmax over sort keys. Lane l owns entries l, l + 32 and so on. A key of 0 is
// excluded.
struct Best {
  uint32_t key = 0;
  int index = 0;

  // Finds the largest key in [first, end). Ties go to the lowest index.
  ONEBIT_DEVICE Best(const uint32_t* keys, int first, int end) {
#pragma unroll 4
    for (int i = first + (lane_index() - first & kLanes - 1); i < end; i += kLanes) {
      if (keys[i] > key) key = keys[i], index = i;
    }
    const uint32_t own = key;
    key = warp_max(own);
    index = ~warp_max(own == key ? ~static_cast<uint32_t>(index) : 0U);
  }
};

ONEBIT_DEVICE uint32_t key_of(float value) { return max(ordered_bits(value), 1U); }

// Turns the logits in `scores` into scores, and computes sort keys. Returns 0, or NaN if a logit is
// not finite.
ONEBIT_DEVICE float find_scores(const RouteArgs& args, float* scores, uint32_t* keys) {
  uint32_t top = 0;
  float poison = 0;
#pragma unroll 4
  for (int i = lane_index(); i < args.experts; i += kLanes) {
    const float logit = scores[i];
    poison += logit * 0;
    top = max(top, ordered_bits(logit));
  }
  const float greatest = from_ordered_bits(warp_max(top));
  float total = 0;
#pragma unroll 4
  for (int i = lane_index(); i < args.experts; i += kLanes) {
    scores[i] = args.softmax ? expf(scores[i] - greatest) : 1 / (1 + expf(-scores[i]));
    total += scores[i];
  }
  const float factor = args.softmax ? 1 / warp_sum(total) : 1;
#pragma unroll 4
  for (int i = lane_index(); i < args.experts; i += kLanes) {
    scores[i] *= factor;
    keys[i] = key_of(scores[i] + (args.bias != nullptr ? args.bias[i] : 0));
  }
  return warp_sum(poison);
}

// Group-limited routing: zeroes the sort keys of the experts outside the best groups. `spare` is
// room for a copy of `keys`.
ONEBIT_DEVICE void choose_groups(const RouteArgs& args, uint32_t* keys, uint32_t* spare,
                                 uint32_t* merits) {
  const int size = args.experts / args.groups;
  for (int i = lane_index(); i < args.experts; i += kLanes) spare[i] = keys[i];
  for (int group = 0; group < args.groups; ++group) {
    float merit = 0;
    for (int i = 0; i < args.group_merit; ++i) {
      const Best best(spare, group * size, (group + 1) * size);
      merit += from_ordered_bits(best.key);
      if (best.index % kLanes == lane_index()) spare[best.index] = 0;
    }
    if (group % kLanes == lane_index()) merits[group] = key_of(merit);
  }
  for (int i = 0; i < args.groups_used; ++i) {
    const Best best(merits, 0, args.groups);
    if (best.index % kLanes == lane_index()) merits[best.index] = 0;
  }
  sync_warp();
  for (int i = lane_index(); i < args.experts; i += kLanes) {
    if (merits[i / size] != 0) keys[i] = 0;
  }
}

// Lane l returns the expert with the l-th largest key, for l below `used`. Lane l holds the keys of
// experts kHeld * l and up. Ties go to the lowest.
template <int kHeld>
ONEBIT_DEVICE int rank_experts(uint32_t (&held)[kHeld], int used) {
  const int first = lane_index() * kHeld;
  int chosen = 0;
#pragma unroll 1
  for (int rank = 0; rank < used; ++rank) {
    uint32_t own = 0;
#pragma unroll
    for (const uint32_t key : held) own = max(own, key);
    const uint32_t top = warp_max(own);
    uint32_t inverted = 0;
#pragma unroll
    for (int i = kHeld - 1; i >= 0; --i) inverted = held[i] == top ? ~(first + i) : inverted;
    const int best = ~warp_max(inverted);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held[i] = first + i == best ? 0 : held[i];
    if (rank == lane_index()) chosen = best;
  }
  return chosen;
}

// Lane l returns the l-th expert chosen. `keys` is shared memory of three words for each expert,
// which starts with the sort keys and is overwritten.
ONEBIT_DEVICE int choose_experts(const RouteArgs& args, uint32_t* keys) {
  if (args.groups > 1) choose_groups(args, keys, keys + args.experts, keys + 2 * args.experts);
  int chosen = 0;
#pragma unroll 1
  for (int i = 0; i < args.used; ++i) {
    const Best best(keys, 0, args.experts);
    if (best.index % kLanes == lane_index()) keys[best.index] = 0;
    if (i == lane_index()) chosen = best.index;
  }
  return chosen;
}

// The weight of this lane's chosen expert, from its score.
ONEBIT_DEVICE float routing_weight(const RouteArgs& args, int chosen, float score) {
  float weight = lane_index() < args.used ? score : 0;
  if (args.normalise) weight /= fmaxf(warp_sum(weight), 0x1p-14F);
  return weight * args.scale * (args.expert_scales != nullptr ? args.expert_scales[chosen] : 1);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

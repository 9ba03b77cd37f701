#version 460
// The MoE router: picks a token's experts with one subgroup, and writes their ids and then their
// weights. Lane l owns entries l, l + SUBGROUP and so on of each array. Grid: rows.

#define ARGS RouteArgs
#include "common.glsl"

layout(constant_id = 3) const uint EXPERTS = 128;

shared float scores[EXPERTS];
shared uint chosen[32];
// Sort keys, where 0 is excluded: the experts', a copy of those, and the groups'.
shared uint keys[3 * EXPERTS];
const uint COPY = EXPERTS, MERITS = 2 * EXPERTS;

uint key_of(float value) { return max(ordered_bits(value), 1); }

// Finds the greatest key from `first` to `end` of the array at `list`, and excludes it. Returns the
// key and its index. Ties go to the lowest index.
uvec2 take_best(uint list, uint first, uint end) {
  uvec2 best = uvec2(0, first);
  for (uint i = first + (LANE - first) % SUBGROUP; i < end; i += SUBGROUP) {
    if (keys[list + i] > best.x) best = uvec2(keys[list + i], i);
  }
  const uint key = subgroupMax(best.x);
  const uint index = subgroupMin(best.x == key ? best.y : ~0U);
  if (index % SUBGROUP == LANE) keys[list + index] = 0;
  return uvec2(key, index);
}

// Excludes the experts outside the best groups.
void choose_groups() {
  const uint size = EXPERTS / args.groups;
  for (uint i = LANE; i < EXPERTS; i += SUBGROUP) keys[COPY + i] = keys[i];
  for (uint group = 0; group < args.groups; ++group) {
    float merit = 0;
    for (uint i = 0; i < args.group_merit; ++i)
      merit += from_ordered_bits(take_best(COPY, group * size, (group + 1) * size).x);
    if (group % SUBGROUP == LANE) keys[MERITS + group] = key_of(merit);
  }
  for (uint i = 0; i < args.groups_used; ++i) take_best(MERITS, 0, args.groups);
  barrier();
  for (uint i = LANE; i < EXPERTS; i += SUBGROUP) {
    if (keys[MERITS + i / size] != 0) keys[i] = 0;
  }
}

void main() {
  const uint row = gl_WorkGroupID.x;
  if (row >= word(args.count)) return;
  uint top = 0;
  bool finite = true;
  [[unroll]] for (uint first = 0; first < EXPERTS; first += SUBGROUP) {
    const uint i = min(first + LANE, EXPERTS - 1);
    const float logit = load(args.logits + row * stride_of(EXPERTS) + i);
    if (first + LANE < EXPERTS) scores[i] = logit;
    finite = is_finite(logit) && finite;
    top = max(top, ordered_bits(logit));
  }
  const float greatest = from_ordered_bits(subgroupMax(top));
  finite = subgroupAll(finite);
  float total = 0;
  for (uint i = LANE; i < EXPERTS; i += SUBGROUP) {
    scores[i] = args.softmax != 0 ? exp(scores[i] - greatest) : sigmoid(scores[i]);
    total += scores[i];
  }
  const float factor = args.softmax != 0 ? 1 / subgroupAdd(total) : 1;
  for (uint i = LANE; i < EXPERTS; i += SUBGROUP) {
    scores[i] *= factor;
    keys[i] = key_of(scores[i] + (args.bias != 0 ? load(args.bias + i) : 0));
  }
  if (args.groups > 1) choose_groups();
  for (uint i = 0; i < args.used; ++i) {
    const uint expert = take_best(0, 0, EXPERTS).y;
    if (LANE == 0) chosen[i] = expert;
  }
  barrier();
  total = 0;
  for (uint i = LANE; i < args.used; i += SUBGROUP) total += scores[chosen[i]];
  const float scale = args.scale / (args.normalise != 0 ? max(subgroupAdd(total), 1.0 / 16384) : 1);
  const uint to = args.to + row * stride_of(2 * args.used);
  for (uint i = LANE; i < args.used; i += SUBGROUP) {
    const float own = args.expert_scales != 0 ? load(args.expert_scales + chosen[i]) : 1;
    store(to + i, float(chosen[i]));
    store_word(to + args.used + i,
               finite ? floatBitsToUint(scores[chosen[i]] * scale * own) : 0x7FC00000U);
  }
}

#version 460
// RMS norm and layer norm of each group of columns, with what NormArgs fuses after it. A group
// takes a subgroup or, if WIDE, the workgroup. Grid: rows, runs of groups.

#define ARGS NormArgs
#include "common.glsl"

layout(constant_id = 3) const bool WIDE = false;
const uint LANES = WIDE ? THREADS : SUBGROUP;

shared float sums[SUBGROUPS];

float group_sum(float value) {
  value = subgroupAdd(value);
  if (!WIDE) return value;
  barrier();
  if (LANE == 0) sums[THREAD / SUBGROUP] = value;
  barrier();
  value = 0;
  UNROLL_ON_HARDWARE(i, SUBGROUPS) value += sums[i];
  return value;
}

void main() {
  const uint first = (gl_WorkGroupID.y * (THREADS / LANES) + THREAD / LANES) * args.group;
  if (gl_WorkGroupID.x >= word(args.count) || first >= args.width) return;
  const uint row = gl_WorkGroupID.x * stride_of(args.width);
  const uint source = args.order != 0 ? uint(load(args.order + first)) : first;
  const uint from = args.from + row + source;
  float mean = 0;
  if (args.centred != 0) {
    for (uint i = THREAD % LANES; i < args.group; i += LANES) mean += load(from + i);
    mean = group_sum(mean) / args.group;
  }
  float square = 0;
  for (uint i = THREAD % LANES; i < args.group; i += 4 * LANES) {
    [[unroll]] for (uint j = 0; j < 4 * LANES; j += LANES) {
      const float x = load(from + min(i + j, args.group - 1)) - mean;
      square += i + j < args.group ? x * x : 0;
    }
  }
  const float factor = inversesqrt(group_sum(square) / args.group + args.epsilon);
  for (uint i = THREAD % LANES; i < args.group; i += LANES) {
    float value = (load(from + i) - mean) * factor * load(args.weights + i);
    if (args.bias != 0) value += load(args.bias + i);
    if (args.column_weights != 0) value *= load(args.column_weights + first + i);
    if (args.other != 0) {
      const float other = load(args.other + row + source + i);
      value = args.activation == kNoGate ? value + other : value * activate(args.activation, other);
    }
    store(args.to + row + first + i, value);
  }
}

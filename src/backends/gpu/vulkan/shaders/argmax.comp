#version 460
// Argmax over rows of logits, in two passes. Ties go to the lowest token id, and a logit that is
// not finite gives -1. Grid: rows; parts of the vocabulary, or 1 in the second pass.

#define ARGS TopArgs
#include "common.glsl"

shared uvec2 bests[SUBGROUPS];

// A candidate is a logit's ordered bits and its token id.
uvec2 better(uvec2 a, uvec2 b) { return b.x > a.x || (b.x == a.x && b.y < a.y) ? b : a; }

void main() {
  const uint row = gl_WorkGroupID.x;
  if (row >= word(kStepAt + 1)) return;
  const uint finalists = args.finalists + 2 * row * args.parts;
  uvec2 best = uvec2(0, ~0U);
  if (args.results == 0) {
    for (uint first = (gl_WorkGroupID.y * THREADS + THREAD) * 4; first < args.width;
         first += args.parts * THREADS * 4) {
      const vec4 logits = load4(args.logits + row * stride_of(args.width) + first);
      [[unroll]] for (uint i = 0; i < 4; ++i) {
        if (first + i < args.width)
          best =
              better(best, uvec2(is_finite(logits[i]) ? ordered_bits(logits[i]) : ~0U, first + i));
      }
    }
  } else {
    for (uint i = THREAD; i < args.parts; i += THREADS)
      best = better(best, In2(address(finalists + 2 * i)).v);
  }
  const uint key = subgroupMax(best.x);
  best = uvec2(key, subgroupMin(best.x == key ? best.y : ~0U));
  if (LANE == 0) bests[THREAD / SUBGROUP] = best;
  barrier();
  if (THREAD != 0) return;
  UNROLL_ON_HARDWARE(i, SUBGROUPS) best = better(best, bests[i]);
  if (args.results == 0) {
    At2(address(finalists + 2 * gl_WorkGroupID.y)).v = best;
  } else {
    At1(args.results + 4 * row).v = best.x == ~0U ? ~0U : best.y;
  }
}

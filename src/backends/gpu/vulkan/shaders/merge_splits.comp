#version 460
// Merges the splits of decode attention. Eight lanes share the splits of four dimensions.
// Grid: heads, rows, runs of dimensions.

#define ARGS AttentionArgs
#include "common.glsl"
#include "kv_cache.glsl"

void main() {
  const uvec4 run = run_at(args.runs, gl_WorkGroupID.y);
  if (run.y == 0) return;
  const uint head = gl_WorkGroupID.x;
  const uint dimension = (gl_WorkGroupID.z * THREADS + THREAD) / 8 * 4;
  const uint first =
      args.partials + (gl_WorkGroupID.y * HEADS + head) * args.splits * (VALUE_SIZE + 4);
  float top = kMasked;
  float total = 0;
  vec4 sum = vec4(0);
  for (uint split = THREAD % 8; split < args.splits; split += 8) {
    const uint at = first + split * (VALUE_SIZE + 4);
    const vec2 own = load4(at + VALUE_SIZE).xy;
    const vec2 fades = exp2(vec2(top, own.x) - max(top, own.x));
    top = max(top, own.x);
    total = total * fades.x + own.y * fades.y;
    sum = sum * fades.x + load4(at + min(dimension, VALUE_SIZE)) * fades.y;
  }
  float greatest = top;
  [[unroll]] for (uint apart = 1; apart < 8; apart *= 2)
    greatest = max(greatest, subgroupShuffleXor(greatest, apart));
  const float fade = exp2(top - greatest);
  total = lane_sum(total * fade, 8);
  [[unroll]] for (uint i = 0; i < 4; ++i)
    sum[i] = lane_sum(sum[i] * fade, 8);
  if (THREAD % 8 == 0) write_output(run.x, head, dimension, sum / total);
}

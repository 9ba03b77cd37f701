#version 460
// The top k of rows of logits, in two passes, so that the host need not download them all. It
// compares 64-bit keys: the logit's ordered bits, then the inverted token id. A radix search finds
// the k-th key, one bit at a time. Grid: rows; parts of the vocabulary, or 1 in the second pass.

#define ARGS TopArgs
#include "common.glsl"

const uint EACH = kTopKeys / THREADS;

shared uint tallies[65];  // a count for each bit, then the number of keys kept

// A key's low word is in x.
bool at_least(uvec2 key, uvec2 other) {
  return key.y == other.y ? key.x >= other.x : key.y > other.y;
}

void main() {
  const uint row = gl_WorkGroupID.x;
  if (row >= word(kStepAt + 1)) return;
  const uint count = word(kStepAt + 5);
  const uint64_t finalists = address(args.finalists + 2 * row * args.parts * count);
  uvec2 keys[EACH];  // 0 stands for no token
  [[unroll]] for (uint i = 0; i < EACH; ++i) {
    if (args.results == 0) {
      const uint id = (i * args.parts + gl_WorkGroupID.y) * THREADS + THREAD;
      const float logit = load(args.logits + row * stride_of(args.width) + min(id, args.width - 1));
      keys[i] = id < args.width ? uvec2(~id, ordered_bits(logit)) : uvec2(0);
    } else {
      const uint index = i * THREADS + THREAD;
      keys[i] = index < args.parts * count ? In2(finalists + 8 * index).v : uvec2(0);
    }
  }
  if (THREAD < 65) tallies[THREAD] = 0;
  barrier();
  uvec2 threshold = uvec2(0);
  [[dont_unroll]] for (int bit = 63; bit >= 0; --bit) {
    const uvec2 trial = threshold | uvec2(bit < 32, bit >= 32) << bit % 32;
    uint above = 0;
    [[unroll]] for (uint i = 0; i < EACH; ++i)
      above += at_least(keys[i], trial) ? 1 : 0;
    above = subgroupAdd(above);
    if (LANE == 0) atomicAdd(tallies[bit], above);
    barrier();
    if (tallies[bit] >= count) threshold = trial;
    if (tallies[bit] == count) break;
  }
  const uint64_t to =
      args.results == 0 ? finalists + 8 * gl_WorkGroupID.y * count : args.results + 8 * row * count;
  [[unroll]] for (uint i = 0; i < EACH; ++i) {
    const uvec2 key = keys[i];
    if (!at_least(key, threshold) || key == uvec2(0)) continue;
    At2(to + 8 * atomicAdd(tallies[64], 1)).v =
        args.results == 0 ? key : uvec2(~key.x, floatBitsToUint(from_ordered_bits(key.y)));
  }
  barrier();
  if (THREAD >= tallies[64] && THREAD < count) At2(to + 8 * THREAD).v = uvec2(0);
}

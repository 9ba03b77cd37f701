#version 460
// Reads a buffer of zeros once, to measure memory bandwidth.

#define ARGS ReadArgs
#include "common.glsl"

void main() {
  uvec4 seen = uvec4(0);
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    const uint vector = (gl_WorkGroupID.x * 8 + i) * THREADS + THREAD;
    seen |= In4(args.data + uint64_t(min(vector, args.vectors - 1)) * 16).v;
  }
  if (seen != uvec4(0)) At4(args.data).v = seen;  // so that the loads are not optimised away
}

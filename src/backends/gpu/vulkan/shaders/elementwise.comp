#version 460
// The ops in which each output needs no reduction over a row; args.h lists them.
// Grid: rows, runs of columns.

#define ARGS ElementwiseArgs
#include "common.glsl"

float mix_experts(uint row, uint column) {
  const uint routes = args.list + row * stride_of(2 * args.size);
  float sum = 0;
  for (uint first = 0; first < args.size; first += 8) {
    [[unroll]] for (uint i = 0; i < 8; ++i) {
      const uint job = min(first + i, args.size - 1);
      const float result = load(args.a + (row * args.size + job) * args.a_stride + column);
      const float term = load(routes + args.size + job) * result;
      const bool known = load(routes + job) < args.step;
      sum += first + i < args.size && known ? term : 0;
    }
  }
  return args.b != 0 ? load(args.b + row * args.b_stride + column) + sum : sum;
}

float compute(uint row, uint column) {
  const uint a = args.a + row * args.a_stride;
  const uint b = args.b + row * args.b_stride;
  if (args.operation == kAdd) return load(a + column) + load(b + column);
  if (args.operation == kMix) return mix_experts(row, column);
  if (args.operation == kSelect)
    return load(args.a + word(args.list + row) * args.a_stride + column);
  if (args.operation == kGather) {
    const uint source = uint(load(args.list + column));
    return load(source < args.size ? a + source : b + source - args.size);
  }
  if (args.operation == kGate) {
    const float gate = load(a + column / args.size * args.step + column % args.size);
    return activate(args.activation, gate) * load(b + column);
  }
  float value = args.to_scale * activate(args.activation, args.a_scale * load(a + column));
  if (args.weights != 0) value *= load(args.weights + column);
  return args.bias != 0 ? value + load(args.bias + column) : value;
}

void main() {
  const uint row = gl_WorkGroupID.x;
  const uint column = gl_WorkGroupID.y * THREADS + THREAD;
  if (row < word(args.count) * args.per_row && column < args.width)
    store(args.to + row * stride_of(args.width) + column, compute(row, column));
}

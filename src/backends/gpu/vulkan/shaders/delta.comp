#version 460
// The gated delta rule. Eight lanes hold one column of a head's state in registers while the tokens
// pass, so on the device the state is [value head][value][key]. The workgroup stages the normalised
// queries and keys of several tokens at a time. Grid: runs of columns, sequences, value heads.

#define ARGS DeltaArgs
#include "common.glsl"
#include "state.glsl"

layout(constant_id = 3) const uint KEY_SIZE = 128;  // a multiple of 4
const uint EACH = (KEY_SIZE + 31) / 32;             // vectors of a lane
const uint COLUMNS = THREADS / 8;
const uint TOKENS = KEY_SIZE > 128 ? COLUMNS / 4 : COLUMNS / 2;

shared vec4 staged[TOKENS * 2 * EACH * 8];  // each token's query, then its key
shared float values[TOKENS * COLUMNS];
shared vec2 gates[TOKENS];  // the state's decay, and beta

void stage(uint first_row, uint rows, uint head) {
  const uint keys = args.key_heads * KEY_SIZE;
  const uint stride = stride_of(2 * keys + args.value_heads * args.value_size);
  const uint team = THREAD / 8;
  const uint from = args.qkv + (first_row + min(team / 2, rows - 1)) * stride + team % 2 * keys +
                    head % args.key_heads * KEY_SIZE;
  vec4 own[EACH];
  [[unroll]] for (uint i = 0; i < EACH; ++i)
    own[i] = load4_within(from, (i * 8 + THREAD % 8) * 4, KEY_SIZE);
  for (uint i = THREAD; i < rows * COLUMNS; i += THREADS) {
    const uint column = min(gl_WorkGroupID.x * COLUMNS + i % COLUMNS, args.value_size - 1);
    values[i] = load(args.qkv + (first_row + i / COLUMNS) * stride + 2 * keys +
                     head * args.value_size + column);
  }
  if (THREADS - 1 - THREAD < rows) {
    const uint at = (first_row + THREADS - 1 - THREAD) * stride_of(args.value_heads) + head;
    const float rate = softplus(load(args.alpha + at) + load(args.alpha_bias + head));
    gates[THREADS - 1 - THREAD] =
        vec2(exp(load(args.decay + head) * rate), sigmoid(load(args.beta + at)));
  }
  float square = 0;
  [[unroll]] for (uint i = 0; i < EACH; ++i)
    square += dot(own[i], own[i]);
  const float factor = inversesqrt(lane_sum(square, 8) + args.epsilon);
  if (team >= 2 * rows) return;
  [[unroll]] for (uint i = 0; i < EACH; ++i)
    staged[(team * EACH + i) * 8 + THREAD % 8] = own[i] * factor;
}

void main() {
  const Sequence sequence = find_sequence();
  if (sequence.rows == 0) return;
  const uint head = gl_WorkGroupID.z;
  const uint lane = THREAD % 8;
  const uint column = gl_WorkGroupID.x * COLUMNS + THREAD / 8;
  const bool live = column < args.value_size;
  const uint first_element = (head * args.value_size + column) * KEY_SIZE + lane * 4;
  vec4 state[EACH];
  [[unroll]] for (uint i = 0; i < EACH; ++i) {
    const bool stored = live && sequence.slot_in != kNoSlot && i * 32 + lane * 4 < KEY_SIZE;
    state[i] = stored ? uintBitsToFloat(At4(state_at(sequence.slot_in, first_element + i * 32)).v)
                      : vec4(0);
  }
  for (uint first = 0; first < sequence.rows; first += TOKENS) {
    const uint rows = min(TOKENS, sequence.rows - first);
    if (first > 0) barrier();
    stage(sequence.row + first, rows, head);
    barrier();
    for (uint t = 0; t < rows; ++t) {
      vec4 key[EACH];
      vec4 sum = vec4(0);
      [[unroll]] for (uint i = 0; i < EACH; ++i) {
        key[i] = staged[((2 * t + 1) * EACH + i) * 8 + lane];
        state[i] *= gates[t].x;
        sum += state[i] * key[i];
      }
      const float recalled = lane_sum(dot(sum, vec4(1)), 8);
      const float change = gates[t].y * (values[t * COLUMNS + THREAD / 8] - recalled);
      sum = vec4(0);
      [[unroll]] for (uint i = 0; i < EACH; ++i) {
        state[i] += change * key[i];
        sum += state[i] * staged[(2 * t * EACH + i) * 8 + lane];
      }
      const float result = lane_sum(dot(sum, vec4(1)), 8) * inversesqrt(float(KEY_SIZE));
      const uint row = sequence.row + first + t;
      if (live && lane == 0)
        store(args.to + row * stride_of(args.value_heads * args.value_size) +
                  head * args.value_size + column,
              result);
      if (first + t < sequence.first_saved || !live) continue;
      const uint slot = row_info(row, kSlot);
      [[unroll]] for (uint i = 0; i < EACH; ++i) {
        if (i * 32 + lane * 4 < KEY_SIZE)
          At4(state_at(slot, first_element + i * 32)).v = floatBitsToUint(state[i]);
      }
    }
  }
}

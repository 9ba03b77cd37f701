#version 460
// Mamba's selective scan. Eight lanes hold one channel's state in registers while the tokens pass,
// so on the device the state is [channel][state element]. Grid: runs of channels, sequences.

#define ARGS ScanArgs
#include "common.glsl"
#include "state.glsl"

layout(constant_id = 3) const uint STATE_SIZE = 16;
layout(constant_id = 4) const bool ONE_DECAY = false;  // one for each head (Mamba 2)
const uint EACH = (STATE_SIZE + 7) / 8;

void main() {
  const Sequence sequence = find_sequence();
  if (sequence.rows == 0) return;
  const uint channels = args.heads * args.head_size;
  const bool live = gl_GlobalInvocationID.x / 8 < channels;
  const uint channel = min(gl_GlobalInvocationID.x / 8, channels - 1);
  const uint lane = THREAD % 8;
  const uint head = channel / args.head_size;
  const uint group = head / (args.heads / args.groups) * STATE_SIZE;
  const float step_bias = args.step_bias != 0 ? load(args.step_bias + head) : 0;
  const float skip = load(args.skip + head);
  float state[EACH];
  float decay[EACH];
  [[unroll]] for (uint i = 0; i < EACH; ++i) {
    const uint n = min(i * 8 + lane, STATE_SIZE - 1);
    state[i] = load_state(sequence.slot_in, channel * STATE_SIZE + n);
    decay[i] = load(args.decay + (ONE_DECAY ? head : head * STATE_SIZE + n));
  }
  for (uint t = 0; t < sequence.rows; ++t) {
    const uint row = sequence.row + t;
    const float x = load(args.x + row * args.x_stride + channel);
    const float rate = softplus(load(args.step + row * stride_of(args.heads) + head) + step_bias);
    const float delta = rate < args.min_step ? args.min_step : rate;
    const uint64_t b = address(args.b + row * args.b_stride + group + lane);
    const uint64_t c = address(args.c + row * args.c_stride + group + lane);
    float sum = 0;
    [[unroll]] for (uint i = 0; i < EACH; ++i) {
      if (STATE_SIZE % 8 != 0 && i * 8 + lane >= STATE_SIZE) continue;
      state[i] = exp(delta * decay[ONE_DECAY ? 0 : i]) * state[i] +
                 delta * x * uintBitsToFloat(In1(b + i * 32).v);
      sum += uintBitsToFloat(In1(c + i * 32).v) * state[i];
    }
    float result = lane_sum(sum, 8) + skip * x;
    const uint at = row * stride_of(channels) + channel;
    if (args.gate != 0) result *= activate(kSilu, load(args.gate + at));
    if (live && lane == 0) store(args.to + at, result);
    if (t < sequence.first_saved || !live) continue;
    const uint slot = row_info(row, kSlot);
    [[unroll]] for (uint i = 0; i < EACH; ++i) {
      if (i * 8 + lane < STATE_SIZE)
        store_state(slot, channel * STATE_SIZE + i * 8 + lane, state[i]);
    }
  }
}

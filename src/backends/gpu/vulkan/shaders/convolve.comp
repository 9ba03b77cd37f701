#version 460
// Causal depthwise convolution. A thread takes one channel of a run of rows. The first run's thread
// alone touches the state, which it may overwrite. Grid: runs of channels, sequences, runs of rows.

#define ARGS ConvolveArgs
#include "common.glsl"
#include "state.glsl"

layout(constant_id = 3) const uint TAPS = 4;

void main() {
  const Sequence sequence = find_sequence();
  const uint channel = gl_GlobalInvocationID.x;
  const uint share = max(TAPS, ceil_div(sequence.rows, gl_NumWorkGroups.z));
  const uint first = gl_WorkGroupID.z * share;
  if (first >= sequence.rows || channel >= args.channels) return;
  const uint stride = stride_of(args.channels);
  const uint column = sequence.row * stride + channel;
  const float bias = args.bias != 0 ? load(args.bias + channel) : 0;
  float taps[TAPS];
  float window[TAPS];  // the last inputs, oldest first
  [[unroll]] for (uint i = 0; i < TAPS; ++i)
    taps[i] = load(args.weights + channel * TAPS + i);
  [[unroll]] for (uint i = 1; i < TAPS; ++i) {
    window[i] = first == 0 ? load_state(sequence.slot_in, (i - 1) * args.channels + channel)
                           : load(args.from + column + (first + i - TAPS) * stride);
  }
  const uint end = min(first + share, sequence.rows);
  for (uint row = first; row < end; ++row) {
    [[unroll]] for (uint i = 1; i < TAPS; ++i)
      window[i - 1] = window[i];
    window[TAPS - 1] = load(args.from + column + row * stride);
    float sum = bias;
    [[unroll]] for (uint i = 0; i < TAPS; ++i)
      sum += taps[i] * window[i];
    store(args.to + column + row * stride, activate(args.activation, sum));
    if (first > 0 || row < sequence.first_saved) continue;
    const uint slot = row_info(sequence.row + row, kSlot);
    [[unroll]] for (uint i = 1; i < TAPS; ++i)
      store_state(slot, (i - 1) * args.channels + channel, window[i]);
  }
  if (first > 0) return;
  for (uint row = max(end, sequence.first_saved); row < sequence.rows; ++row) {
    const uint slot = row_info(sequence.row + row, kSlot);
    for (uint i = 1; i < TAPS; ++i) {
      store_state(slot, (i - 1) * args.channels + channel,
                  load(args.from + column + (row + 1 + i - TAPS) * stride));
    }
  }
}

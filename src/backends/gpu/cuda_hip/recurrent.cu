// The causal convolution and Mamba's selective scan. Both walk a sequence's tokens in order with
// their state in registers: [taps - 1][channel] for the convolution, and [channel][state_size] for
// the scan.
// head_scan.cu has a faster scan for Mamba-2's shapes.
//
// The thread that reads a state element is the one that saves it, so a sequence may save into the
// slot that it started from.

#include "backends/gpu/args/recurrent.h"
#include "backends/gpu/cuda_hip/activations.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

// One channel's most recent inputs, the newest last.
struct Window {
  static constexpr int kSize = kConvolveTaps - 1;
  float inputs[kSize];

  ONEBIT_DEVICE void push(float input) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) inputs[i] = i + 1 < kSize ? inputs[i + 1] : input;
  }
};

struct Channel {
  const ConvolveArgs& args;
  const SequenceInfo& sequence;
  int channel;

  ONEBIT_DEVICE float input(int t) const {
    return load_fresh(row_of(args.in, sequence.row + t) + channel);
  }

  ONEBIT_DEVICE float* saved(int slot, int age) const {
    return row_of(args.slots.states, slot) + (args.taps - 1 - age) * args.channels + channel;
  }

  // The channel's inputs before the step's token t. t must be 0, where they come from the saved
  // state, or at least Window::kSize.
  ONEBIT_DEVICE Window window_at(int t) const {
    Window window{};
#pragma unroll
    for (int age = 1; age <= Window::kSize; ++age) {
      if (age < args.taps && (t > 0 || sequence.slot_in >= 0))
        window.inputs[Window::kSize - age] =
            t > 0 ? input(t - age) : load_fresh(saved(sequence.slot_in, age));
    }
    return window;
  }

  ONEBIT_DEVICE void convolve(Window window, const float (&weights)[kConvolveTaps], int first,
                              int end) const {
    constexpr int kTogether = 8;
    const float bias = args.bias != nullptr ? args.bias[channel] : 0;
#pragma unroll 1
    for (; first < end; first += kTogether) {
      float inputs[kTogether];
#pragma unroll
      for (int t = 0; t < kTogether; ++t) inputs[t] = input(min(first + t, end - 1));
#pragma unroll
      for (int t = 0; t < kTogether; ++t) {
        if (first + t >= end) break;
        float sum = bias;
#pragma unroll
        for (int i = 0; i < kConvolveTaps; ++i)
          sum += weights[i] * (i < Window::kSize ? window.inputs[i] : inputs[t]);
        row_of(args.out, sequence.row + first + t)[channel] =
            args.activation == Combine::kSilu ? silu(sum) : activated(args.activation, sum);
        window.push(inputs[t]);
      }
    }
  }

  // Saves the convolution state after each token that has a state slot. `window` holds the inputs
  // before token 0.
  ONEBIT_DEVICE void save_states(Window window) const {
    int t = 0;
    if (sequence.first_saved >= Window::kSize) t = sequence.first_saved, window = window_at(t);
    for (; t < sequence.rows; ++t) {
      window.push(input(t));
      const int slot = args.slots.rows[sequence.row + t].slot;
#pragma unroll
      for (int age = 1; age <= Window::kSize; ++age) {
        if (slot >= 0 && age < args.taps) *saved(slot, age) = window.inputs[Window::kSize - age];
      }
    }
  }
};

// Grid: runs of channels, sequences, runs of rows. Only the first run of rows touches the state.
__global__ void convolve(ONEBIT_ARGS(ConvolveArgs) args) {
  const SequenceInfo sequence = args.slots.sequences[blockIdx.y];
  const Channel own{args, sequence, static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x)};
  const int each =
      max(kConvolveTaps, static_cast<int>((sequence.rows + gridDim.z - 1) / gridDim.z));
  const int first = blockIdx.z * each;
  const bool live = own.channel < args.channels && first < sequence.rows;
  let_next_kernel_start();
  float weights[kConvolveTaps];
#pragma unroll
  for (int i = 0; i < kConvolveTaps; ++i) {
    const int tap = i + args.taps - kConvolveTaps;
    weights[i] = live && tap >= 0 ? args.weights[own.channel * args.taps + tap] : 0;
  }
  wait_for_earlier_kernels();
  if (!live) return;
  const Window window = own.window_at(first);
  own.convolve(window, weights, first, min(first + each, sequence.rows));
  if (first == 0) own.save_states(window);
}

// One row's inputs to a lane of the scan.
template <int kEach>
struct ScanInputs {
  float x;
  float step;
  float gate;
  float b[kEach];
  float c[kEach];
};

// Scans one channel with kScanLanes lanes, each of which holds every kScanLanes-th state element.
template <int kEach>
ONEBIT_DEVICE void scan_channel(const ScanArgs& args, const SequenceInfo& sequence) {
  const int channels = args.heads * args.head_size;
  const int own = (blockIdx.x * blockDim.x + threadIdx.x) / kScanLanes;
  // Lanes past the last channel join the shuffles, but write nothing.
  const int channel = min(own, channels - 1);
  const int head = channel / args.head_size;
  const int part = threadIdx.x % kScanLanes;
  const int first = head / (args.heads / args.groups) * args.state_size + part;
  const auto has = [&](int i) { return part + i * kScanLanes < args.state_size; };
  const auto saved = [&](int slot, int i) {
    return row_of(args.slots.states, slot) + channel * args.state_size + part + i * kScanLanes;
  };
  const auto load = [&](int row) {
    ScanInputs<kEach> in{load_fresh(row_of(args.x, row) + channel),
                         load_fresh(row_of(args.step, row) + head)};
    if (args.gate.data != nullptr) in.gate = load_fresh(row_of(args.gate, row) + channel);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      in.b[i] = has(i) ? load_fresh(row_of(args.b, row) + first + i * kScanLanes) : 0;
      in.c[i] = has(i) ? load_fresh(row_of(args.c, row) + first + i * kScanLanes) : 0;
    }
    return in;
  };
  float state[kEach];
  float decay[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    state[i] = has(i) && sequence.slot_in >= 0 ? load_fresh(saved(sequence.slot_in, i)) : 0;
    decay[i] =
        has(i)
            ? args.decay[args.one_decay ? head : head * args.state_size + part + i * kScanLanes] *
                  kLog2E
            : 0;
  }
  const float step_bias = args.step_bias != nullptr ? args.step_bias[head] : 0;
  const float skip = args.skip[head];
  wait_for_earlier_kernels();
  ScanInputs<kEach> next = load(sequence.row);
#pragma unroll 1
  for (int t = 0; t < sequence.rows; ++t) {
    const ScanInputs<kEach> in = next;
    next = load(sequence.row + min(t + 1, sequence.rows - 1));
    const float soft = softplus(in.step + step_bias);
    const float step = soft < args.min_step ? args.min_step : soft;
    const int slot =
        t >= sequence.first_saved && own < channels ? args.slots.rows[sequence.row + t].slot : -1;
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      state[i] = fast_exp2(step * decay[i]) * state[i] + step * in.x * in.b[i];
      sum += state[i] * in.c[i];
      if (slot >= 0 && has(i)) *saved(slot, i) = state[i];
    }
#pragma unroll
    for (int mask = 1; mask < kScanLanes; mask *= 2) sum += from_lane_xor(sum, mask);
    const float gate = args.gate.data != nullptr ? silu(in.gate) : 1;
    if (part == 0 && own < channels)
      row_of(args.out, sequence.row + t)[channel] = (sum + skip * in.x) * gate;
  }
}

// Grid: runs of channels, sequences.
ONEBIT_KERNEL(256, 1) scan(ONEBIT_ARGS(ScanArgs) args) {
  const SequenceInfo sequence = args.slots.sequences[blockIdx.y];
  let_next_kernel_start();
  if (sequence.rows == 0) return wait_for_earlier_kernels();
  if (args.state_size <= kScanLanes) return scan_channel<1>(args, sequence);
  if (args.state_size <= 8 * kScanLanes) return scan_channel<8>(args, sequence);
  scan_channel<kMaxScanState / kScanLanes>(args, sequence);
}

}  // namespace

void register_recurrent(KernelTable& table) {
  table[Kernel::kConvolve] = entry(convolve);
  table[Kernel::kScan] = entry(scan);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

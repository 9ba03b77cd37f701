#pragma once

// The resident kernel's tasks with a recurrent state, which arrives through the ring: the gated
// delta net (delta.cu has the algorithm) and Mamba's scan.

#include "backends/gpu/cuda_hip/activations.cuh"
#include "backends/gpu/cuda_hip/resident/worker.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

constexpr int kDeltaPieceBytes = kDeltaNetSize * kDeltaNetSize * 4 / kDeltaStatePieces;

ONEBIT_DEVICE float4 silu(float4 v) { return {silu(v.x), silu(v.y), silu(v.z), silu(v.w)}; }

// Warp w holds keys 8w to 8w + 7 of the head's state, and lane l values 4l to 4l + 3. In addition,
// warps 0 to 2 convolve the query, key and value, warp 3 computes the gates, and warp 4 the output.
class ResidentDeltaNet {
 public:
  ONEBIT_DEVICE ResidentDeltaNet(Worker& worker, const DeltaNetTask& task)
      : worker_(worker), task_(task), shared_(at<Shared>(worker.work())), lane_(lane_index()) {}

  ONEBIT_DEVICE void run() {
    const int warp = worker_.warp;
    const int slot = control().step.row.slot;
    load_state();
    float4 recent[kTail];  // in warps 0 to 2, the convolution's next state
    float4 weights{};
    if (warp < 3) {
      convolve(recent);
    } else if (warp == 3) {
      compute_gates();
    } else if (warp == 4) {
      weights = load_columns(task_.norm.weights, lane_ * 4, kDeltaNetSize);
      weights = times(weights, silu(worker_.receive<float4>(task_.gate + lane_ * 4)));
    }
    sync_workers();

    const float* queries = reinterpret_cast<const float*>(shared_.heads[0]) + warp * kKeys;
    const float* keys = reinterpret_cast<const float*>(shared_.heads[1]) + warp * kKeys;
    float4 by_key{};
    float4 by_query{};
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      by_key = plus_times(by_key, state_[i], keys[i]);
      by_query = plus_times(by_query, state_[i], queries[i]);
    }
    shared_.sums[0][warp][lane_] = by_key;
    shared_.sums[1][warp][lane_] = by_query;
    sync_workers();
    if (warp == 4) write_output(weights);
    sync_workers();
    if (slot < 0) return;

    auto* saved = reinterpret_cast<float4*>(task_.state + slot_offset(slot, task_.state_stride)) +
                  warp * kKeys * kLanes + lane_;
#pragma unroll
    for (int i = 0; i < kKeys; ++i)
      saved[i * kLanes] =
          plus_times(scaled(state_[i], shared_.gates.x), shared_.change[lane_], keys[i]);
    // The value heads of one key head share the query's and the key's convolution states, so the
    // last of them to have read those saves the new ones.
    const bool saves =
        warp == 2 || (warp < 2 && any_lane(lane_ == 0 && atomicInc(counter(), task_.sharers - 1) ==
                                                             task_.sharers - 1));
    if (!saves) return;
#pragma unroll
    for (int i = 0; i < kTail; ++i) *conv_state(slot, i) = recent[i];
  }

 private:
  static constexpr int kKeys = kDeltaNetSize / kWorkerWarps;
  static constexpr int kTail = kDeltaNetTaps - 1;

  struct Shared {
    float4 heads[3][kLanes];
    float4 sums[2][kWorkerWarps][kLanes];  // the state times the key, and times the query
    float4 change[kLanes];
    float2 gates;  // the decay and the write strength
  };
  static_assert(sizeof(Shared) <= kSmallWorkBytes);

  static ONEBIT_DEVICE size_t slot_offset(size_t slot, int stride) { return slot * stride; }

  ONEBIT_DEVICE unsigned* counter() const {
    return reinterpret_cast<unsigned*>(task_.counters) + worker_.warp;
  }

  ONEBIT_DEVICE float4* conv_state(int slot, int age) const {
    return reinterpret_cast<float4*>(task_.conv_states[worker_.warp] +
                                     slot_offset(slot, task_.conv_stride) + age * task_.channels) +
           lane_;
  }

  ONEBIT_DEVICE void load_state() {
    constexpr int kPieceWarps = kWorkerWarps / kDeltaStatePieces;
    if (control().step.slot_in < 0) return;
#pragma unroll 1
    for (int piece = 0; piece < kDeltaStatePieces; ++piece) {
      const int offset = worker_.skip_piece(kDeltaPieceBytes);
      if (piece == worker_.warp / kPieceWarps) {
        worker_.wait_for_ring(worker_.ring.position);
        const auto* own = reinterpret_cast<const float4*>(shared_bytes() + offset) +
                          worker_.warp % kPieceWarps * kKeys * kLanes + lane_;
#pragma unroll
        for (int i = 0; i < kKeys; ++i) state_[i] = own[i * kLanes];
      }
      worker_.release_pieces();
    }
  }

  ONEBIT_DEVICE void convolve(float4 (&recent)[kTail]) const {
    const int part = worker_.warp;
    const int slot = control().step.slot_in;
    float4 taps[4];  // for each of this lane's channels
    float4 old[kTail];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      taps[i] = reinterpret_cast<const float4*>(task_.taps[part])[lane_ * 4 + i];
#pragma unroll
    for (int i = 0; i < kTail; ++i) old[i] = slot >= 0 ? load_fresh(conv_state(slot, i)) : float4{};
    const float4 in = worker_.receive<float4>(task_.inputs[part] + lane_ * 4);
    const float4 v = silu({dot(taps[0], {old[0].x, old[1].x, old[2].x, in.x}),
                           dot(taps[1], {old[0].y, old[1].y, old[2].y, in.y}),
                           dot(taps[2], {old[0].z, old[1].z, old[2].z, in.z}),
                           dot(taps[3], {old[0].w, old[1].w, old[2].w, in.w})});
    const float squares = (warp_sum(dot(v, v)) + task_.epsilon) * (part == 0 ? kDeltaNetSize : 1);
    shared_.heads[part][lane_] = part < 2 ? scaled(v, rsqrtf(squares)) : v;
    recent[0] = old[1], recent[1] = old[2], recent[2] = in;
  }

  ONEBIT_DEVICE void compute_gates() const {
    const float decay = *task_.decay;
    const float bias = *task_.alpha_bias;
    float raw[2];
    worker_.receive(raw, [](int) { return true; }, [&](int i) { return task_.raw_gates[i]; });
    if (lane_ == 0) shared_.gates = {expf(decay * softplus(raw[0] + bias)), sigmoid(raw[1])};
  }

  ONEBIT_DEVICE float4 total(const float4 (&sums)[kWorkerWarps][kLanes]) const {
    float4 sum = sums[0][lane_];
#pragma unroll 5
    for (int warp = 1; warp < kWorkerWarps; ++warp) sum = plus_times(sum, sums[warp][lane_], 1);
    return sum;
  }

  ONEBIT_DEVICE void write_output(float4 weights) const {
    const float2 gates = shared_.gates;
    const float overlap = warp_sum(dot(shared_.heads[0][lane_], shared_.heads[1][lane_]));
    const float4 change =
        scaled(plus_times(shared_.heads[2][lane_], total(shared_.sums[0]), -gates.x), gates.y);
    const float4 output = plus_times(scaled(total(shared_.sums[1]), gates.x), change, overlap);
    const float factor = rsqrtf(warp_sum(dot(output, output)) / kDeltaNetSize + task_.norm.epsilon);
    worker_.output(task_.out + lane_ * 4, times(scaled(output, factor), weights));
    shared_.change[lane_] = change;
  }

  Worker& worker_;
  const DeltaNetTask& task_;
  Shared& shared_;
  int lane_;
  float4 state_[kKeys] = {};
};

// A few lanes share a channel, and each takes four of its state's elements.
ONEBIT_DEVICE void run_scan(Worker& worker, const ScanTask& task) {
  struct Channel {
    float step;
    float input;    // step * x
    float skipped;  // D * x
    float gate;
    float decay;  // exp(step * A), if a head has one decay
  };
  struct Shared {
    alignas(16) float b_and_c[2][kMaxHeadScanState];
    Channel channels[kMaxScanChannels];
  };
  static_assert(kMaxScanChannels + 2 * kMaxHeadScanState <= kWorkers);
  const ScanArgs& args = task.args;
  Shared& shared = at<Shared>(worker.work());
  const int count = task.end - task.first;
  const int size = args.state_size;
  if (threadIdx.x < count) {
    const int channel = task.first + threadIdx.x;
    const int head = channel / args.head_size;
    const float bias = args.step_bias != nullptr ? args.step_bias[head] : 0;
    const float skip = args.skip[head];
    const float decay = args.one_decay ? args.decay[head] : 0;
    const bool gated = args.gate.data != nullptr;
    const float* const from[3] = {args.x.data + channel, args.step.data + head,
                                  args.gate.data + channel};
    float v[3];
    worker.receive(v, [&](int i) { return i < 2 || gated; }, [&](int i) { return from[i]; });
    const float soft = softplus(v[1] + bias);
    const float step = soft < args.min_step ? args.min_step : soft;
    shared.channels[threadIdx.x] = {step, step * v[0], skip * v[0], gated ? silu(v[2]) : 1,
                                    fast_exp2(step * decay * kLog2E)};
  } else if (const int i = kWorkers - 1 - threadIdx.x; i < 2 * size) {
    const int group = task.first / args.head_size / (args.heads / args.groups);
    const bool is_c = i >= size;
    shared.b_and_c[is_c][i - is_c * size] =
        worker.receive((is_c ? args.c : args.b).data + group * size + i - is_c * size);
  }
  sync_workers();

  int lanes = 1;
  while (4 * lanes < size) lanes *= 2;
  const int element = threadIdx.x % lanes * 4;
  const int slot = control().step.row.slot;
  const bool has_state = control().step.slot_in >= 0;
  const uint8_t* piece = has_state ? worker.next_piece(count * size * 4) : nullptr;
#pragma unroll 2
  for (int first = 0; first < count; first += kWorkers / lanes) {
    const int own = first + threadIdx.x / lanes;
    const Channel channel = shared.channels[min(own, count - 1)];
    float sum = 0;
    if (own < count && element < size) {
      float4 decays{channel.decay, channel.decay, channel.decay, channel.decay};
      if (!args.one_decay) {
        const float* row = args.decay + (task.first + own) / args.head_size * size;
        const float4 a = scaled(load_columns(row, element, size), channel.step * kLog2E);
        decays = {fast_exp2(a.x), fast_exp2(a.y), fast_exp2(a.z), fast_exp2(a.w)};
      }
      const float4 old = has_state ? at<float4>(piece + (own * size + element) * 4) : float4{};
      const float4 state =
          plus_times(times(old, decays), *reinterpret_cast<float4*>(shared.b_and_c[0] + element),
                     channel.input);
      sum = dot(state, *reinterpret_cast<float4*>(shared.b_and_c[1] + element));
      if (slot >= 0) {
        *reinterpret_cast<float4*>(row_of(args.slots.states, slot) + (task.first + own) * size +
                                   element) = state;
      }
    }
    for (int mask = 1; mask < lanes; mask *= 2) sum += from_lane_xor(sum, mask);
    if (own < count && element == 0)
      worker.output(args.out.data + task.first + own, (sum + channel.skipped) * channel.gate);
  }
  worker.release_pieces();
}

}  // namespace onebit::gpu::ONEBIT_BUILD

// Mamba-2's selective scan, in which a head has one decay and its channels share B and C. The state
// is FP32, [channel][state_size], and stays in registers while a sequence's tokens pass.
//
// A block takes 64 channels of one head. Sixteen lanes share four channels, and each holds eight
// state elements of all four, so one load of B or C serves four channels. Tokens pass through
// shared memory in batches of 16, and the next batch loads while one is used.

#include "backends/gpu/args/recurrent.h"
#include "backends/gpu/cuda_hip/activations.cuh"
#include "backends/gpu/cuda_hip/hadamard.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kBatch = kHeadScanThreads / kScanLanes;
constexpr int kVectors = kMaxHeadScanState / 4 / kScanLanes;  // float4s of a channel in one lane
static_assert(kHeadScanChannels == 4 * kScanLanes && kBatch == kScanLanes);

class HeadScan {
 public:
  // One batch of tokens. The output of a channel is (sum + skipped) * gate.
  struct Shared {
    float4 b[kBatch][kVectors][kScanLanes];
    float4 c[kBatch][kVectors][kScanLanes];
    float4 inputs[kBatch][kScanLanes];   // step * x
    float4 skipped[kBatch][kScanLanes];  // D * x
    float4 gates[kBatch][kScanLanes];
    float decays[kBatch];  // exp(step * A)
  };

  ONEBIT_DEVICE HeadScan(const ScanArgs& args, Shared& shared, const SequenceInfo& sequence)
      : args_(args),
        shared_(shared),
        sequence_(sequence),
        team_(threadIdx.x / kScanLanes),
        part_(threadIdx.x % kScanLanes),
        first_channel_(blockIdx.z * args.head_size + blockIdx.x * kHeadScanChannels),
        channels_(args.head_size - blockIdx.x * kHeadScanChannels),
        decay_(args.decay[blockIdx.z] * kLog2E),
        step_bias_(args.step_bias != nullptr ? args.step_bias[blockIdx.z] : 0),
        skip_(args.skip[blockIdx.z]) {}

  ONEBIT_DEVICE void run() {
    for_each_state(sequence_.slot_in,
                   [](float4& own, const float4* saved) { own = load_fresh(saved); });
    wait_for_earlier_kernels();
    load(0);
#pragma unroll 1
    for (int first = 0; first < sequence_.rows; first += kBatch) {
      __syncthreads();
      stage_batch();
      __syncthreads();
      if (first + kBatch < sequence_.rows) load(first + kBatch);
      const int count = min(kBatch, sequence_.rows - first);
      int t = 0;
#pragma unroll 1
      for (; t + 4 <= min(count, sequence_.first_saved - first); t += 4) advance<4>(first, t);
#pragma unroll 1
      for (; t < count; ++t) {
        advance<1>(first, t);
        if (first + t < sequence_.first_saved) continue;
        for_each_state(args_.slots.rows[sequence_.row + first + t].slot,
                       [](float4& own, float4* saved) { *saved = own; });
      }
    }
  }

 private:
  ONEBIT_DEVICE int element_of(int vector) const { return (vector * kScanLanes + part_) * 4; }

  template <class Action>
  ONEBIT_DEVICE void for_each_state(int slot, Action action) {
    if (slot < 0 || team_ * 4 >= channels_) return;
    float* own = row_of(args_.slots.states, slot) + (first_channel_ + team_ * 4) * args_.state_size;
#pragma unroll
    for (int i = 0; i < 4 * kVectors; ++i) {
      const int channel = i / kVectors;
      const int element = element_of(i % kVectors);
      if (element < args_.state_size)
        action(state_[channel][i % kVectors],
               reinterpret_cast<float4*>(own + channel * args_.state_size + element));
    }
  }

  // Each team of sixteen lanes loads one token of the batch.
  ONEBIT_DEVICE void load(int first) {
    const int row = sequence_.row + min(first + team_, sequence_.rows - 1);
    const int group_at = blockIdx.z / (args_.heads / args_.groups) * args_.state_size;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      b_[v] = load_columns(row_of(args_.b, row) + group_at, element_of(v), args_.state_size);
      c_[v] = load_columns(row_of(args_.c, row) + group_at, element_of(v), args_.state_size);
    }
    x_ = load_columns(row_of(args_.x, row) + first_channel_, part_ * 4, channels_);
    if (args_.gate.data != nullptr)
      gate_ = load_columns(row_of(args_.gate, row) + first_channel_, part_ * 4, channels_);
    step_ = load_fresh(row_of(args_.step, row) + blockIdx.z);
  }

  ONEBIT_DEVICE void stage_batch() const {
    const float soft = softplus(step_ + step_bias_);
    const float step = soft < args_.min_step ? args_.min_step : soft;
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      shared_.b[team_][v][part_] = b_[v], shared_.c[team_][v][part_] = c_[v];
    shared_.inputs[team_][part_] = scaled(x_, step);
    shared_.skipped[team_][part_] = scaled(x_, skip_);
    shared_.gates[team_][part_] = args_.gate.data != nullptr ? float4{silu(gate_.x), silu(gate_.y),
                                                                      silu(gate_.z), silu(gate_.w)}
                                                             : float4{1, 1, 1, 1};
    if (part_ == 0) shared_.decays[team_] = fast_exp2(step * decay_);
  }

  // Advances the state by tokens t to t + kTokens - 1 of the batch, and writes their outputs.
  template <int kTokens>
  ONEBIT_DEVICE void advance(int first, int t) {
    float sums[4 * kTokens] = {};  // [token][channel]
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      const float decay = shared_.decays[t + i];
      const float4 input = shared_.inputs[t + i][team_];
      const float inputs[4] = {input.x, input.y, input.z, input.w};
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const float4 b = shared_.b[t + i][v][part_];
        const float4 c = shared_.c[t + i][v][part_];
#pragma unroll
        for (int channel = 0; channel < 4; ++channel) {
          float4& s = state_[channel][v];
          float& sum = sums[i * 4 + channel];
          s = plus_times(scaled(s, decay), b, inputs[channel]);
          sum = fmaf(s.x, c.x, fmaf(s.y, c.y, fmaf(s.z, c.z, fmaf(s.w, c.w, sum))));
        }
      }
    }
    const float sum = sum_each<kScanLanes>(sums);
    if (part_ >= 4 * kTokens || team_ * 4 >= channels_) return;
    const int token = t + part_ / 4;
    const int channel = team_ * 4 + part_ % 4;
    const float skipped = reinterpret_cast<const float*>(shared_.skipped[token])[channel];
    const float gate = reinterpret_cast<const float*>(shared_.gates[token])[channel];
    row_of(args_.out, sequence_.row + first + token)[first_channel_ + channel] =
        (sum + skipped) * gate;
  }

  const ScanArgs& args_;
  Shared& shared_;
  SequenceInfo sequence_;
  int team_;  // which sixteen lanes of the block
  int part_;  // this lane's index in its team of sixteen
  int first_channel_;
  int channels_;  // the head's channels from first_channel_ on
  float decay_;   // A * log2(e)
  float step_bias_;
  float skip_;
  float4 state_[4][kVectors] = {};
  // This lane's share of the next batch, prefetched into registers.
  float4 b_[kVectors];
  float4 c_[kVectors];
  float4 x_;
  float4 gate_{};
  float step_;
};

// Grid: runs of a head's channels, sequences, heads.
ONEBIT_KERNEL(kHeadScanThreads, 2) head_scan(ONEBIT_ARGS(ScanArgs) args) {
  __shared__ HeadScan::Shared shared;
  const SequenceInfo sequence = args.slots.sequences[blockIdx.y];
  let_next_kernel_start();
  if (sequence.rows == 0) return wait_for_earlier_kernels();
  HeadScan(args, shared, sequence).run();
}

}  // namespace

void register_head_scan(KernelTable& table) { table[Kernel::kHeadScan] = entry(head_scan); }

}  // namespace onebit::gpu::ONEBIT_BUILD

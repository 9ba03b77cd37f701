// The gated delta rule (Qwen3.5's linear attention). A head's state S is [key][value] in FP32, and
// stays in registers while a sequence's tokens pass.
//
// With d = beta (v - g S^T k), the new state is g S + k d^T, so the output is g S^T q + (k . q) d.
// Both kernels can therefore multiply the old state by the key and by the query in one pass.

#include "backends/gpu/args/recurrent.h"
#include "backends/gpu/cuda_hip/activations.cuh"
#include "backends/gpu/cuda_hip/inputs.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

ONEBIT_DEVICE float element(const float4& v, int i) {
  return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
}

// Turns a head's raw alpha and beta projections into the decay g and the write strength beta.
struct Gates {
  float decay;
  float bias;

  ONEBIT_DEVICE Gates(const DeltaArgs& args, int head)
      : decay(args.decay[head]), bias(args.alpha_bias[head]) {}
  ONEBIT_DEVICE float2 operator()(float2 raw) const {
    return {expf(decay * softplus(raw.x + bias)), sigmoid(raw.y)};
  }

  static ONEBIT_DEVICE float2 load(const DeltaArgs& args, int row, int head) {
    return {load_fresh(row_of(args.alpha, row) + head), load_fresh(row_of(args.beta, row) + head)};
  }
};

// The prefill kernel. A block takes 32 value columns of one head's state. Eight lanes share two
// columns, and each holds every eighth run of four keys. Tokens pass through shared memory in
// batches, and the next batch loads while one is used.
template <int kKeys>
class DeltaColumns {
 public:
  static constexpr int kBatch = 16;
  static constexpr int kWarpRows = kBatch / (kDeltaThreads / kLanes);
  static constexpr int kFours = kKeys / kLanes;

  struct Shared {
    alignas(16) float queries[kBatch][kKeys];
    alignas(16) float keys[kBatch][kKeys];
    alignas(16) float values[kBatch][kDeltaValues];
    float2 gates[kBatch];
    float overlaps[kBatch];  // k . q
  };

  ONEBIT_DEVICE DeltaColumns(const DeltaArgs& args, Shared& shared, const SequenceInfo& sequence)
      : args_(args),
        shared_(shared),
        sequence_(sequence),
        gates_(args, blockIdx.z),
        warp_(warp_index()),
        column_(blockIdx.x * kDeltaValues + threadIdx.x / 8 * 2) {}

  ONEBIT_DEVICE void run() {
    for_each_state(sequence_.slot_in,
                   [&](float& own, const float* saved) { own = load_fresh(saved); });
    wait_for_earlier_kernels();
    let_next_kernel_start();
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
      for (; kKeys <= 128 && t + 4 <= min(count, sequence_.first_saved - first); t += 4)
        advance_four(first, t);
#pragma unroll 1
      for (; t < count; ++t) {
        const float output = advance(t);
        if (threadIdx.x % 8 < 2) write(first + t, output);
        if (first + t < sequence_.first_saved) continue;
        for_each_state(args_.slots.rows[sequence_.row + first + t].slot,
                       [](float& own, float* saved) { *saved = own; });
      }
    }
  }

 private:
  template <class Action>
  ONEBIT_DEVICE void for_each_state(int slot, Action action) {
    if (slot < 0) return;
    float* head =
        row_of(args_.slots.states, slot) + blockIdx.z * args_.key_size * args_.value_size + column_;
#pragma unroll
    for (int i = 0; i < 8 * kFours; ++i) {
      const int key = i / 8 * kLanes + threadIdx.x % 8 * 4 + i / 2 % 4;
      if (key < args_.key_size && column_ + i % 2 < args_.value_size)
        action(state_[i / 2][i % 2], head + key * args_.value_size + i % 2);
    }
  }

  ONEBIT_DEVICE void load(int first) {
    const int lane = lane_index();
    const int keys_at = args_.key_heads * args_.key_size;
    const int column = blockIdx.x * kDeltaValues + lane;
    const auto row_at = [&](int r) {
      return sequence_.row + min(first + warp_ * kWarpRows + r, sequence_.rows - 1);
    };
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const float* row = row_of(args_.qkv, row_at(r));
      const float* query = row + blockIdx.z % args_.key_heads * args_.key_size + lane;
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        const bool exists = lane + i * kLanes < args_.key_size;
        queries_[r][i] = exists ? load_fresh(query + i * kLanes) : 0;
        keys_[r][i] = exists ? load_fresh(query + keys_at + i * kLanes) : 0;
      }
      values_[r] = column < args_.value_size
                       ? load_fresh(row + 2 * keys_at + blockIdx.z * args_.value_size + column)
                       : 0;
    }
    raw_gates_ = Gates::load(args_, row_at(lane % kWarpRows), blockIdx.z);
  }

  ONEBIT_DEVICE void stage_batch() {
    const int lane = lane_index();
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const int t = warp_ * kWarpRows + r;
      float of_query = 0, of_key = 0, overlap = 0;
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        of_query += queries_[r][i] * queries_[r][i];
        of_key += keys_[r][i] * keys_[r][i];
        overlap += queries_[r][i] * keys_[r][i];
      }
      of_query = rsqrtf((warp_sum(of_query) + args_.epsilon) * args_.key_size);
      of_key = rsqrtf(warp_sum(of_key) + args_.epsilon);
      overlap = warp_sum(overlap) * of_query * of_key;
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        shared_.queries[t][lane + i * kLanes] = queries_[r][i] * of_query;
        shared_.keys[t][lane + i * kLanes] = keys_[r][i] * of_key;
      }
      shared_.values[t][lane] = values_[r];
      if (lane == 0) shared_.overlaps[t] = overlap;
    }
    if (lane < kWarpRows) shared_.gates[warp_ * kWarpRows + lane] = gates_(raw_gates_);
  }

  ONEBIT_DEVICE void write(int t, float output) const {
    const int column = column_ + threadIdx.x % 2;
    if (column < args_.value_size)
      row_of(args_.out, sequence_.row + t)[blockIdx.z * args_.value_size + column] = output;
  }

  // Advances four tokens with no branch between them, so that their instructions interleave. Each
  // pair of lanes writes one token's output. Keys longer than 128 leave too few registers for this.
  ONEBIT_DEVICE void advance_four(int first, int t) {
    const int own = threadIdx.x % 8 / 2;
    float output = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float its = advance(t + i);
      output = i == own ? its : output;
    }
    write(first + t + own, output);
  }

  // Advances the state by token t. Returns the output of the first column in even lanes, and of the
  // second in odd lanes.
  ONEBIT_DEVICE float advance(int t) {
    const int part = threadIdx.x % 8;
    float4 keys[kFours];
    float by_key[2] = {};
    float by_query[2] = {};
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      keys[i] = reinterpret_cast<const float4*>(shared_.keys[t])[i * 8 + part];
      const float4 query = reinterpret_cast<const float4*>(shared_.queries[t])[i * 8 + part];
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        by_key[j % 2] += state_[i * 4 + j / 2][j % 2] * element(keys[i], j / 2);
        by_query[j % 2] += state_[i * 4 + j / 2][j % 2] * element(query, j / 2);
      }
    }
    // Even lanes sum the first column, and odd lanes the second.
    const bool odd = part % 2 == 1;
    float of_key = (odd ? by_key[1] : by_key[0]) + from_lane_xor(odd ? by_key[0] : by_key[1], 1);
    float of_query =
        (odd ? by_query[1] : by_query[0]) + from_lane_xor(odd ? by_query[0] : by_query[1], 1);
#pragma unroll
    for (int mask = 2; mask < 8; mask *= 2)
      of_key += from_lane_xor(of_key, mask), of_query += from_lane_xor(of_query, mask);
    const float2 gates = shared_.gates[t];
    const float own = gates.y * (shared_.values[t][threadIdx.x / 8 * 2 + odd] - gates.x * of_key);
    const float other = from_lane_xor(own, 1);
    const float change[2] = {odd ? other : own, odd ? own : other};
#pragma unroll
    for (int i = 0; i < 8 * kFours; ++i) {
      float& state = state_[i / 2][i % 2];
      state = fmaf(element(keys[i / 8], i / 2 % 4), change[i % 2], gates.x * state);
    }
    return gates.x * of_query + shared_.overlaps[t] * own;
  }

  const DeltaArgs& args_;
  Shared& shared_;
  SequenceInfo sequence_;
  Gates gates_;
  int warp_;
  int column_;  // the first of this lane's two value columns of the state
  float state_[4 * kFours][2] = {};
  // This warp's tokens of the next batch, prefetched into registers.
  float queries_[kWarpRows][kFours];
  float keys_[kWarpRows][kFours];
  float values_[kWarpRows];
  float2 raw_gates_;
};

// Grid: runs of 32 value columns, sequences, value heads.
template <int kKeys>
ONEBIT_KERNEL(kDeltaThreads, 2)
delta(ONEBIT_ARGS(DeltaArgs) args) {
  __shared__ typename DeltaColumns<kKeys>::Shared shared;
  const SequenceInfo sequence = args.slots.sequences[blockIdx.y];
  if (sequence.rows == 0) return wait_for_earlier_kernels();
  DeltaColumns<kKeys>(args, shared, sequence).run();
}

// The fused decode kernel: everything between a delta net's projections, for up to four tokens. A
// block takes one value head. Warp w holds keys 16w to 16w + 15 of the state and lane l values 4l
// to 4l + 3, loaded while the previous kernel runs. In addition, warps 0 to 2 convolve the query,
// key and value, warp 3 computes the gates, and warp 4 + t norms and writes token t.
class DeltaNet {
 public:
  static constexpr int kWarps = kDeltaNetThreads / kLanes;
  static constexpr int kKeys = kDeltaNetSize / kWarps;
  static constexpr int kTail = kDeltaNetTaps - 1;
  static_assert(kDeltaNetSize == 4 * kLanes && kDeltaNetTaps == 4 && kWarps == 4 + kDeltaNetRows);

  struct Shared {
    float4 inputs[3][kTail + kDeltaNetRows][kLanes];  // convolution state, then the new tokens
    float4 taps[3][4][kLanes];               // the filter of each of a lane's four channels
    float4 heads[kDeltaNetRows][3][kLanes];  // the query, key and value
    float4 sums[2][2][kWarps][kLanes];       // [parity of the row][by the key, by the query]
    float2 gates[kDeltaNetRows];
    float4 gate_sums[kDeltaNetRows][kWarps];  // partial alpha, beta and sum of squares
    int slots[kDeltaNetRows];
  };

  ONEBIT_DEVICE DeltaNet(const DeltaNetArgs& args, Shared& shared, const SequenceInfo& sequence)
      : args_(args),
        shared_(shared),
        sequence_(sequence),
        warp_(warp_index()),
        lane_(lane_index()) {}

  ONEBIT_DEVICE void run() {
    const int t_own = warp_ - 4;
    const bool finishes = t_own >= 0 && t_own < sequence_.rows;
    if (warp_ < 3) load_conv_state();
    for (int t = 0; multiplies() && t < sequence_.rows; ++t) multiply_gates(t);
    if (threadIdx.x < sequence_.rows)
      shared_.slots[threadIdx.x] = args_.delta.slots.rows[sequence_.row + threadIdx.x].slot;
    const Gates gates(args_.delta, blockIdx.x);
    const int place = finishes ? find_place() : 0;
    float4 weights =
        finishes ? load_columns(args_.norm.weights, lane_ * 4, kDeltaNetSize) : float4{};
#pragma unroll
    for (int i = 0; i < kKeys; ++i)
      state_[i] = sequence_.slot_in >= 0 ? load_fresh(saved(sequence_.slot_in, i)) : float4{};
    __syncthreads();
    wait_for_earlier_kernels();

    // The value heads of one key head share its convolution state, so the last of them to have read
    // it saves the new one.
    int* counter =
        args_.counters + blockIdx.y * args_.delta.key_heads + blockIdx.x % args_.delta.key_heads;
    const int arrival = threadIdx.x == 0 ? atomicAdd(counter, 1) : 0;
    if (warp_ < 3) {
      convolve();
    } else if (warp_ == 3 && lane_ < sequence_.rows) {
      shared_.gates[lane_] =
          gates(multiplies() ? gather_gates(lane_)
                             : Gates::load(args_.delta, sequence_.row + lane_, blockIdx.x));
    } else if (finishes) {
      const float4 z = load_fresh(own_four(row_of(args_.gate, sequence_.row + t_own), blockIdx.x));
      weights = times(weights, {silu(z.x), silu(z.y), silu(z.z), silu(z.w)});
    }
    __syncthreads();
    float4 output{};
#pragma unroll 1
    for (int t = 0; t < sequence_.rows; ++t) advance(t, t == t_own, output);
    if (finishes) {
      const float factor =
          rsqrtf(warp_sum(dot(output, output)) / kDeltaNetSize + args_.norm.epsilon);
      *own_four(row_of(args_.out, sequence_.row + t_own), place) =
          times(scaled(output, factor), weights);
    }
    if (warp_ == 2) save_conv_state(2);
    if (warp_ == 0 && any_lane(lane_ == 0 && arrival == gridDim.x / args_.delta.key_heads - 1)) {
      if (lane_ == 0) *counter = 0;
      save_conv_state(0), save_conv_state(1);
    }
  }

 private:
  ONEBIT_DEVICE float4* own_four(float* row, int head) const {
    return reinterpret_cast<float4*>(row + head * kDeltaNetSize) + lane_;
  }

  ONEBIT_DEVICE float4* saved(int slot, int key) const {
    return own_four(row_of(args_.delta.slots.states, slot),
                    blockIdx.x * kDeltaNetSize + warp_ * kKeys + key);
  }

  // This block's query (part 0), key (1) or value (2) head, as an index among the convolution's
  // heads.
  ONEBIT_DEVICE int head_of(int part) const {
    return part * args_.delta.key_heads +
           (part < 2 ? blockIdx.x % args_.delta.key_heads : blockIdx.x);
  }

  ONEBIT_DEVICE float4* saved_input(int slot, int part, int index) const {
    return own_four(row_of(args_.convolve.slots.states, slot) + index * args_.convolve.channels,
                    head_of(part));
  }

  // This head's position in the output, after the permutation `order`.
  ONEBIT_DEVICE int find_place() const {
    if (args_.order == nullptr) return blockIdx.x;
    uint32_t place = 0;
    for (int i = lane_; i < gridDim.x; i += kLanes) {
      if (args_.order[i * kDeltaNetSize] == blockIdx.x * kDeltaNetSize) place = i;
    }
    return warp_max(place);
  }

  ONEBIT_DEVICE bool multiplies() const { return args_.gates.input.columns > 0; }

  ONEBIT_DEVICE void multiply_gates(int t) const {
    constexpr int kTogether = 5;
    const Input& input = args_.gates.input;
    float4 sums{};
#pragma unroll 1
    for (int first = threadIdx.x * 4; first < input.columns;
         first += kTogether * kDeltaNetThreads * 4) {
      float4 loaded[kTogether][4];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int column = first + i * kDeltaNetThreads * 4;
        for (int j = 0; j < 2; ++j)
          loaded[i][j] = load_columns(args_.gates.matrices[j].weights + blockIdx.x * input.columns,
                                      column, input.columns);
        loaded[i][2] = load_columns(row_of(input.floats, sequence_.row + t), column, input.columns);
        loaded[i][3] = norm_weights(input, column);
      }
#pragma unroll
      for (const auto& each : loaded) {
        const float4 v = times(each[2], each[3]);
        sums = {sums.x + dot(v, each[0]), sums.y + dot(v, each[1]), sums.z + dot(each[2], each[2])};
      }
    }
    sums = {warp_sum(sums.x), warp_sum(sums.y), warp_sum(sums.z)};
    if (lane_ == 0) shared_.gate_sums[t][warp_] = sums;
  }

  ONEBIT_DEVICE float2 gather_gates(int t) const {
    float4 sums{};
#pragma unroll
    for (const float4& part : shared_.gate_sums[t]) sums = plus_times(sums, part, 1);
    const auto finish = [&](const SkinnyMatrix& matrix, float sum) {
      return sum * norm_factor(args_.gates.input, sums.z) * matrix.scale +
             (matrix.bias != nullptr ? matrix.bias[blockIdx.x] : 0);
    };
    return {finish(args_.gates.matrices[0], sums.x), finish(args_.gates.matrices[1], sums.y)};
  }

  ONEBIT_DEVICE void load_conv_state() const {
    const auto* taps =
        reinterpret_cast<const float4*>(args_.convolve.weights) + head_of(warp_) * kDeltaNetSize;
#pragma unroll
    for (int i = 0; i < 4; ++i) shared_.taps[warp_][i][lane_] = taps[lane_ * 4 + i];
#pragma unroll
    for (int i = 0; i < kTail; ++i) {
      shared_.inputs[warp_][i][lane_] =
          sequence_.slot_in >= 0 ? load_fresh(saved_input(sequence_.slot_in, warp_, i)) : float4{};
    }
  }

  ONEBIT_DEVICE void save_conv_state(int part) const {
    for (int t = sequence_.first_saved; t < sequence_.rows; ++t) {
#pragma unroll
      for (int i = 0; i < kTail; ++i)
        *saved_input(shared_.slots[t], part, i) = shared_.inputs[part][t + 1 + i][lane_];
    }
  }

  ONEBIT_DEVICE void convolve() const {
    auto& inputs = shared_.inputs[warp_];
    float4 loaded[kDeltaNetRows];
#pragma unroll
    for (int t = 0; t < kDeltaNetRows; ++t) {
      const int row = sequence_.row + min(t, sequence_.rows - 1);
      loaded[t] = load_fresh(own_four(row_of(args_.convolve.in, row), head_of(warp_)));
    }
#pragma unroll
    for (int t = 0; t < kDeltaNetRows; ++t) inputs[kTail + t][lane_] = loaded[t];
#pragma unroll 1
    for (int t = 0; t < sequence_.rows; ++t) {
      const float4 a = inputs[t][lane_], b = inputs[t + 1][lane_], c = inputs[t + 2][lane_],
                   d = inputs[t + 3][lane_];
      const auto channel = [&](int i) {
        return silu(dot(shared_.taps[warp_][i][lane_],
                        {element(a, i), element(b, i), element(c, i), element(d, i)}));
      };
      const float4 v{channel(0), channel(1), channel(2), channel(3)};
      const float squares =
          (warp_sum(dot(v, v)) + args_.delta.epsilon) * (warp_ == 0 ? kDeltaNetSize : 1);
      shared_.heads[t][warp_][lane_] = warp_ < 2 ? scaled(v, rsqrtf(squares)) : v;
    }
  }

  ONEBIT_DEVICE float4 total(const float4 (&sums)[kWarps][kLanes]) const {
    float4 sum = sums[0][lane_];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) sum = plus_times(sum, sums[warp][lane_], 1);
    return sum;
  }

  ONEBIT_DEVICE void advance(int t, bool finishes, float4& output) {
    const auto& heads = shared_.heads[t];
    auto& sums = shared_.sums[t % 2];
    const auto of_key = [&](int part, int i) {
      return element(heads[part][warp_ * kKeys / 4 + i / 4], i % 4);
    };
    float4 by_key{};
    float4 by_query{};
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      by_key = plus_times(by_key, state_[i], of_key(1, i));
      by_query = plus_times(by_query, state_[i], of_key(0, i));
    }
    sums[0][warp_][lane_] = by_key;
    sums[1][warp_][lane_] = by_query;
    __syncthreads();
    const float2 gates = shared_.gates[t];
    const float4 change = scaled(plus_times(heads[2][lane_], total(sums[0]), -gates.x), gates.y);
    if (finishes)
      output = plus_times(scaled(total(sums[1]), gates.x), change,
                          warp_sum(dot(heads[0][lane_], heads[1][lane_])));
#pragma unroll
    for (int i = 0; i < kKeys; ++i)
      state_[i] = plus_times(scaled(state_[i], gates.x), change, of_key(1, i));
    if (const int slot = shared_.slots[t]; slot >= 0) {
      float4* to = saved(slot, 0);
#pragma unroll
      for (int i = 0; i < kKeys; ++i) to[i * kLanes] = state_[i];
    }
  }

  const DeltaNetArgs& args_;
  Shared& shared_;
  SequenceInfo sequence_;
  int warp_;
  int lane_;
  float4 state_[kKeys];
};

// Grid: value heads, sequences.
ONEBIT_KERNEL(kDeltaNetThreads, 2) delta_net(ONEBIT_ARGS(DeltaNetArgs) args) {
  __shared__ DeltaNet::Shared shared;
  let_next_kernel_start();
  const SequenceInfo sequence = args.delta.slots.sequences[blockIdx.y];
  if (sequence.rows == 0) return wait_for_earlier_kernels();
  DeltaNet(args, shared, sequence).run();
}

}  // namespace

void register_delta(KernelTable& table) {
  table[Kernel::kDelta128] = entry(delta<128>);
  table[Kernel::kDelta256] = entry(delta<kMaxDeltaKeys>);
  table[Kernel::kDeltaNet] = entry(delta_net);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

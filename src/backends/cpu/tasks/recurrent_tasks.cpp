// Ops that carry a state from token to token: causal convolution, the gated delta rule and Mamba's
// selective scan. A task takes some channels or heads through all the tokens of one sequence.

#include <algorithm>
#include <cmath>

#include "backends/cpu/tasks/frame.h"
#include "backends/cpu/tasks/rows.h"

namespace onebit::cpu {
namespace {

constexpr int kTaskChannels = 256;
constexpr int kScanChannels = 64;

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

struct Share {
  const Batch::Sequence& sequence;
  int part;
};

Share share_of(const Frame& frame, Task task, int parts) {
  return {frame.batch->sequences[task.index / parts], task.index % parts};
}

int sequences(const Frame& frame) { return static_cast<int>(frame.batch->sequences.size()); }

// Returns the index in slots_out of the slot that keeps the recurrent state after the sequence's
// i-th token in this batch. It is negative if that state is not kept.
int output_slot_index(const Batch::Sequence& sequence, int i) {
  return i - sequence.rows + static_cast<int>(sequence.slots_out.size());
}

// Calls step(row, from, to) for each row of the sequence. `from` and `to` are the `count` floats at
// `offset` in the state before and after that row, and may alias.
template <class Step>
void walk_rows(const Frame& frame, const Batch::Sequence& sequence, StateId state, int offset,
               int count, const Step& step) {
  const float* from =
      sequence.slot_in < 0 ? nullptr : frame.pages.state(state, sequence.slot_in) + offset;
  for (int i = 0; i < sequence.rows; ++i) {
    const int32_t slot = sequence.slots_out[std::max(0, output_slot_index(sequence, i))];
    float* to = frame.pages.state(state, slot) + offset;
    if (from == nullptr) std::fill_n(to, count, 0.0F);
    step(sequence.first_row + i, from != nullptr ? from : to, to);
    from = to;
  }
}

void l2_normalise(const float* in, int count, float epsilon, float factor, float* out) {
  const float energy = dot(in, in, count);
  std::copy_n(in, count, out);
  scale_and_shift(out, std::isinf(energy) ? energy : factor / std::sqrt(energy + epsilon), nullptr,
                  count);
}

int task_heads(const ScanShape& shape) { return std::max(1, kScanChannels / shape.head_size); }

// Advances one head's scan state by one token, and adds its output to `out`. The decay of state row
// n is factors[n * factor_step].
void scan_head(const ScanShape& shape, const float* factors, int factor_step, float step,
               const float* x, const float* b, const float* c, const float* from, float* to,
               float* __restrict out) {
  const int size = shape.head_size;
  if (size == 1) {
    for (int n = 0; n < shape.state_size; ++n)
      to[n] = factors[n * factor_step] * from[n] + step * b[n] * x[0];
    out[0] += dot(to, c, shape.state_size);
    return;
  }
  for (int n = 0; n < shape.state_size; ++n, from += size, to += size) {
    const float factor = factors[n * factor_step];
    const float gain = step * b[n];
    const float share = c[n];
    for (int i = 0; i < size; ++i) {
      const float state = factor * from[i] + gain * x[i];
      to[i] = state;
      out[i] += share * state;
    }
  }
}

}  // namespace

size_t recurrent_work_floats(const Op& op) {
  if (std::holds_alternative<Convolve>(op)) return 2 * kMaxTaps * kTaskChannels;
  if (const auto* delta = std::get_if<GatedDelta>(&op)) return 2 * delta->shape.key_size;
  if (const auto* scan = std::get_if<Scan>(&op))
    return static_cast<size_t>(kScanChannels) * (scan->shape.state_size + 1);
  return 0;
}

int count_tasks(const Frame& frame, const Convolve& op) {
  return sequences(frame) * ceil_div(frame.width(op.in), kTaskChannels);
}

void run_task(Frame& frame, const Convolve& op, Task task) {
  const int width = frame.width(op.in);
  const Share share = share_of(frame, task, ceil_div(width, kTaskChannels));
  const Batch::Sequence& sequence = share.sequence;
  const int first = share.part * kTaskChannels;
  const int count = std::min(kTaskChannels, width - first);
  float* taps = task.workspace.floats;  // [taps][kTaskChannels]
  // A copy of the previous taps - 1 inputs, because this task may overwrite the saved state that
  // holds them.
  float* past = taps + op.taps * kTaskChannels;
  const float* weights = frame.vector(op.weight) + first * op.taps;
  for (int tap = 0; tap < op.taps; ++tap) {
    for (int c = 0; c < count; ++c) taps[tap * kTaskChannels + c] = weights[c * op.taps + tap];
  }
  for (int i = 0; i < op.taps - 1; ++i) {
    float* to = past + i * kTaskChannels;
    if (sequence.slot_in < 0) {
      std::fill_n(to, count, 0.0F);
    } else {
      std::copy_n(frame.pages.state(op.state, sequence.slot_in) + i * width + first, count, to);
    }
  }
  const auto input = [&](int i) {
    return i < 0 ? past + (i + op.taps - 1) * kTaskChannels
                 : frame.floats(op.in, sequence.first_row + i) + first;
  };
  for (int i = 0; i < sequence.rows; ++i) {
    float* out = frame.floats(op.out, sequence.first_row + i) + first;
    affine(input(i), taps + (op.taps - 1) * kTaskChannels,
           op.bias == kNone ? nullptr : frame.vector(op.bias) + first, count, out);
    const int oldest = i - (op.taps - 1);  // the first row of the window that ends at row i
    for (int tap = 0; tap < op.taps - 1; ++tap)
      affine(input(oldest + tap), taps + tap * kTaskChannels, out, count, out);
    if (op.activation != Activation::kIdentity)
      frame.kernels.gated(op.activation, out, nullptr, count, out);
    if (output_slot_index(sequence, i) < 0) continue;
    float* state =
        frame.pages.state(op.state, sequence.slots_out[output_slot_index(sequence, i)]) + first;
    for (int j = 0; j < op.taps - 1; ++j)
      std::copy_n(input(oldest + 1 + j), count, state + j * width);
  }
}

int count_tasks(const Frame& frame, const GatedDelta& op) {
  return sequences(frame) * op.shape.value_heads;
}

void run_task(Frame& frame, const GatedDelta& op, Task task) {
  const DeltaShape& shape = op.shape;
  const Share share = share_of(frame, task, shape.value_heads);
  const int head = share.part;
  const int keys = shape.key_heads * shape.key_size;
  const int state_size = shape.key_size * shape.value_size;
  float* query = task.workspace.floats;
  float* key = query + shape.key_size;
  walk_rows(frame, share.sequence, op.state, head * state_size, state_size,
            [&](int row, const float* from, float* to) {
              const float* qkv = frame.floats(op.qkv, row);
              const int key_head = head % shape.key_heads;
              const float* raw_query = qkv + key_head * shape.key_size;
              l2_normalise(raw_query, shape.key_size, shape.epsilon,
                           1 / std::sqrt(static_cast<float>(shape.key_size)), query);
              l2_normalise(raw_query + keys, shape.key_size, shape.epsilon, 1, key);
              const float rate =
                  softplus(frame.floats(op.alpha, row)[head] + frame.vector(op.alpha_bias)[head]);
              frame.kernels.delta(
                  {.key_size = shape.key_size,
                   .value_size = shape.value_size,
                   .decay = std::exp(frame.vector(op.decay)[head] * rate),
                   .beta = 1 / (1 + std::exp(-frame.floats(op.beta, row)[head])),
                   .query = query,
                   .key = key,
                   .value = qkv + 2 * keys + head * shape.value_size,
                   .from = from,
                   .to = to,
                   .out = frame.floats(op.out, row) + head * shape.value_size,
                   .prefetches = row + 1 == share.sequence.first_row + share.sequence.rows});
            });
}

int count_tasks(const Frame& frame, const Scan& op) {
  return sequences(frame) * ceil_div(op.shape.heads, task_heads(op.shape));
}

void run_task(Frame& frame, const Scan& op, Task task) {
  const ScanShape& shape = op.shape;
  const Share share = share_of(frame, task, ceil_div(shape.heads, task_heads(shape)));
  const int first = share.part * task_heads(shape);
  const int heads = std::min(task_heads(shape), shape.heads - first);
  const int head_floats = shape.state_size * shape.head_size;
  const int decays = static_cast<int>(frame.weights[op.decay].values.size()) / shape.heads;
  const float* bias = frame.vector(op.step_bias);
  float* steps = task.workspace.floats;
  float* factors = steps + kScanChannels;
  walk_rows(
      frame, share.sequence, op.state, first * head_floats, heads * head_floats,
      [&](int row, const float* from, float* to) {
        for (int i = 0; i < heads; ++i) {
          const float raw =
              frame.floats(op.step, row)[first + i] + (bias != nullptr ? bias[first + i] : 0);
          steps[i] = std::max(softplus(raw), shape.min_step);
          for (int n = 0; n < decays; ++n)
            factors[i * decays + n] = steps[i] * frame.vector(op.decay)[(first + i) * decays + n];
        }
        frame.kernels.exponentials(factors, heads * decays);
        for (int i = 0; i < heads; ++i) {
          const int head = first + i;
          const int group = head / (shape.heads / shape.groups);
          const int group_offset = group * shape.state_size;
          const float* x = frame.floats(op.x, row) + head * shape.head_size;
          float* out = frame.floats(op.out, row) + head * shape.head_size;
          for (int j = 0; j < shape.head_size; ++j) out[j] = frame.vector(op.skip)[head] * x[j];
          scan_head(shape, factors + i * decays, decays == 1 ? 0 : 1, steps[i], x,
                    frame.floats(op.b, row) + group_offset, frame.floats(op.c, row) + group_offset,
                    from + i * head_floats, to + i * head_floats, out);
        }
      });
}

}  // namespace onebit::cpu

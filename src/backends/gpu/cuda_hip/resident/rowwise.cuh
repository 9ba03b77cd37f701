#pragma once

// The resident kernel's small tasks: norms, the Hadamard rotation, and ops of one column a thread.

#include "backends/gpu/cuda_hip/activations.cuh"
#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/resident/worker.cuh"
#include "backends/gpu/repack.h"

namespace onebit::gpu::ONEBIT_BUILD {

// The sum over all workers. `parts` is shared memory for a float from each warp.
ONEBIT_DEVICE float sum_over_workers(const Worker& worker, float* parts, float own) {
  share_sum(worker, parts, own);
  sync_workers();
  return sum_of_warps(parts);
}

ONEBIT_DEVICE void run_norm(Worker& worker, const ColumnsTask<NormArgs>& task) {
  const NormArgs& args = task.args;
  const int source = args.order != nullptr ? static_cast<int>(args.order[task.first]) : task.first;
  const auto has = [&](int i) { return Worker::held_column(i) < args.group; };
  float4 weights[4];
  float4 values[4];
  float4 others[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int column = Worker::held_column(i);
    weights[i] = load_columns(args.norm.weights, column, args.group);
    if (args.column_weights != nullptr)
      weights[i] =
          times(weights[i], load_columns(args.column_weights + task.first, column, args.group));
  }
  worker.receive_row(others, args.other.data + source,
                     args.combine != Combine::kNone ? args.group : 0);
  worker.receive_row(values, args.in.data + source, args.group);
  if (args.centred) {
    float sum = 0;
#pragma unroll
    for (const float4& v : values) sum += (v.x + v.y) + (v.z + v.w);
    const float mean =
        sum_over_workers(worker, reinterpret_cast<float*>(worker.work()), sum) / args.group;
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = plus_times(values[i], {1, 1, 1, 1}, has(i) ? -mean : 0);
  }
  float squares = 0;
#pragma unroll
  for (const float4& v : values) squares += sum_of_squares(v);
  const float factor =
      rsqrtf(sum_over_workers(worker, control().squares, squares) / args.group + args.norm.epsilon);
  float4 results[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) results[i] = times(scaled(values[i], factor), weights[i]);
  // The loop stays rolled, because the activations are long. Each round moves the next values down.
#pragma unroll 1
  for (int column = Worker::held_column(0); column < args.group; column += 4 * kWorkers) {
    float4 v = results[0];
    const float4 other = others[0];
    if (args.bias != nullptr) v = plus_times(v, load_columns(args.bias, column, args.group), 1);
    if (args.combine != Combine::kNone) {
      v = {combined(args.combine, other.x, v.x), combined(args.combine, other.y, v.y),
           combined(args.combine, other.z, v.z), combined(args.combine, other.w, v.w)};
    }
    worker.output(args.out.data + task.first + column, v);
#pragma unroll
    for (int i = 0; i < 3; ++i) results[i] = results[i + 1], others[i] = others[i + 1];
  }
}

ONEBIT_DEVICE void run_rotate(Worker& worker, const ColumnsTask<RotateTask>& task) {
  const Input& input = task.args.input;
  const bool normed = input.norm.weights != nullptr;
  const int column = task.first + threadIdx.x * 4;
  const float4 weights = input_weights(input, column);
  // The norm needs the whole row, which is asked for together with this thread's own columns.
  float4 v[5];
  const auto column_of = [&](int i) { return i == 4 ? column : Worker::held_column(i); };
  worker.receive(
      v, [&](int i) { return i == 4 ? column < task.end : normed && column_of(i) < input.columns; },
      [&](int i) { return input.floats.data + column_of(i); });
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) squares += sum_of_squares(v[i]);
  const float factor =
      normed ? norm_factor(input, sum_over_workers(worker, control().squares, squares)) : 1;
  const bool inverse = task.args.inverse;
  const float4 rotated =
      rotate_in_block(inverse ? v[4] : times(v[4], weights), input.rotation.block,
                      reinterpret_cast<float4*>(worker.work()), [] { sync_workers(); });
  if (column < task.end)
    worker.output(task.args.out + column,
                  inverse ? times(rotated, weights) : scaled(rotated, factor));
}

// Each of these computes one column of an op's output.

ONEBIT_DEVICE float column_of(const Worker&, const EmbedArgs& args, int column) {
  const int index = at<int>(reinterpret_cast<const uint8_t*>(&control().step.row) + args.index_at);
  return packed_weight(args.layout, args.tiles, args.columns, min(index, args.last_row), column) *
         args.scale;
}

ONEBIT_DEVICE float column_of(const Worker& worker, const ElementwiseArgs& args, int column) {
  float v[2];
  worker.receive(
      v, [](int) { return true; }, [&](int i) { return (i == 0 ? args.a : args.b).data + column; });
  return args.combine == Combine::kNone ? v[0] : combined(args.combine, v[0], v[1]);
}

ONEBIT_DEVICE float column_of(const Worker& worker, const MapArgs& args, int column) {
  const float weight = args.weights != nullptr ? args.weights[column] : 1;
  const float bias = args.bias != nullptr ? args.bias[column] : 0;
  const float in = worker.receive(args.in.data + column);
  return args.out_scale * activated(args.activation, args.in_scale * in) * weight + bias;
}

ONEBIT_DEVICE float column_of(const Worker& worker, const GatherArgs& args, int column) {
  const auto source = static_cast<int>(args.columns[column]);
  return worker.receive(source < args.a_width ? args.a.data + source
                                              : args.b.data + source - args.a_width);
}

ONEBIT_DEVICE float column_of(const Worker& worker, const ConvolveArgs& args, int channel) {
  const ResidentStep& step = control().step;
  const auto state = [&](int slot, int age) {
    return row_of(args.slots.states, slot) + age * args.channels + channel;
  };
  const int last = args.taps - 1;
  float weights[kConvolveTaps];
  float inputs[kConvolveTaps];
#pragma unroll
  for (int i = 0; i < kConvolveTaps; ++i) {
    weights[i] = i <= last ? args.weights[channel * args.taps + i] : 0;
    inputs[i] = i < last && step.slot_in >= 0 ? load_fresh(state(step.slot_in, i)) : 0;
  }
  float sum = args.bias != nullptr ? args.bias[channel] : 0;
  const float in = worker.receive(args.in.data + channel);
#pragma unroll
  for (int i = 0; i < kConvolveTaps; ++i) {
    if (i == last) inputs[i] = in;
    sum += weights[i] * inputs[i];
  }
#pragma unroll
  for (int i = 1; i < kConvolveTaps; ++i) {
    if (i <= last && step.row.slot >= 0) *state(step.row.slot, i - 1) = inputs[i];
  }
  return activated(args.activation, sum);
}

template <class Args>
ONEBIT_DEVICE void run_columns(const Worker& worker) {
  const auto& task = args_of<ColumnsTask<Args>>(worker.task());
#pragma unroll 1
  for (int column = task.first + threadIdx.x; column < task.end; column += kWorkers)
    worker.output(task.args.out.data + column, column_of(worker, task.args, column));
}

}  // namespace onebit::gpu::ONEBIT_BUILD

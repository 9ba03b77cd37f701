#pragma once

// The resident kernel's tasks for a router: its FP32 matmul, and the choice of experts.

#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/resident/worker.cuh"
#include "backends/gpu/cuda_hip/route.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

ONEBIT_DEVICE void run_skinny(Worker& worker, const SkinnyTask& task) {
  const Input& input = task.input;
  const SkinnyMatrix& matrix = task.matrix;
  auto* sums = reinterpret_cast<float*>(worker.work());  // [row][warp]
  const bool writes = threadIdx.x < matrix.rows;
  const float bias = writes && matrix.bias != nullptr ? matrix.bias[threadIdx.x] : 0;
  float4 weights[4];
  float4 values[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) weights[i] = norm_weights(input, Worker::held_column(i));
  worker.receive_row(values, input.floats.data, input.columns);
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    squares += sum_of_squares(values[i]), values[i] = times(values[i], weights[i]);
  share_sum(worker, control().squares, squares);
#pragma unroll 1
  for (int row = 0; row < matrix.rows; ++row) {
    const uint8_t* piece = worker.next_piece(input.columns * 4);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (Worker::held_column(i) < input.columns)
        sum += dot(values[i], at<float4>(piece + Worker::held_column(i) * 4));
    }
    share_sum(worker, sums + row * kWorkerWarps, sum);
    worker.release_pieces();
  }
  sync_workers();
  if (!writes) return;
  const float factor = norm_factor(input, sum_of_warps(control().squares)) * matrix.scale;
  worker.output(matrix.out.data + threadIdx.x,
                sum_of_warps(sums + threadIdx.x * kWorkerWarps) * factor + bias);
}

// Lane l has the l-th expert chosen, and its score.
ONEBIT_DEVICE void publish_weights(const RouteTask& task, int expert, float score) {
  const float weight = routing_weight(task.route, expert, score);
  control().expert_weights[lane_index()] = expert < task.stored_experts ? weight : 0;
}

// Tells the loader of the chosen experts. Lane l has the l-th.
ONEBIT_DEVICE void publish_experts(const RouteTask& task, int expert) {
  control().experts[lane_index()] = expert < task.stored_experts ? expert : 0;
  control().routes_done.set(control().routes_done.get() + 1);
}

// One warp chooses among up to kHeld * kLanes experts straight from their logits, so that the
// loader can start on them before their weights are known. `scores` is shared memory.
template <int kHeld>
ONEBIT_DEVICE void route_in_registers(const Worker& worker, const RouteTask& task, float* scores) {
  const RouteArgs& route = task.route;
  const int first = lane_index() * kHeld;
  const auto has = [&](int i) { return first + i < route.experts; };
  float biases[kHeld];
  float logits[kHeld];
  uint32_t keys[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i)
    biases[i] = route.bias != nullptr && has(i) ? route.bias[first + i] : 0;
  worker.receive(logits, has, [&](int i) { return route.logits.data + first + i; });
  uint32_t top = 0;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    keys[i] =
        has(i) ? key_of(route.bias != nullptr ? sigmoid(logits[i]) + biases[i] : logits[i]) : 0;
    top = max(top, keys[i]);
  }
  const int expert = rank_experts(keys, route.used);
  publish_experts(task, expert);

  const float greatest = from_ordered_bits(warp_max(top));
  float total = 0;
  float poison = 0;  // NaN if a logit is not finite
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const float score =
        route.softmax ? fast_exp2((logits[i] - greatest) * kLog2E) : sigmoid(logits[i]);
    scores[first + i] = score;
    total += has(i) ? score : 0;
    poison += logits[i] * 0;
  }
  total = warp_sum(total + poison);
  sync_warp();
  publish_weights(
      task, expert,
      route.softmax ? scores[expert] * fast_reciprocal(total) : scores[expert] + total * 0);
}

ONEBIT_DEVICE void run_route(Worker& worker, const RouteTask& task) {
  static_assert(16 * kMaxParts <= kSmallWorkBytes);
  if (worker.warp != 0) return;
  const RouteArgs& route = task.route;
  auto* logits = reinterpret_cast<float*>(worker.work());
  auto* keys = reinterpret_cast<uint32_t*>(logits) + route.experts;
  if (route.groups == 1 && !(route.softmax && route.bias != nullptr)) {
    if (route.experts <= 4 * kLanes) return route_in_registers<4>(worker, task, logits);
    if (route.experts <= 8 * kLanes) return route_in_registers<8>(worker, task, logits);
  }
#pragma unroll 1
  for (int first = lane_index(); first < route.experts; first += 4 * kLanes) {
    float own[4];
    const auto has = [&](int i) { return first + i * kLanes < route.experts; };
    worker.receive(own, has, [&](int i) { return route.logits.data + first + i * kLanes; });
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (has(i)) logits[first + i * kLanes] = own[i];
    }
  }
  const float poison = find_scores(route, logits, keys);
  const int expert = choose_experts(route, keys);
  publish_experts(task, expert);
  publish_weights(task, expert, logits[expert] + poison);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

#pragma once

// The resident kernel's matvec. It takes the columns in spans of up to 48 chunks. Each warp
// receives and quantizes every sixteenth chunk of a span, and multiplies those by each pair of
// weight tiles as it passes through the ring. At the end warp p adds up and writes the outputs of
// pair p.

#include "backends/gpu/cuda_hip/resident/methods.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

template <Layout kLayout>
class ResidentMatvec {
 public:
  ONEBIT_DEVICE ResidentMatvec(Worker& worker, const MatvecTask& task)
      : worker_(worker), task_(task), tile_count_(task.tile_count) {}

  ONEBIT_DEVICE void run() {
    worker_.begin_task();
    const bool writes = 2 * worker_.warp < tile_count_;
    if (writes) request_addends();
#pragma unroll 1
    for (int first = 0; first < task_.chunks; first += task_.span) {
      const int count = min(task_.span, task_.chunks - first);
      const int own = (count - worker_.warp + kWorkerWarps - 1) >> 4;
      Inputs inputs(worker_);
      const auto prepare_and_multiply = [&]<int kChunks> {
        prepare<kChunks>(inputs, first, count);
        if constexpr (Inputs::kInRegisters) {
          for_each_pair(first, count, [&](const uint8_t* weights, int stride) {
            return kChunks > 0 ? inputs.template multiply<kChunks>(weights, stride) : 0;
          });
        }
      };
      static_assert(kBatchChunks == 3 && kWorkerWarps == 16);
      if (own == 2) {
        prepare_and_multiply.template operator()<2>();
      } else if (own == 1) {
        prepare_and_multiply.template operator()<1>();
      } else if (own == 3) {
        prepare_and_multiply.template operator()<3>();
      } else {
        prepare_and_multiply.template operator()<0>();
      }
      if constexpr (!Inputs::kInRegisters) {
        for_each_pair(first, count, [&](const uint8_t* weights, int stride) {
          return inputs.multiply(weights, stride, own);
        });
      }
    }
    sync_workers();
    if (writes) write_output();
  }

 private:
  using Inputs = InputsFor<kLayout>;
  static constexpr int kChunkBytes = format_of(kLayout).chunk_bytes();
  static constexpr int kStride = kWorkerWarps * kChunkColumns;  // between a warp's chunks

  // [pair][warp][output]
  ONEBIT_DEVICE float* sums() const {
    return reinterpret_cast<float*>(worker_.work() + kTaskInputBytes);
  }

  // Quantizes this warp's chunks of the span of `count` chunks from `first`.
  // The norm's weights come through the ring.
  template <int kChunks>
  ONEBIT_DEVICE void prepare(Inputs& inputs, int first, int count) {
    constexpr int kHeld = kChunks > 0 ? kChunks : 1;
    const bool normed = task_.norm.weights != nullptr;
    const int column = first * kChunkColumns + threadIdx.x * 4;
    const int left = task_.columns - column;
    const float* in = task_.in + column;
    const auto from = [&](int i) { return in + i * kStride; };
    float4 values[kHeld];
    worker_.request(values, [&](int i) { return i < kChunks && i * kStride < left; }, from);
    float4 weights[kHeld] = {};
    if (normed) {
      const int bytes = min(count * kChunkColumns, task_.columns - first * kChunkColumns) * 4;
      const uint8_t* piece = worker_.next_piece(bytes);
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        const int offset = threadIdx.x * 16 + i * kStride * 4;
        if (offset < bytes) weights[i] = at<float4>(piece + offset);
      }
    }
    worker_.settle(values, from);
    if (normed) {
      worker_.release_pieces();
#pragma unroll
      for (int i = 0; i < kChunks; ++i)
        squares_ += sum_of_squares(values[i]), values[i] = times(values[i], weights[i]);
    }
    if constexpr (kChunks > 0) inputs.prepare(values);
    if (normed) share_sum(worker_, control().squares, squares_);
  }

  // Adds multiply(this warp's first chunk, bytes to the second tile or 0) to the sums of each pair.
  template <class Multiply>
  ONEBIT_DEVICE void for_each_pair(int first, int count, Multiply multiply) {
    const int tile_bytes = count * kChunkBytes;
    float* to = sums() + threadIdx.x;
#pragma unroll 1
    for (int tiles = tile_count_; tiles > 0; tiles -= 2, to += kWorkers) {
      const int stride = tiles > 1 ? tile_bytes : 0;
      const uint8_t* piece = worker_.next_piece(tile_bytes + stride);
      const float earlier = first > 0 ? *to : 0;
      *to = earlier + multiply(piece + worker_.warp * kChunkBytes, stride);
      worker_.release_pieces();
    }
  }

  // Lane 4g + i of warp p writes row g + 8 (i % 2) of tile i / 2 of pair p.
  static ONEBIT_DEVICE int own_tile() { return lane_index() / 2 % 2; }

  ONEBIT_DEVICE void request_addends() {
    const bool gated = is_gated(task_.combine);
    const int tile = gated ? worker_.warp : 2 * worker_.warp + own_tile();
    row_ = tile * kTileRows + lane_index() % 2 * 8 + lane_index() / 4;
    const bool exists = row_ < task_.rows;
    const float* biases = task_.biases[gated ? own_tile() : 0];
    worker_.request(
        residual_, [&](int) { return exists && task_.residual != nullptr; },
        [&](int) { return task_.residual + row_; });
    bias_ = exists && biases != nullptr ? __ldg(biases + row_) : 0;
  }

  ONEBIT_DEVICE void write_output() {
    const Combine combine = task_.combine;
    const bool is_up = is_gated(combine) && own_tile() == 1;
    float* out = task_.out + row_;
    const bool writes = row_ < task_.rows && !is_up;
    const float weight = task_.weighted ? control().expert_weights[task_.first_route] : 1;
    const float mean_square = sum_of_warps(control().squares) * fast_reciprocal(task_.columns);
    const float norm = task_.norm.weights != nullptr ? rsqrtf(mean_square + task_.norm.epsilon) : 1;
    const float factor = norm * task_.scales[is_up];
    float parts[4];
#pragma unroll
    for (int warp = 0; warp < kWorkerWarps; ++warp) {
      const float part = sums()[(worker_.warp * kWorkerWarps + warp) * kLanes + lane_index()];
      parts[warp % 4] = warp < 4 ? part : parts[warp % 4] + part;
    }
    const float sum = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    float value = sum * Inputs::row_factor(lane_index() % 2 == 1) * factor + bias_;
    if (is_gated(combine)) value = Gate(combine)(value) * from_lane_xor(value, 2);
    worker_.settle(residual_, [&](int) { return task_.residual + row_; });
    if (writes) worker_.output(out, value * weight + residual_[0]);
  }

  Worker& worker_;
  const MatvecTask& task_;
  int tile_count_;

  float squares_ = 0;  // of this thread's columns so far
  int row_ = 0;        // this and the next two are for the output that this lane writes
  float bias_ = 0;
  float residual_[1] = {};
};

}  // namespace onebit::gpu::ONEBIT_BUILD

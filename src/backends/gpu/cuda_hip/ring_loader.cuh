#pragma once

// Streams a matvec block's weights into its shared-memory ring buffer. A pipeline stage holds one
// span of chunks of a pair of tiles. Stages are loaded in the order in which they are multiplied.

#include "backends/gpu/cuda_hip/matmul.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

constexpr int kLoaderWarp = kMatvecWarps - 1;

enum class Order { kPairByPair, kSpanBySpan };

template <Order kOrder>
class RingLoader {
 public:
  ONEBIT_DEVICE RingLoader(const MatmulArgs& matmul, const BlockTiles& work, const Ring& ring)
      : matmul_(matmul),
        ring_(ring),
        tiles_(work.tiles),
        left_(work.tiles),
        chunk_bytes_(matmul.segments[work.segment].chunk_bytes) {
    for (int i = 0; i < 2; ++i) pair_[i] = work.tile(matmul, i);
    pair_stride_ = matmul.segments[work.segment].tile_bytes * (work.gated ? 1 : 2);
  }

  // Prefetches while the previous kernel still runs, with at most `window` stages in flight: a
  // burst of reads would delay that kernel's own loads and stores. On Hopper it stops once that
  // kernel has ended, which the caller signals on an extra barrier, number `depth`.
  ONEBIT_DEVICE void start(int window) {
#pragma unroll 1
    for (; started_ < matmul_.depth; ++started_) {
      if (started_ >= window && !ring_.wait_for_either(started_ - window, matmul_.depth)) return;
      fill(started_);
    }
  }

  // Starts the first fill of every stage that `start` did not reach.
  ONEBIT_DEVICE void catch_up() {
#pragma unroll 1
    for (; started_ < matmul_.depth; ++started_) fill(started_);
  }

  ONEBIT_DEVICE void refill(int stage, int phase) {
    if (left_ <= 0) return ring_.skip_fill();
    ring_.wait_until_vacant(stage, phase);
    fill(stage);
  }

 private:
  ONEBIT_DEVICE void fill(int stage) {
    const int bytes = min(matmul_.span, matmul_.chunks - chunk_) * chunk_bytes_;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      uint8_t* to = shared_bytes() + (stage * 2 + i) * matmul_.span_bytes;
      if (i < left_) ring_.copy_by_block(stage, to, pair_[i] + chunk_ * chunk_bytes_, bytes);
    }
    ring_.end_fill(stage);
    if constexpr (kOrder == Order::kPairByPair) {
      chunk_ += matmul_.span;
      if (chunk_ >= matmul_.chunks) chunk_ = 0, move(1);
    } else {
      move(1);
      if (left_ <= 0 && chunk_ + matmul_.span < matmul_.chunks)
        chunk_ += matmul_.span, move((left_ - tiles_) / 2);
    }
  }

  ONEBIT_DEVICE void move(int pairs) {
    left_ -= 2 * pairs;
    for (int i = 0; i < 2; ++i) pair_[i] += pairs * pair_stride_;
  }

  const MatmulArgs& matmul_;
  const Ring& ring_;
  int tiles_;
  int left_;  // tiles not yet passed, including the current pair
  int chunk_bytes_;
  const uint8_t* pair_[2];
  int pair_stride_;
  int chunk_ = 0;
  int started_ = 0;  // stages that have had their first fill
};

}  // namespace onebit::gpu::ONEBIT_BUILD

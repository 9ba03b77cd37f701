#pragma once

// Fills the stages of a matvec kernel's ring with spans of pairs of tiles, in the order in which
// they are multiplied.

#include "backends/gpu/cuda_hip/matmul.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

constexpr int kFillingWarp = kMatvecWarps - 1;

enum class Order { kPairByPair, kSpanBySpan };

template <Order kOrder>
class Filler {
 public:
  ONEBIT_DEVICE Filler(const ProductArgs& product, const Share& share, const Ring& ring)
      : product_(product),
        ring_(ring),
        tiles_(share.tiles),
        left_(share.tiles),
        chunk_bytes_(product.segments[share.segment].chunk_bytes) {
    for (int i = 0; i < 2; ++i) pair_[i] = share.tile(product, i);
    pair_stride_ = product.segments[share.segment].tile_bytes * (share.gated ? 1 : 2);
  }

  // A burst of reads would hold up the few loads and stores that the running kernel waits for. So
  // until this kernel's turn has come, which the stage past the last one signals, a stage is filled
  // only when earlier ones have arrived.
  ONEBIT_DEVICE void start(int window) {
#pragma unroll 1
    for (; started_ < product_.depth; ++started_) {
      if (started_ >= window && !ring_.wait_for_either(started_ - window, product_.depth)) return;
      fill(started_);
    }
  }

  ONEBIT_DEVICE void catch_up() {
#pragma unroll 1
    for (; started_ < product_.depth; ++started_) fill(started_);
  }

  ONEBIT_DEVICE void refill(int stage, int lap) {
    if (left_ <= 0) return ring_.skip_fill();
    ring_.wait_until_vacant(stage, lap);
    fill(stage);
  }

 private:
  ONEBIT_DEVICE void fill(int stage) {
    const int bytes = min(product_.span, product_.chunks - chunk_) * chunk_bytes_;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      uint8_t* to = shared_bytes() + (stage * 2 + i) * product_.span_bytes;
      if (i < left_) ring_.copy_by_block(stage, to, pair_[i] + chunk_ * chunk_bytes_, bytes);
    }
    ring_.end_fill(stage);
    if constexpr (kOrder == Order::kPairByPair) {
      chunk_ += product_.span;
      if (chunk_ >= product_.chunks) chunk_ = 0, move(1);
    } else {
      move(1);
      if (left_ <= 0 && chunk_ + product_.span < product_.chunks)
        chunk_ += product_.span, move((left_ - tiles_) / 2);
    }
  }

  ONEBIT_DEVICE void move(int pairs) {
    left_ -= 2 * pairs;
    for (int i = 0; i < 2; ++i) pair_[i] += pairs * pair_stride_;
  }

  const ProductArgs& product_;
  const Ring& ring_;
  int tiles_;
  int left_;  // tiles from the pair in hand on
  int chunk_bytes_;
  const uint8_t* pair_[2];
  int pair_stride_;
  int chunk_ = 0;
  int started_ = 0;  // stages that have had their first fill
};

}  // namespace onebit::gpu::ONEBIT_BUILD

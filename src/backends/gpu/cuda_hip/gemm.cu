// GEMM for prefill and large batches, on FP16 tensor cores. Activations come from inputs.cu as
// swizzled FP16 rows; weights are in the layouts of layout.h and are dequantized in registers.
//
// A warp takes a pair of weight tiles, and a block takes 16, 32, 64 or 128 tokens. Chunks of both
// pass through a ring buffer in shared memory. If that gives too few blocks the columns are split
// too (split-K), and a later kernel adds the parts (see SplitSums). In a batched matmul, each
// activation tile holds jobs for one expert or head.

#include "backends/gpu/cuda_hip/matmul.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kRowBytes = kHalfColumns * 2;  // 64 FP16 activations of one token

// A warp's accumulators: [its two weight tiles][eight tokens][mma_half's c].
template <int kRows>
using Sums = float[2][kRows / 8][4];

template <int kRows>
ONEBIT_DEVICE void multiply_fragments(Sums<kRows>& sums, Fragments (&a)[2], const uint8_t* inputs) {
#ifdef ONEBIT_WIDE_MMA
  return wide_mma(sums, a, inputs);
#endif
  const int lane = lane_index();
  inputs += (lane % 8 + lane / 16 * 8) * kRowBytes;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
#pragma unroll
    for (int n = 0; n < kRows / 8; n += 2) {
      const uint4 b =
          load_fragments(inputs + n * 8 * kRowBytes + ((step * 2 + lane / 8 % 2) ^ lane % 8) * 16);
#pragma unroll
      for (int tile = 0; tile < 2; ++tile) {
        mma_half(sums[tile][n], a[tile][step], b.x, b.y);
        mma_half(sums[tile][n + 1], a[tile][step], b.z, b.w);
      }
    }
  }
}

// On AMD and Turing all layouts share one copy of the MMA code. It is long there, so a copy for
// each would spill registers on gfx942, and triple the time to compile.
#if __CUDA_ARCH__ >= 800
#define ONEBIT_LOOP_PER_LAYOUT 1

// Whether a chunk's two halves have their own code. For the other layouts that gains 3% at most,
// and doubles the time to compile.
ONEBIT_ANYWHERE constexpr bool is_unrolled(Layout layout) {
  return layout == Layout::kBit1 || layout == Layout::kBit2By64 || layout == Layout::kBit2By128;
}

// Multiplies half a chunk of two weight tiles that are `stride` bytes apart.
template <int kRows, Layout kLayout>
ONEBIT_DEVICE void multiply_half(Sums<kRows>& sums, const uint8_t* weights, int stride, int half,
                                 const uint8_t* inputs) {
  Fragments a[2];
#ifdef ONEBIT_GROUP_MMA
  if constexpr (kRows > 16) {
    // Each tile is dequantized while the other is multiplied. MMAs must not stay in flight around a
    // loop, or the compiler runs them one at a time.
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      if (is_unrolled(kLayout) && half == 1) wait_for_group_mma<1>();
      unpack<kLayout>(weights + tile * stride, half, a[tile]);
      pin(a[tile]);
      begin_group_mma();
#pragma unroll
      for (int step = 0; step < 4; ++step)
        group_mma(sums[tile], a[tile][step], describe_rows(inputs, step));
      commit_group_mma();
    }
    if (!is_unrolled(kLayout) || half == 1) wait_for_group_mma<0>(), pin(sums);
    return;
  }
#endif
  unpack<kLayout>(weights, half, a[0]);
  unpack<kLayout>(weights + stride, half, a[1]);
  multiply_fragments<kRows>(sums, a, inputs);
}

#endif

// The epilogue: scale, bias, then, unless the columns are split, residual add or gated activation.
// Lane 4g + t writes tokens 2t and 2t + 1 of every eight, in two columns eight apart for each tile.
template <int kRows>
ONEBIT_DEVICE void write_outputs(const GemmArgs& args, const BlockTiles& work, int warp, int rows,
                                 const float (&factors)[4], Sums<kRows>& sums) {
  const MatmulArgs& matmul = args.matmul;
  const Segment& segment = matmul.segments[work.segment];
  const Segment& second = matmul.segments[work.gated ? 1 : work.segment];
  const int column = (work.first_tile + (warp * 2 >> work.gated)) * kTileRows + lane_index() / 4;
  const int first_row = lane_index() % 4 * 2;
  const auto row_at = [](int n) { return n / 2 * 8 + n % 2; };
  const auto sum = [&](int n, int i) -> float& { return sums[i / 2][n / 2][i % 2 * 2 + n % 2]; };
#pragma unroll
  for (int n = 0; n < kRows / 4; ++n) {
    const float factor = from_lane(factors[row_at(n) / kLanes], first_row + row_at(n) % kLanes);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum(n, i) *= factor;
  }
  const bool whole = gridDim.z == 1;
  bool exists[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int its_column = column + (work.gated ? i % 2 : i) * 8;
    const float bias =
        blockIdx.z == 0 ? bias_of(i < 2 ? segment : second, min(its_column, segment.rows - 1)) : 0;
    const float scale = (i < 2 ? segment : second).scale;
    exists[i] = its_column < segment.rows && (i < 2 || !work.gated || !whole);
#pragma unroll
    for (int n = 0; n < kRows / 4; ++n) sum(n, i) = sum(n, i) * scale + bias;
  }
  if (whole && matmul.combine == Combine::kAdd) {
    // Out-of-range loads are clamped rather than skipped, so that no branch keeps the loads from
    // overlapping.
    const float* residual = row_of(matmul.residual, blockIdx.x * kRows);
#pragma unroll
    for (int n = 0; n < kRows / 4; ++n) {
      const int offset = min(first_row + row_at(n), rows - 1) * matmul.residual.stride;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sum(n, i) += load_fresh(residual + (offset + min(column + i * 8, segment.rows - 1)));
    }
  } else if (whole && work.gated) {
    const Gate gate(matmul.combine);
#pragma unroll
    for (int j = 0; j < kRows / 2; ++j)
      sum(j / 2, j % 2) = gate(sum(j / 2, j % 2)) * sum(j / 2, j % 2 + 2);
  }
  const int row = blockIdx.x * kRows + first_row;
  const int offset = blockIdx.z * args.split_step + column;
  float* const outs[2] = {row_of(segment.out, row) + offset,
                          row_of(second.out, row) + offset + (work.gated ? 0 : kTileRows)};
  const int stride = segment.out.stride;
#pragma unroll
  for (int n = 0; n < kRows / 4; ++n) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (exists[i] && first_row + row_at(n) < rows)
        outs[i / 2][row_at(n) * stride + i % 2 * 8] = sum(n, i);
    }
  }
}

// The pipeline over a block's range of columns. Each stage holds a span (a few 128-column chunks)
// of the activations, which the block shares, and of each weight tile, which that tile's warp
// copies.
template <int kRows>
class Operands {
 public:
  static constexpr int kInputBytes = 2 * kRows * kRowBytes;

  ONEBIT_DEVICE Operands(const GemmArgs& args, const BlockTiles& work, int warp)
      : matmul_(args.matmul),
        ring_(shared_bytes() + matmul_.barriers_at, matmul_.depth, warp_count()),
        warp_(warp),
        layout_(matmul_.segments[work.segment].layout),
        chunk_bytes_(matmul_.segments[work.segment].chunk_bytes) {
    const int begin = matmul_.chunks * blockIdx.z / gridDim.z;
    chunks_ = matmul_.chunks * (blockIdx.z + 1) / gridDim.z - begin;
    for (int i = 0; i < 2; ++i) tiles_[i] = work.tile(matmul_, warp * 2 + i) + begin * chunk_bytes_;
    fp16_inputs_ =
        args.fp16_inputs + (static_cast<size_t>(blockIdx.x) * matmul_.chunks + begin) * kInputBytes;
  }

  ONEBIT_DEVICE void start_weights() const {
#pragma unroll 1
    for (int stage = 0; stage < matmul_.depth - 1; ++stage)
      copy_weights(stage * matmul_.span, stage);
  }

  ONEBIT_DEVICE void start_inputs() const {
#pragma unroll 1
    for (int stage = 0; stage < matmul_.depth - 1; ++stage)
      copy_inputs(stage * matmul_.span, stage);
  }

  ONEBIT_DEVICE void multiply(Sums<kRows>& sums) const {
    int stage = 0;
    int phase = 0;
    // Without a block-wide barrier, refilling after the multiply gives slower warps time to leave
    // the stage. That needs a spare stage.
    const bool late = !Ring::kUsesBlockBarrier && matmul_.depth > 2;
#pragma unroll 1
    for (int first = 0; first < chunks_; first += matmul_.span) {
      ring_.wait_until_full(stage, phase, matmul_.depth - 2);
      const uint8_t* its_weights = weights(stage);
      const uint8_t* its_inputs = inputs(stage);
      const int count = min(matmul_.span, chunks_ - first);
      const int next = first + (matmul_.depth - 1) * matmul_.span;
      if (!late) refill(next, stage, phase);
      multiply_span(its_weights, its_inputs, count, sums);
      ring_.release(stage);
      if (late) refill(next, stage, phase);
      if (++stage == matmul_.depth) stage = 0, ++phase;
    }
  }

 private:
  ONEBIT_DEVICE void multiply_span(const uint8_t* weights, const uint8_t* inputs, int count,
                                   Sums<kRows>& sums) const {
#ifndef ONEBIT_LOOP_PER_LAYOUT
#pragma unroll 1
    for (int half = 0; half < 2 * count; ++half, inputs += kRows * kRowBytes) {
      const uint8_t* chunk = weights + half / 2 * chunk_bytes_;
      Fragments a[2];
      with_layout(layout_, [&]<Layout kLayout> {
        unpack<kLayout>(chunk, half % 2, a[0]);
        unpack<kLayout>(chunk + matmul_.span_bytes, half % 2, a[1]);
      });
      multiply_fragments<kRows>(sums, a, inputs);
    }
#else
    with_layout(layout_, [&]<Layout kLayout> {
      constexpr int kUnroll = is_unrolled(kLayout) ? 2 : 1;
      constexpr int kChunkBytes = format_of(kLayout).chunk_bytes();
#pragma unroll 1
      for (; count > 0; --count, weights += kChunkBytes, inputs += kInputBytes) {
#pragma unroll kUnroll
        for (int half = 0; half < 2; ++half) {
          multiply_half<kRows, kLayout>(sums, weights, matmul_.span_bytes, half,
                                        inputs + half * kRows * kRowBytes);
        }
      }
    });
#endif
  }

  ONEBIT_DEVICE uint8_t* inputs(int stage) const {
    return shared_bytes() + stage * matmul_.span * kInputBytes;
  }

  ONEBIT_DEVICE uint8_t* weights(int stage) const {
    return inputs(matmul_.depth) + (warp_ * matmul_.depth + stage) * 2 * matmul_.span_bytes;
  }

  ONEBIT_DEVICE void copy_weights(int first, int stage) const {
    if (first >= chunks_) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      ring_.copy_by_warp(stage, weights(stage) + i * matmul_.span_bytes,
                         tiles_[i] + first * chunk_bytes_,
                         min(matmul_.span, chunks_ - first) * chunk_bytes_);
    }
  }

  ONEBIT_DEVICE void copy_inputs(int first, int stage) const {
    if (first < chunks_ && Ring::copies_for_block(warp_)) {
      ring_.copy_by_block(stage, inputs(stage), fp16_inputs_ + first * kInputBytes,
                          min(matmul_.span, chunks_ - first) * kInputBytes);
    }
    ring_.end_fill(stage);
  }

  // Refills the stage before `stage` with the span that begins at chunk `first`.
  ONEBIT_DEVICE void refill(int first, int stage, int phase) const {
    if (first >= chunks_) return ring_.skip_fill();
    if (--stage < 0) stage = matmul_.depth - 1, --phase;
    copy_weights(first, stage);
    if (phase >= 0 && Ring::copies_for_block(warp_)) ring_.wait_until_vacant(stage, phase);
    copy_inputs(first, stage);
  }

  const MatmulArgs& matmul_;
  Ring ring_;
  int warp_;
  Layout layout_;
  int chunk_bytes_;
  int chunks_;
  const uint8_t* tiles_[2];
  const uint8_t* fp16_inputs_;
};

template <int kRows>
ONEBIT_DEVICE void multiply_block(const GemmArgs& args) {
  const int warp = warp_index();
  Group group{-1, 0};
  if (args.groups != nullptr) {
    wait_for_earlier_kernels();
    group = {load_fresh(&args.groups[blockIdx.x].part), load_fresh(&args.groups[blockIdx.x].rows)};
    if (group.rows == 0) return;
  }
  const BlockTiles work(args.matmul, blockIdx.y, group.part);
  const Operands<kRows> operands(args, work, warp);
  operands.start_weights();
  if (args.groups == nullptr)
    group.rows = min(kRows, *args.count - static_cast<int>(blockIdx.x) * kRows);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  operands.start_inputs();
  float factors[4] = {};  // lane l holds the output scales of tokens l, l + 32 and so on
#pragma unroll
  for (int i = 0; i * kLanes < kRows; ++i) {
    factors[i] = load_fresh(args.factors + blockIdx.x * kRows + i * kLanes + lane_index() % kRows);
  }

  Sums<kRows> sums = {};
  operands.multiply(sums);
#ifdef ONEBIT_WIDE_MMA
  to_mma_layout(sums);
#endif
  const int rows = group.rows;
  if (warp * 2 >= work.tiles || rows <= 0) return;
  write_outputs<kRows>(args, work, warp, rows, factors, sums);
}

template <int kRows>
ONEBIT_KERNEL(kGemmWarps* kLanes, kRows == 128 ? 1 : 2)
gemm(ONEBIT_ARGS(GemmArgs) given) {
#ifndef ONEBIT_OVERLAPS
  if constexpr (kRows < 128)  // gemm_tile_rows gives 128 only to later cards
#endif
    multiply_block<kRows>(in_place(given));
}

}  // namespace

void register_gemm(KernelTable& table) {
  table[Kernel::kGemm16] = entry(gemm<16>);
  table[Kernel::kGemm32] = entry(gemm<32>);
  if constexpr (kLargeShared) {
    table[Kernel::kGemm64] = entry(gemm<64>);
    table[Kernel::kGemm128] = entry(gemm<128>);
  }
}

}  // namespace onebit::gpu::ONEBIT_BUILD

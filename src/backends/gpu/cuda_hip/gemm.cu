// Products with many rows of activations, on tensor cores in half precision.
//
// A warp takes a pair of tiles and a block 16, 32 or 64 rows of activations. Chunks of both pass
// through a ring in shared memory. Where that makes too few blocks the columns are split too, and
// the last warp to arrive adds the parts in their fixed order. Where matrices have parts, each tile
// of activations is a group of jobs for one part.

#include "backends/gpu/cuda_hip/matmul.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kRowBytes = kHalfColumns * 2;  // of one row of activations in half a chunk

// [tile of the pair][eight rows of activations][as mma_half has them]
template <int kRows>
using Sums = float[2][kRows / 8][4];

template <int kRows>
ONEBIT_DEVICE void multiply_half(Sums<kRows>& sums, Fragments (&a)[2], const uint8_t* inputs) {
#ifdef ONEBIT_GROUP_MMA
  if constexpr (kRows > 16) {
    pin(a);
    pin(sums);
    begin_group_mma();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      group_mma(sums[0], a[0][step], describe_rows(inputs, step));
      group_mma(sums[1], a[1][step], describe_rows(inputs, step));
    }
    finish_group_mma();
    pin(sums);
    return;
  }
#elif defined(ONEBIT_WIDE_MMA)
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

// True for the one warp that is left with the whole sums. Only the first `rows` rows of activations
// matter.
template <int kRows>
ONEBIT_DEVICE bool gather_splits(const GemmArgs& args, int warp, int rows, Sums<kRows>& sums) {
  constexpr int kVectors = kRows / 4;
  const int owner = (blockIdx.y * gridDim.x + blockIdx.x) * warp_count() + warp;
  float4* parts = reinterpret_cast<float4*>(args.partials) + owner * gridDim.z * kVectors * kLanes +
                  lane_index();
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    float(&c)[4] = sums[i % 2][i / 2];
    if (i / 2 * 8 < rows) parts[(blockIdx.z * kVectors + i) * kLanes] = {c[0], c[1], c[2], c[3]};
    c[0] = c[1] = c[2] = c[3] = 0;
  }
  sync_warp();
  if (!any_lane(lane_index() == 0 && arrives_last(args.counters + owner, gridDim.z))) return false;
  sync_warp();
  // Sixteen loads are in flight at a time: with few rows there are many splits, and with many rows
  // few.
  constexpr int kSplits = kRows == 16 ? 8 : 64 / kRows;
#pragma unroll
  for (int first = 0; first < kVectors; first += 16 / kSplits) {
#pragma unroll 1
    for (int split = 0; split < gridDim.z && first / 2 * 8 < rows; split += kSplits) {
      float4 loaded[16];
#pragma unroll
      for (int j = 0; j < 16; ++j) {
        const int i = first + j / kSplits;
        const bool exists = i / 2 * 8 < rows && split + j % kSplits < gridDim.z;
        loaded[j] =
            exists ? load_fresh(parts + ((split + j % kSplits) * kVectors + i) * kLanes) : float4{};
      }
#pragma unroll
      for (int j = 0; j < 16; ++j) {
        float(&c)[4] = sums[(first + j / kSplits) % 2][(first + j / kSplits) / 2];
        c[0] += loaded[j].x, c[1] += loaded[j].y, c[2] += loaded[j].z, c[3] += loaded[j].w;
      }
    }
  }
  return true;
}

// A lane's outputs: rows 2t and 2t + 1 of every eight, and four columns eight apart (two, if
// gated).
template <int kRows>
ONEBIT_DEVICE void write_outputs(const GemmArgs& args, const Share& share, int warp, int rows,
                                 const float (&factors)[2], Sums<kRows>& sums) {
  const ProductArgs& product = args.product;
  const Segment& segment = product.segments[share.segment];
  const Segment& second = product.segments[share.gated ? 1 : share.segment];
  const int column = (share.first_tile + (warp * 2 >> share.gated)) * kTileRows + lane_index() / 4;
  const int first_row = lane_index() % 4 * 2;
  const auto row_at = [](int n) { return n / 2 * 8 + n % 2; };
  const auto sum = [&](int n, int i) -> float& { return sums[i / 2][n / 2][i % 2 * 2 + n % 2]; };
#pragma unroll
  for (int n = 0; n < kRows / 4; ++n) {
    const float factor = from_lane(factors[row_at(n) / kLanes], first_row + row_at(n) % kLanes);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum(n, i) *= factor;
  }
  bool exists[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int its_column = column + (share.gated ? i % 2 : i) * 8;
    const float bias = bias_of(i < 2 ? segment : second, min(its_column, segment.rows - 1));
    const float scale = (i < 2 ? segment : second).scale;
    exists[i] = its_column < segment.rows && (i < 2 || !share.gated);
#pragma unroll
    for (int n = 0; n < kRows / 4; ++n) sum(n, i) = sum(n, i) * scale + bias;
  }
  if (product.combine == Combine::kAdd) {
    // Loads past the edges are turned back, not skipped, so that no branch keeps them from being in
    // flight together.
    const float* residual = row_of(product.residual, blockIdx.x * kRows);
#pragma unroll
    for (int n = 0; n < kRows / 4; ++n) {
      const int offset = min(first_row + row_at(n), rows - 1) * product.residual.stride;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sum(n, i) += load_fresh(residual + (offset + min(column + i * 8, segment.rows - 1)));
    }
  } else if (share.gated) {
    const Gate gate(product.combine);
#pragma unroll
    for (int j = 0; j < kRows / 2; ++j)
      sum(j / 2, j % 2) = gate(sum(j / 2, j % 2)) * sum(j / 2, j % 2 + 2);
  }
  float* out = row_of(segment.out, blockIdx.x * kRows + first_row) + column;
  const int stride = segment.out.stride;
#pragma unroll
  for (int n = 0; n < kRows / 4; ++n) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (exists[i] && first_row + row_at(n) < rows) out[row_at(n) * stride + i * 8] = sum(n, i);
    }
  }
}

// A block's part of the columns, on its way through the ring. A stage holds a span of the
// activations, which the block shares, and a span of each tile, which its warp copies.
template <int kRows>
class Operands {
 public:
  static constexpr int kInputBytes = 2 * kRows * kRowBytes;

  ONEBIT_DEVICE Operands(const GemmArgs& args, const Share& share, int warp)
      : product_(args.product),
        ring_(shared_bytes() + product_.barriers_at, product_.depth, warp_count()),
        warp_(warp),
        layout_(product_.segments[share.segment].layout),
        chunk_bytes_(product_.segments[share.segment].chunk_bytes) {
    const int begin = product_.chunks * blockIdx.z / gridDim.z;
    chunks_ = product_.chunks * (blockIdx.z + 1) / gridDim.z - begin;
    for (int i = 0; i < 2; ++i)
      tiles_[i] = share.tile(product_, warp * 2 + i) + begin * chunk_bytes_;
    halves_ =
        args.halves + (static_cast<size_t>(blockIdx.x) * product_.chunks + begin) * kInputBytes;
  }

  ONEBIT_DEVICE void start_weights() const {
#pragma unroll 1
    for (int stage = 0; stage < product_.depth - 1; ++stage)
      copy_weights(stage * product_.span, stage);
  }

  ONEBIT_DEVICE void start_inputs() const {
#pragma unroll 1
    for (int stage = 0; stage < product_.depth - 1; ++stage)
      copy_inputs(stage * product_.span, stage);
  }

  template <bool kRare>
  ONEBIT_DEVICE void multiply(Sums<kRows>& sums) const {
    int stage = 0;
    int lap = 0;
    // Where the block does not meet, a late refill gives slower warps time to leave the stage. It
    // takes a spare stage.
    const bool late = !Ring::kMeets && product_.depth > 2;
#pragma unroll 1
    for (int first = 0; first < chunks_; first += product_.span) {
      ring_.wait_until_full(stage, lap, product_.depth - 2);
      const uint8_t* its_weights = weights(stage);
      const uint8_t* its_inputs = inputs(stage);
      const int count = min(product_.span, chunks_ - first);
      const int next = first + (product_.depth - 1) * product_.span;
      if (!late) refill(next, stage, lap);
      with_common_layout(layout_, [&]<Layout kLayout> {
        if constexpr (kRare || kLayout != kRareLayout)
          multiply_span<kLayout>(its_weights, its_inputs, count, sums);
      });
      ring_.release(stage);
      if (late) refill(next, stage, lap);
      if (++stage == product_.depth) stage = 0, ++lap;
    }
  }

 private:
  template <Layout kLayout>
  ONEBIT_DEVICE void multiply_span(const uint8_t* weights, const uint8_t* inputs, int count,
                                   Sums<kRows>& sums) const {
    constexpr int kUnroll =
        kLayout == Layout::kBit1 || kLayout == Layout::kBit2By64 || kLayout == Layout::kBit2By128
            ? 2
            : 1;
    const int chunk_bytes =
        kLayout == kRareLayout ? chunk_bytes_ : format_of(kLayout).chunk_bytes();
#pragma unroll 1
    for (; count > 0; --count, weights += chunk_bytes, inputs += kInputBytes) {
#pragma unroll kUnroll
      for (int half = 0; half < 2; ++half) {
        Fragments a[2];
        unpack_pair<kLayout>(layout_, weights, product_.span_bytes, half, a);
        multiply_half<kRows>(sums, a, inputs + half * kRows * kRowBytes);
      }
    }
  }

  ONEBIT_DEVICE uint8_t* inputs(int stage) const {
    return shared_bytes() + stage * product_.span * kInputBytes;
  }

  ONEBIT_DEVICE uint8_t* weights(int stage) const {
    return inputs(product_.depth) + (warp_ * product_.depth + stage) * 2 * product_.span_bytes;
  }

  ONEBIT_DEVICE void copy_weights(int first, int stage) const {
    if (first >= chunks_) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      ring_.copy_by_warp(stage, weights(stage) + i * product_.span_bytes,
                         tiles_[i] + first * chunk_bytes_,
                         min(product_.span, chunks_ - first) * chunk_bytes_);
    }
  }

  ONEBIT_DEVICE void copy_inputs(int first, int stage) const {
    if (first < chunks_ && Ring::copies_for_block(warp_)) {
      ring_.copy_by_block(stage, inputs(stage), halves_ + first * kInputBytes,
                          min(product_.span, chunks_ - first) * kInputBytes);
    }
    ring_.end_fill(stage);
  }

  // Fills the stage before the one in use.
  ONEBIT_DEVICE void refill(int first, int stage, int lap) const {
    if (first >= chunks_) return ring_.skip_fill();
    if (--stage < 0) stage = product_.depth - 1, --lap;
    copy_weights(first, stage);
    if (lap >= 0 && Ring::copies_for_block(warp_)) ring_.wait_until_vacant(stage, lap);
    copy_inputs(first, stage);
  }

  const ProductArgs& product_;
  Ring ring_;
  int warp_;
  Layout layout_;
  int chunk_bytes_;
  int chunks_;
  const uint8_t* tiles_[2];
  const uint8_t* halves_;
};

// The code of the rare layouts takes registers that the widest tile cannot spare, so that has a
// kernel without it too.
template <int kRows, bool kRare = true>
ONEBIT_KERNEL(kGemmWarps* kLanes, 2)
gemm(ONEBIT_ARGS(GemmArgs) given) {
  const GemmArgs& args = in_place(given);
  const int warp = warp_index();
  Group group{-1, 0};
  if (args.groups != nullptr) {
    wait_for_earlier_kernels();
    group = {load_fresh(&args.groups[blockIdx.x].part), load_fresh(&args.groups[blockIdx.x].rows)};
    if (group.rows == 0) return;
  }
  const Share share(args.product, blockIdx.y, group.part);
  const Operands<kRows> operands(args, share, warp);
  operands.start_weights();
  if (args.groups == nullptr)
    group.rows = min(kRows, *args.count - static_cast<int>(blockIdx.x) * kRows);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  operands.start_inputs();
  float factors[2] = {};  // of rows l and l + 32, in lane l
#pragma unroll
  for (int i = 0; i * kLanes < kRows; ++i) {
    factors[i] = load_fresh(args.factors + blockIdx.x * kRows + i * kLanes + lane_index() % kRows);
  }

  Sums<kRows> sums = {};
  operands.template multiply<kRare>(sums);
#ifdef ONEBIT_WIDE_MMA
  settle(sums);
#endif
  const int rows = group.rows;
  if (warp * 2 >= share.tiles || rows <= 0) return;
  if (gridDim.z > 1 && !gather_splits<kRows>(args, warp, rows, sums)) return;
  write_outputs<kRows>(args, share, warp, rows, factors, sums);
}

}  // namespace

void list_gemm(KernelTable& table) {
  table[Kernel::kGemm16] = entry(gemm<16>);
  table[Kernel::kGemm32] = entry(gemm<32>);
  if constexpr (kLargeShared) {
    table[Kernel::kGemm64] = entry(gemm<64>);
    table[Kernel::kCommonGemm64] = entry(gemm<64, false>);
  }
}

}  // namespace onebit::gpu::ONEBIT_BUILD

// Products with many rows of activations, on tensor cores in half precision.
//
// A warp takes a pair of tiles and a block 16 or 64 rows of activations. Chunks of both pass through a ring in shared
// memory. Where that makes too few blocks the columns are split too, and the last warp to arrive adds the parts in
// their fixed order.

#include "gpu/kernels/product.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kRowBytes = kHalfColumns * 2;  // of one row of activations in half a chunk

ONEBIT_KERNEL(1024, 1) narrow(ONEBIT_ARGS(NarrowArgs) args) {
  constexpr int kKept = 4;  // loads that stay in registers between the two passes
  constexpr float kTop = 16384;
  __shared__ float warp_squares[kLanes];
  __shared__ uint32_t warp_tops[kLanes];
  const int row = blockIdx.x;
  const int stride = blockDim.x * 4;
  const int padded = (args.columns + kChunkColumns - 1) / kChunkColumns * kChunkColumns;
  const bool live = row < *args.count;
  const auto weights_at = [&](int column) {
    return args.norm.weights != nullptr ? load_columns(args.norm.weights, column, args.columns) : float4{1, 1, 1, 1};
  };
  const auto values_at = [&](int column) {
    return without_padding(load_columns(row_of(args.in, row), column, args.columns), column, args.columns);
  };
  let_next_kernel_start();
  float4 kept[kKept];
#pragma unroll
  for (int i = 0; i < kKept; ++i) kept[i] = weights_at(threadIdx.x * 4 + i * stride);
  wait_for_earlier_kernels();
  if (!live) return;

  float squares = 0;
  uint32_t top = 0;
  const auto measure = [&](float4 v, float4 weights) {
    squares += sum_of_squares(v);
    v = times(v, weights);
    top = max(top, top_bits(v));
    return v;
  };
#pragma unroll
  for (int i = 0; i < kKept; ++i) kept[i] = measure(values_at(threadIdx.x * 4 + i * stride), kept[i]);
  for (int column = threadIdx.x * 4 + kKept * stride; column < padded; column += stride) {
    measure(values_at(column), weights_at(column));
  }
  squares = warp_sum(squares);
  top = warp_max(top);
  if (lane_index() == 0) warp_squares[threadIdx.x / kLanes] = squares, warp_tops[threadIdx.x / kLanes] = top;
  __syncthreads();
  squares = warp_sum(lane_index() < warp_count() ? warp_squares[lane_index()] : 0);
  const float largest = top_from_bits(warp_max(lane_index() < warp_count() ? warp_tops[lane_index()] : 0));
  if (threadIdx.x == 0) {
    const float divisor = args.norm.weights != nullptr ? rsqrtf(squares / args.columns + args.norm.epsilon) : 1;
    args.factors[row] = largest / kTop * divisor;
  }

  const float scale = kTop / largest;
  uint8_t* out =
      args.halves + static_cast<size_t>(row - row % args.tile_rows) * padded * 2 + row % args.tile_rows * kRowBytes;
  const auto store = [&](int column, float4 v) {
    if (column >= padded) return;
    uint8_t* to = out + column / kHalfColumns * args.tile_rows * kRowBytes + column % 16;
    const int piece = column % kHalfColumns / 16 * 2 ^ row % 8;
    at<uint32_t>(to + piece * 16) = pack_halves(v.x * scale, v.z * scale);
    at<uint32_t>(to + (piece ^ 1) * 16) = pack_halves(v.y * scale, v.w * scale);
  };
#pragma unroll
  for (int i = 0; i < kKept; ++i) store(threadIdx.x * 4 + i * stride, kept[i]);
  for (int column = threadIdx.x * 4 + kKept * stride; column < padded; column += stride) {
    store(column, times(values_at(column), weights_at(column)));
  }
}

// [tile of the pair][eight rows of activations][as mma_half has them]
template <int kRows>
using Sums = float[2][kRows / 8][4];

template <int kRows>
ONEBIT_DEVICE void multiply_half(Sums<kRows>& sums, Fragments (&a)[2], const uint8_t* inputs) {
#ifdef ONEBIT_GROUP_MMA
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
#else
  const int lane = lane_index();
  inputs += (lane % 8 + lane / 16 * 8) * kRowBytes;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
#pragma unroll
    for (int n = 0; n < kRows / 8; n += 2) {
      const uint4 b = load_fragments(inputs + n * 8 * kRowBytes + ((step * 2 + lane / 8 % 2) ^ lane % 8) * 16);
#pragma unroll
      for (int tile = 0; tile < 2; ++tile) {
        mma_half(sums[tile][n], a[tile][step], b.x, b.y);
        mma_half(sums[tile][n + 1], a[tile][step], b.z, b.w);
      }
    }
  }
#endif
}

// True for the one warp that is left with the whole sums. Only the first `rows` rows of activations matter.
template <int kRows>
ONEBIT_DEVICE bool gather_splits(const GemmArgs& args, int warp, int rows, Sums<kRows>& sums) {
  constexpr int kVectors = kRows / 4;
  constexpr int kTogether = kRows == 16 ? 4 : 1;  // splits whose loads are in flight at once
  const int owner = (blockIdx.y * gridDim.x + blockIdx.x) * warp_count() + warp;
  float4* parts = reinterpret_cast<float4*>(args.partials) + owner * gridDim.z * kVectors * kLanes + lane_index();
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    float(&c)[4] = sums[i % 2][i / 2];
    if (i / 2 * 8 < rows) parts[(blockIdx.z * kVectors + i) * kLanes] = {c[0], c[1], c[2], c[3]};
    c[0] = c[1] = c[2] = c[3] = 0;
  }
  sync_warp();
  if (!any_lane(lane_index() == 0 && arrives_last(args.counters + owner, gridDim.z))) return false;
  sync_warp();
#pragma unroll kTogether
  for (int split = 0; split < gridDim.z; ++split) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      float(&c)[4] = sums[i % 2][i / 2];
      const float4 v = i / 2 * 8 < rows ? load_fresh(parts + (split * kVectors + i) * kLanes) : float4{};
      c[0] += v.x, c[1] += v.y, c[2] += v.z, c[3] += v.w;
    }
  }
  return true;
}

template <int kRows>
ONEBIT_DEVICE void write_outputs(const GemmArgs& args, const Share& share, int warp, int rows, Sums<kRows>& sums) {
  const ProductArgs& product = args.product;
  const Segment& segment = product.segments[share.segment];
  const Segment& second = product.segments[share.gated ? 1 : share.segment];
  const int first_row = blockIdx.x * kRows + lane_index() % 4 * 2;
  const int first_column = (share.first_tile + (warp * 2 >> share.gated)) * kTileRows + lane_index() / 4;
  const int end_row = blockIdx.x * kRows + rows;
  float biases[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int column = first_column + (share.gated ? i % 2 : i) * 8;
    biases[i] = column < segment.rows ? bias_of(i < 2 ? segment : second, column) : 0;
  }
  // All loads come before any store, so that they are in flight together.
#pragma unroll
  for (int n = 0; n < kRows / 4; ++n) {
    const int row = first_row + n / 2 * 8 + n % 2;
    const float factor = row < end_row ? load_fresh(args.factors + row) : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float& value = sums[i / 2][n / 2][i % 2 * 2 + n % 2];
      const bool adds = product.combine == Combine::kAdd && row < end_row && first_column + i * 8 < segment.rows;
      value = value * factor * (i < 2 ? segment : second).scale + biases[i] +
              (adds ? load_fresh(row_of(product.residual, row) + first_column + i * 8) : 0);
    }
  }
#pragma unroll
  for (int n = 0; n < kRows / 4; ++n) {
    const int row = first_row + n / 2 * 8 + n % 2;
    if (row >= end_row) break;
    float* out = row_of(segment.out, row) + first_column;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float a = sums[0][n / 2][i * 2 + n % 2];
      const float b = sums[1][n / 2][i * 2 + n % 2];
      if (first_column + i * 8 < segment.rows) out[i * 8] = share.gated ? combined(product.combine, a, b) : a;
      if (!share.gated && first_column + i * 8 + kTileRows < segment.rows) out[i * 8 + kTileRows] = b;
    }
  }
}

template <int kRows>
ONEBIT_KERNEL(kGemmWarps* kLanes, 2)
gemm(ONEBIT_ARGS(GemmArgs) args) {
  constexpr int kInputBytes = 2 * kRows * kRowBytes;
  const ProductArgs& product = args.product;
  const int warp = warp_index();
  const Share share(product, blockIdx.y);
  const Layout layout = product.segments[share.segment].layout;
  const int chunk_bytes = product.segments[share.segment].chunk_bytes;
  const int begin = product.chunks * blockIdx.z / gridDim.z;
  const int chunks = product.chunks * (blockIdx.z + 1) / gridDim.z - begin;
  const uint8_t* first = share.tile(product, warp * 2) + begin * chunk_bytes;
  const uint8_t* second = share.tile(product, warp * 2 + 1) + begin * chunk_bytes;
  const uint8_t* halves = args.halves + (static_cast<size_t>(blockIdx.x) * product.chunks + begin) * kInputBytes;
  uint8_t* inputs = shared_bytes();
  uint8_t* weights = inputs + args.depth * kInputBytes + warp * args.depth * args.pair_bytes;

  const auto fetch_weights = [&](int chunk, int stage) {
    const int offset = chunk * chunk_bytes;
    if (chunk < chunks) copy_pair(weights + stage * args.pair_bytes, first + offset, second + offset, chunk_bytes);
  };
  const auto fetch_inputs = [&](int chunk, int stage) {
#pragma unroll 1
    for (int offset = threadIdx.x * 16; chunk < chunks && offset < kInputBytes; offset += blockDim.x * 16) {
      copy_16_bytes(inputs + stage * kInputBytes + offset, halves + chunk * kInputBytes + offset);
    }
    end_copy_group();
  };
  for (int chunk = 0; chunk < args.depth - 1; ++chunk) fetch_weights(chunk, chunk);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  for (int chunk = 0; chunk < args.depth - 1; ++chunk) fetch_inputs(chunk, chunk);

  Sums<kRows> sums = {};
#pragma unroll 1
  for (int chunk = 0, stage = 0, vacant = args.depth - 1; chunk < chunks; ++chunk) {
    wait_for_copies(args.depth - 2);
    publish_to_group_mma();
    __syncthreads();
    fetch_weights(chunk + args.depth - 1, vacant);
    fetch_inputs(chunk + args.depth - 1, vacant);
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      Fragments a[2];
      unpack(layout, weights + stage * args.pair_bytes, half, a);
      multiply_half<kRows>(sums, a, inputs + stage * kInputBytes + half * kRows * kRowBytes);
    }
    vacant = stage;
    stage = stage + 1 == args.depth ? 0 : stage + 1;
  }

  const int rows = min(kRows, *args.count - static_cast<int>(blockIdx.x) * kRows);
  if (warp * 2 >= share.tiles) return;
  if (gridDim.z > 1 && !gather_splits<kRows>(args, warp, rows, sums)) return;
  write_outputs<kRows>(args, share, warp, rows, sums);
}

}  // namespace

void list_gemm(KernelTable& table) {
  table[Kernel::kNarrow] = entry(narrow);
  table[Kernel::kGemm16] = entry(gemm<16>);
  table[Kernel::kGemm64] = entry(gemm<64>);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

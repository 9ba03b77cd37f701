// Prepares the input of a product that has several rows or a rotation, once for all of its blocks.

#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/matvec_methods.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kRowBytes = kHalfColumns * 2;  // of one row of halves in half a chunk

// With a rotation, the launch has 16 bytes of shared memory for each thread.
ONEBIT_DEVICE float4 rotated(const Input& input, float4 v) {
  const int block = input.rotation.block;
  return block > 0 ? rotate_in_block(v, block, reinterpret_cast<float4*>(shared_bytes())) : v;
}

// Grid: runs of columns, rows.
template <class Method>
ONEBIT_KERNEL(1024, 1)
round_input(ONEBIT_ARGS(RoundArgs) args) {
  const Input& input = args.input;
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * 4;
  const int chunks = (input.columns + kChunkColumns - 1) / kChunkColumns;
  let_next_kernel_start();
  const float4 weights = input_weights(input, column);
  wait_for_earlier_kernels();
  float4 v = load_columns(row_of(input.floats, blockIdx.y), column, input.columns);
  const float squares = warp_sum(sum_of_squares(v));
  v = rotated(input, times(v, weights));
  const float step = step_for<Method>(v);
  const typename Method::Rounded rounded = Method::round(v, step);
  if (column / kChunkColumns >= chunks) return;
  const int index = blockIdx.y * chunks + column / kChunkColumns;
  Method::store(rounded, step, args.out.inputs + index * kMatvecInputBytes,
                args.out.notes + index * kMatvecNoteBytes);
  if (lane_index() == 0) args.out.squares[index] = squares;
}

// The sum of the squares and the greatest magnitude, over the block.
ONEBIT_DEVICE float2 measure_row(float squares, uint32_t top) {
  __shared__ float warp_squares[kLanes];
  __shared__ uint32_t warp_tops[kLanes];
  squares = warp_sum(squares);
  top = warp_max(top);
  if (lane_index() == 0)
    warp_squares[threadIdx.x / kLanes] = squares, warp_tops[threadIdx.x / kLanes] = top;
  __syncthreads();
  return {warp_sum(lane_index() < warp_count() ? warp_squares[lane_index()] : 0),
          top_from_bits(warp_max(lane_index() < warp_count() ? warp_tops[lane_index()] : 0))};
}

// Gives the block's row of the halves, or -1, and sets `in` to its floats.
ONEBIT_DEVICE int find_row(const NarrowArgs& args, int count, const float*& in) {
  if (args.places == nullptr) {
    in = row_of(args.input.floats, blockIdx.x);
    return blockIdx.x < count ? static_cast<int>(blockIdx.x) : -1;
  }
  const int per_row = args.jobs.per_row;
  if (blockIdx.x >= count * per_row) return -1;
  const int row = load_fresh(args.places + blockIdx.x);
  in = args.placed ? row_of(args.input.floats, row)
                   : row_of(args.input.floats, blockIdx.x / per_row) +
                         blockIdx.x % per_row * args.jobs.in_step;
  return row;
}

// Each block measures the whole row, and stores its part.
template <bool kRotates>
ONEBIT_DEVICE void narrow_row(const NarrowArgs& args) {
  constexpr int kKept = kRotates ? 5 : 4;  // loads that stay in registers between the two passes
  constexpr float kTop = 16384;
  const Input& input = args.input;
  const int own = threadIdx.x * 4;
  const int stride = blockDim.x * 4;
  const int padded = (input.columns + kChunkColumns - 1) / kChunkColumns * kChunkColumns;
  const int count = *args.count;
  let_next_kernel_start();
  const auto weights_at = [&](int column) {
    return kRotates ? input_weights(input, column) : norm_weights(input, column);
  };
  float4 kept[kKept];
#pragma unroll
  for (int i = 0; i < kKept; ++i) kept[i] = weights_at(own + i * stride);
  wait_for_earlier_kernels();
  const float* in = nullptr;
  const int row = find_row(args, count, in);
  if (row < 0) return;

  float squares = 0;
  uint32_t top = 0;
  const auto weighted = [&](int column, float4 weights) {
    float4 v = without_padding(load_columns(in, column, input.columns), column, input.columns);
    squares += sum_of_squares(v);
    v = times(v, weights);
    top = max(top, top_bits(v));
    return v;
  };
  const auto late = [&](int column) { return weighted(column, weights_at(column)); };
#pragma unroll
  for (int i = 0; i < kKept; ++i) kept[i] = weighted(own + i * stride, kept[i]);
  for (int first = kKept * stride; first < padded; first += stride) late(first + own);
  const float2 measured = measure_row(squares, top);
  const float bound =
      measured.y * max(input.rotation.block, 1);  // on magnitudes after the rotation
  if (threadIdx.x == 0 && blockIdx.y == 0)
    args.factors[row] = bound / kTop * norm_factor(input, measured.x);

  const float scale = kTop / bound;
  uint8_t* out = args.halves + static_cast<size_t>(row - row % args.tile_rows) * padded * 2 +
                 row % args.tile_rows * kRowBytes;
  const auto store = [&](int index, float4 v) {
    if (index * stride >= padded || (kRotates && gridDim.y > 1 && index != blockIdx.y)) return;
    if constexpr (kRotates) v = rotated(input, v);
    const int column = own + index * stride;
    if (column >= padded) return;
    uint8_t* to = out + column / kHalfColumns * args.tile_rows * kRowBytes + column % 16;
    const int piece = column % kHalfColumns / 16 * 2 ^ row % 8;
    at<uint32_t>(to + piece * 16) = pack_halves(v.x * scale, v.z * scale);
    at<uint32_t>(to + (piece ^ 1) * 16) = pack_halves(v.y * scale, v.w * scale);
  };
#pragma unroll
  for (int i = 0; i < kKept; ++i) store(i, kept[i]);
  for (int i = kKept; i * stride < padded; ++i) store(i, late(own + i * stride));
}

// Grid: rows or jobs, parts. It lasts about a microsecond, so the plain case has short code of its
// own.
ONEBIT_KERNEL(1024, 1) narrow(ONEBIT_ARGS(NarrowArgs) args) {
  args.input.rotation.block == 0 ? narrow_row<false>(args) : narrow_row<true>(args);
}

}  // namespace

void list_inputs(KernelTable& table) {
  table[Kernel::kRoundBase3] = entry(round_input<IntegerMethod<kBase3Bits>>);
  table[Kernel::kRoundBit1] = entry(round_input<IntegerMethod<1>>);
  table[Kernel::kRoundBit2] = entry(round_input<IntegerMethod<2>>);
  table[Kernel::kRoundBit4] = entry(round_input<IntegerMethod<4>>);
  table[Kernel::kNarrow] = entry(narrow);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

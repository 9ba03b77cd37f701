// Prepares a matmul's activations once for all of its blocks: RMS norm, Hadamard rotation, then
// either quantization per chunk for a matvec (see matvec_methods.cuh) or conversion to FP16 with
// one scale per row for GEMM (see ConvertArgs). Also adds up the results of a split-K GEMM, which
// are usually the next GEMM's activations.

#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/sub_block_method.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kRowBytes = kHalfColumns * 2;  // 64 FP16 activations of one token

// Applies the rotation, if any. The launch must then have 16 bytes of shared memory per thread.
ONEBIT_DEVICE float4 rotated(const Input& input, float4 v) {
  const int block = input.rotation.block;
  return block > 0 ? rotate_in_block(v, block, reinterpret_cast<float4*>(shared_bytes())) : v;
}

// Grid: runs of columns, rows.
template <class Method>
ONEBIT_KERNEL(1024, 1)
quantize_input(ONEBIT_ARGS(QuantizeArgs) args) {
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
  const typename Method::Quantized quantized = Method::quantize(v, step);
  if (column / kChunkColumns >= chunks) return;
  const int index = blockIdx.y * chunks + column / kChunkColumns;
  Method::store(quantized, step, args.out.inputs + index * kMatvecInputBytes,
                args.out.metadata + index * kMatvecMetaBytes);
  if (lane_index() == 0) args.out.squares[index] = squares;
}

ONEBIT_DEVICE float4 sum_of_splits(const float* first, const SplitSums& sums) {
  float4 parts[kMaxSplits];
#pragma unroll
  for (int i = 0; i < kMaxSplits; ++i)
    parts[i] = load_columns(first + i * sums.step, 0, sums.splits - i);
  float4 sum = parts[0];
#pragma unroll
  for (int i = 1; i < kMaxSplits; ++i)
    sum = {sum.x + parts[i].x, sum.y + parts[i].y, sum.z + parts[i].z, sum.w + parts[i].w};
  return sum;
}

// Writes four columns of a split-K GEMM's output, and returns them.
ONEBIT_DEVICE float4 add_splits_at(const SplitSums& sums, int row, int column) {
  if (column >= sums.columns) return {};
  const float* other = row_of(sums.other, row) + column;
  const float4 residual = load_columns(other, 0, sums.combine == Combine::kAdd);
  float4 v = sum_of_splits(row_of(sums.parts, row) + column, sums);
  v = {v.x + residual.x, v.y + residual.y, v.z + residual.z, v.w + residual.w};
  if (is_gated(sums.combine)) {
    const Gate gate(sums.combine);
    v = times({gate(v.x), gate(v.y), gate(v.z), gate(v.w)}, sum_of_splits(other, sums));
  }
  *reinterpret_cast<float4*>(row_of(sums.out, row) + column) = v;
  return v;
}

// Grid: rows, runs of columns of one output after another.
ONEBIT_KERNEL(256, 2) add_splits(ONEBIT_ARGS(AddSplitsArgs) given) {
  const AddSplitsArgs& args = in_place(given);
  const bool live = args.count == nullptr || blockIdx.x < *args.count;
  const int run = blockDim.x * 4;
  int output = 0;
  int first = blockIdx.y * run;
  for (; first >= args.outputs[output].columns; ++output)
    first -= (args.outputs[output].columns + run - 1) / run * run;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (live) add_splits_at(args.outputs[output], blockIdx.x, first + threadIdx.x * 4);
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
          max_abs_from_bits(warp_max(lane_index() < warp_count() ? warp_tops[lane_index()] : 0))};
}

// Returns this block's output row, or -1 if it has none, and points `in` at its input.
ONEBIT_DEVICE int find_row(const ConvertArgs& args, int count, const float*& in) {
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

// Converts one row to FP16. Each block finds the whole row's scale, and stores its own part.
template <bool kRotates, bool kAdds>
ONEBIT_DEVICE void convert_row(const ConvertArgs& args) {
  constexpr int kKept = kRotates ? 5 : 4;  // loads that stay in registers between the two passes
  constexpr float kMaxValue = 16384;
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

  // Each thread adds up the columns that it goes on to read. The last that it adds stay in `added`.
  float4 added{};
#pragma unroll 1
  for (int first = (padded - 1) / stride * stride; kAdds && first >= 0; first -= stride)
    added = add_splits_at(args.unfinished, row, first + own);

  float squares = 0;
  uint32_t top = 0;
  const auto weighted = [&](int column, float4 weights) {
    float4 v = kAdds && column == own ? added : load_columns(in, column, input.columns);
    v = without_padding(v, column, input.columns);
    squares += sum_of_squares(v);
    v = times(v, weights);
    top = max(top, max_abs_bits(v));
    return v;
  };
  const auto late = [&](int column) { return weighted(column, weights_at(column)); };
#pragma unroll
  for (int i = 0; i < kKept; ++i) kept[i] = weighted(own + i * stride, kept[i]);
  for (int first = kKept * stride; first < padded; first += stride) late(first + own);
  const float2 measured = measure_row(squares, top);
  // Bounds the magnitudes after the rotation.
  const float bound = measured.y * max(input.rotation.block, 1);
  if (threadIdx.x == 0 && blockIdx.y == 0)
    args.factors[row] = bound / kMaxValue * norm_factor(input, measured.x);

  const float scale = kMaxValue / bound;
  uint8_t* out = args.fp16_inputs + static_cast<size_t>(row - row % args.tile_rows) * padded * 2 +
                 row % args.tile_rows * kRowBytes;
  const auto store = [&](int index, float4 v) {
    if (index * stride >= padded || (kRotates && gridDim.y > 1 && index != blockIdx.y)) return;
    if constexpr (kRotates) v = rotated(input, v);
    const int column = own + index * stride;
    if (column >= padded) return;
    uint8_t* to = out + column / kHalfColumns * args.tile_rows * kRowBytes + column % 16;
    const int piece = column % kHalfColumns / 16 * 2 ^ row % 8;
    at<uint32_t>(to + piece * 16) = pack_fp16(v.x * scale, v.z * scale);
    at<uint32_t>(to + (piece ^ 1) * 16) = pack_fp16(v.y * scale, v.w * scale);
  };
#pragma unroll
  for (int i = 0; i < kKept; ++i) store(i, kept[i]);
  for (int i = kKept; i * stride < padded; ++i) store(i, late(own + i * stride));
}

// Grid: rows (if batched, pairs of a token and an expert or head), parts of a row. The kernel lasts
// about a microsecond, so the case without a Hadamard rotation has its own shorter code.
template <bool kAdds>
ONEBIT_KERNEL(1024, 1)
convert_fp16(ONEBIT_ARGS(ConvertArgs) args) {
  args.input.rotation.block == 0 ? convert_row<false, kAdds>(args) : convert_row<true, kAdds>(args);
}

}  // namespace

void register_inputs(KernelTable& table) {
  table[Kernel::kQuantizeBase3] = entry(quantize_input<IntegerMethod<kBase3Bits>>);
  table[Kernel::kQuantizeBit1] = entry(quantize_input<IntegerMethod<1>>);
  table[Kernel::kQuantizeBit2] = entry(quantize_input<IntegerMethod<2>>);
  table[Kernel::kQuantizeBit4] = entry(quantize_input<IntegerMethod<4>>);
  table[Kernel::kQuantizeSubBlock] = entry(quantize_input<SubBlockMethod>);
  table[Kernel::kConvertFp16] = entry(convert_fp16<false>);
  table[Kernel::kAddSplitsAndConvert] = entry(convert_fp16<true>);
  table[Kernel::kAddSplits] = entry(add_splits);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

// The skinny matmul: row-major FP32 weights with few rows, such as a router's, multiplied in FP32.
// Such a matrix would occupy too few tensor cores, and rounding to FP16 could change which experts
// are chosen.
//
// A warp computes 8 outputs for 4 tokens over a slice of the columns, and the slices are added in
// shared memory.

#include "backends/gpu/cuda_hip/inputs.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

static_assert(kSkinnyRows * kSkinnyOutputs == kLanes);

// A warp's rows of the matrix, and its slice of their columns.
struct Slice {
  const SkinnyMatrix& matrix;
  int first_output;
  int first_column;
  int stride;
  int columns;

  ONEBIT_DEVICE float4 weights(int output, int column) const {
    const int row = min(first_output + output, matrix.rows - 1);
    return *reinterpret_cast<const float4*>(matrix.weights + static_cast<size_t>(row) * columns +
                                            column);
  }

  // Prefetches the weights into the cache, with many loads in flight.
  ONEBIT_DEVICE float touch() const {
    constexpr int kTouched = 5;
    float touched = 0;
#pragma unroll 1
    for (int first = first_column; first < columns; first += kTouched * stride) {
#pragma unroll
      for (int i = 0; i < kTouched * kSkinnyOutputs; ++i)
        touched +=
            weights(i % kSkinnyOutputs, min(first + i / kSkinnyOutputs * stride, columns - 4)).x;
    }
    return touched;
  }

  // Lane 8r + o gets output o of token r, and that token's sum of squares.
  ONEBIT_DEVICE float2 multiply(const Input& input, int first_row, int rows) const {
    float sums[kLanes] = {};
    float squares[kSkinnyRows] = {};
#pragma unroll 1
    for (int column = first_column; column < columns; column += stride) {
      float4 values[kSkinnyRows];
      float4 its_weights[kSkinnyOutputs];
      const float4 norm = norm_weights(input, column);
#pragma unroll
      for (int r = 0; r < kSkinnyRows; ++r)
        values[r] =
            load_columns(row_of(input.floats, first_row + r), column, r < rows ? columns : 0);
#pragma unroll
      for (int i = 0; i < kSkinnyOutputs; ++i) its_weights[i] = weights(i, column);
#pragma unroll
      for (int r = 0; r < kSkinnyRows; ++r) {
        squares[r] += sum_of_squares(values[r]);
        const float4 v = times(values[r], norm);
#pragma unroll
        for (int i = 0; i < kSkinnyOutputs; ++i) {
          const float4& w = its_weights[i];
          float& sum = sums[r * kSkinnyOutputs + i];
          sum = fmaf(v.x, w.x, fmaf(v.y, w.y, fmaf(v.z, w.z, fmaf(v.w, w.w, sum))));
        }
      }
    }
    float own_squares = 0;
#pragma unroll
    for (int r = 0; r < kSkinnyRows; ++r) {
      const float total = warp_sum(squares[r]);
      if (lane_index() / kSkinnyOutputs == r) own_squares = total;
    }
    return {sum_each<kLanes>(sums), own_squares};
  }
};

// Grid: runs of outputs, runs of rows.
ONEBIT_KERNEL(kSkinnyWarps* kLanes, 2) skinny(ONEBIT_ARGS(SkinnyArgs) args) {
  __shared__ float2 parts[kSkinnyWarps][kLanes];
  const Input& input = args.input;
  const int warp = warp_index();
  const int first_blocks = (args.matrices[0].rows + kSkinnyOutputs - 1) / kSkinnyOutputs;
  const bool second = blockIdx.x >= first_blocks;
  const SkinnyMatrix& matrix = args.matrices[second];
  const Slice slice{matrix,
                    static_cast<int>(blockIdx.x - (second ? first_blocks : 0)) * kSkinnyOutputs,
                    warp % args.slices * kChunkColumns + lane_index() * 4,
                    args.slices * kChunkColumns, input.columns};
  const int first_row = (blockIdx.y * kSkinnyWarps + warp) / args.slices * kSkinnyRows;
  const int rows = *args.count - first_row;
  let_next_kernel_start();
  if (args.slices == kSkinnyWarps)
    parts[warp][lane_index()].x = slice.touch();  // stored so that the loads are not optimised away
  if (!args.independent) wait_for_earlier_kernels();
  parts[warp][lane_index()] = rows > 0 ? slice.multiply(input, first_row, rows) : float2{};
  __syncthreads();
  const int row = lane_index() / kSkinnyOutputs;
  const int output = slice.first_output + lane_index() % kSkinnyOutputs;
  if (warp % args.slices == 0 && row < rows && output < matrix.rows) {
    float2 total{};
    for (int i = 0; i < args.slices; ++i)
      total = {total.x + parts[warp + i][lane_index()].x,
               total.y + parts[warp + i][lane_index()].y};
    const float factor = norm_factor(input, total.y);
    row_of(matrix.out, first_row + row)[output] =
        total.x * factor * matrix.scale + (matrix.bias != nullptr ? matrix.bias[output] : 0);
  }
  // One block still waits, so that this kernel cannot end before the previous one. A later kernel
  // that waits for this one has then waited for both.
  if (args.independent && blockIdx.x == 0 && blockIdx.y == 0) wait_for_earlier_kernels();
}

}  // namespace

void register_skinny_matmul(KernelTable& table) { table[Kernel::kSkinny] = entry(skinny); }

}  // namespace onebit::gpu::ONEBIT_BUILD

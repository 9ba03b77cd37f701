// Products with matrices of few rows, such as a router's, in floats. They would keep too few tensor
// cores busy, and rounding would change which experts are chosen.

#include "backends/gpu/cuda_hip/inputs.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

static_assert(kThinRows * kThinOutputs == kLanes);

// Lane l gets the warp's sum of values[l].
ONEBIT_DEVICE float sum_each(float (&values)[kLanes]) {
#pragma unroll
  for (int level = 0; level < 5; ++level) {
    const int mask = kLanes / 2 >> level;
    const bool upper = (lane_index() & mask) != 0;
#pragma unroll
    for (int i = 0; i < kLanes / 2; ++i) {
      if (i >= mask) continue;
      const float low = values[i];
      const float high = values[i + mask];
      values[i] = (upper ? high : low) + from_lane_xor(upper ? low : high, mask);
    }
  }
  return values[0];
}

// A warp's rows of the matrix, and its slice of their columns.
struct Slice {
  const ThinMatrix& matrix;
  int first_output;
  int first_column;
  int stride;
  int columns;

  ONEBIT_DEVICE float4 weights(int output, int column) const {
    const int row = min(first_output + output, matrix.rows - 1);
    return *reinterpret_cast<const float4*>(matrix.weights + static_cast<size_t>(row) * columns +
                                            column);
  }

  // Brings the weights into the cache, with many loads in flight.
  ONEBIT_DEVICE float touch() const {
    constexpr int kTouched = 5;
    float touched = 0;
#pragma unroll 1
    for (int first = first_column; first < columns; first += kTouched * stride) {
#pragma unroll
      for (int i = 0; i < kTouched * kThinOutputs; ++i)
        touched += weights(i % kThinOutputs, min(first + i / kThinOutputs * stride, columns - 4)).x;
    }
    return touched;
  }

  // For lane 8r + o: output o of row r, and the sum of that row's squares.
  ONEBIT_DEVICE float2 multiply(const Input& input, int first_row, int rows) const {
    float sums[kLanes] = {};
    float squares[kThinRows] = {};
#pragma unroll 1
    for (int column = first_column; column < columns; column += stride) {
      float4 values[kThinRows];
      float4 its_weights[kThinOutputs];
      const float4 norm = norm_weights(input, column);
#pragma unroll
      for (int r = 0; r < kThinRows; ++r)
        values[r] =
            load_columns(row_of(input.floats, first_row + r), column, r < rows ? columns : 0);
#pragma unroll
      for (int i = 0; i < kThinOutputs; ++i) its_weights[i] = weights(i, column);
#pragma unroll
      for (int r = 0; r < kThinRows; ++r) {
        squares[r] += sum_of_squares(values[r]);
        const float4 v = times(values[r], norm);
#pragma unroll
        for (int i = 0; i < kThinOutputs; ++i) {
          const float4& w = its_weights[i];
          float& sum = sums[r * kThinOutputs + i];
          sum = fmaf(v.x, w.x, fmaf(v.y, w.y, fmaf(v.z, w.z, fmaf(v.w, w.w, sum))));
        }
      }
    }
    float own_squares = 0;
#pragma unroll
    for (int r = 0; r < kThinRows; ++r) {
      const float total = warp_sum(squares[r]);
      if (lane_index() / kThinOutputs == r) own_squares = total;
    }
    return {sum_each(sums), own_squares};
  }
};

// Grid: runs of outputs, runs of rows.
ONEBIT_KERNEL(kThinWarps* kLanes, 2) thin(ONEBIT_ARGS(ThinArgs) args) {
  __shared__ float2 parts[kThinWarps][kLanes];
  const Input& input = args.input;
  const int warp = warp_index();
  const int first_blocks = (args.matrices[0].rows + kThinOutputs - 1) / kThinOutputs;
  const bool second = blockIdx.x >= first_blocks;
  const ThinMatrix& matrix = args.matrices[second];
  const Slice slice{matrix,
                    static_cast<int>(blockIdx.x - (second ? first_blocks : 0)) * kThinOutputs,
                    warp % args.slices * kChunkColumns + lane_index() * 4,
                    args.slices * kChunkColumns, input.columns};
  const int first_row = (blockIdx.y * kThinWarps + warp) / args.slices * kThinRows;
  const int rows = *args.count - first_row;
  let_next_kernel_start();
  if (args.slices == kThinWarps)
    parts[warp][lane_index()].x = slice.touch();  // stored so that the loads are kept
  if (!args.aside) wait_for_earlier_kernels();
  parts[warp][lane_index()] = rows > 0 ? slice.multiply(input, first_row, rows) : float2{};
  __syncthreads();
  const int row = lane_index() / kThinOutputs;
  const int output = slice.first_output + lane_index() % kThinOutputs;
  if (warp % args.slices == 0 && row < rows && output < matrix.rows) {
    float2 total{};
    for (int i = 0; i < args.slices; ++i)
      total = {total.x + parts[warp + i][lane_index()].x,
               total.y + parts[warp + i][lane_index()].y};
    const float factor = norm_factor(input, total.y);
    row_of(matrix.out, first_row + row)[output] =
        total.x * factor * matrix.scale + (matrix.bias != nullptr ? matrix.bias[output] : 0);
  }
  // One block is enough to keep later kernels behind the previous one.
  if (args.aside && blockIdx.x == 0 && blockIdx.y == 0) wait_for_earlier_kernels();
}

}  // namespace

void list_thin(KernelTable& table) { table[Kernel::kThin] = entry(thin); }

}  // namespace onebit::gpu::ONEBIT_BUILD

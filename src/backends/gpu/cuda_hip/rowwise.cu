// The small kernels: weight repacking, embedding lookup, elementwise ops, gather, Hadamard rotation
// and norms. Activations are row-major FP32, and blockIdx.x is the row. This file also builds the
// table of all kernels.

#include "backends/gpu/args/rows.h"
#include "backends/gpu/cuda_hip/activations.cuh"
#include "backends/gpu/cuda_hip/hadamard.cuh"
#include "backends/gpu/cuda_hip/kernel_table.cuh"
#include "backends/gpu/repack.h"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

// Grid: chunks, tiles. One warp a block.
__global__ void repack_chunk(ONEBIT_ARGS(RepackArgs) args) {
  pack_lane(args.file, blockIdx.y, blockIdx.x, threadIdx.x, args.tiles);
}

__global__ void read_all(ONEBIT_ARGS(ReadArgs) args) {
  uint32_t seen = 0;
#pragma unroll 4
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < args.vectors;
       i += gridDim.x * blockDim.x) {
    const uint4 v = load_fresh(static_cast<const uint4*>(args.data) + i);
    seen |= v.x ^ v.y ^ v.z ^ v.w;
  }
  if (seen != 0) *args.sink = seen;
}

// Lets the next kernel start and waits for the previous one. Returns whether this block's row is in
// the batch; with a null `count` every row is.
ONEBIT_DEVICE bool begin_row(const int* count) {
  const bool live = count == nullptr || blockIdx.x < *count;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  return live;
}

// embed, elementwise, map and gather have a grid of rows and runs of columns.
__global__ void embed(ONEBIT_ARGS(EmbedArgs) args) {
  const int column = blockIdx.y * blockDim.x + threadIdx.x;
  if (!begin_row(args.count) || column >= args.columns) return;
  const auto* info = reinterpret_cast<const uint8_t*>(args.rows + blockIdx.x);
  const int row = min(at<int>(info + args.index_at), args.last_row);
  row_of(args.out, blockIdx.x)[column] =
      packed_weight(args.layout, args.tiles, args.columns, row, column) * args.scale;
}

__global__ void elementwise(ONEBIT_ARGS(ElementwiseArgs) args) {
  const int column = blockIdx.y * blockDim.x + threadIdx.x;
  const bool selects = args.combine == Combine::kNone;
  const int row = selects ? args.selected[blockIdx.x] : blockIdx.x;
  if (!begin_row(args.count) || column >= args.width) return;
  const float a = load_fresh(row_of(args.a, row) + column);
  row_of(args.out, blockIdx.x)[column] =
      selects ? a : combined(args.combine, a, load_fresh(row_of(args.b, row) + column));
}

__global__ void map(ONEBIT_ARGS(MapArgs) args) {
  const int column = blockIdx.y * blockDim.x + threadIdx.x;
  const bool within = column < args.width;
  const float weight = within && args.weights != nullptr ? args.weights[column] : 1;
  const float bias = within && args.bias != nullptr ? args.bias[column] : 0;
  if (!begin_row(args.count) || !within) return;
  const float value =
      activated(args.activation, args.in_scale * load_fresh(row_of(args.in, blockIdx.x) + column));
  row_of(args.out, blockIdx.x)[column] = args.out_scale * value * weight + bias;
}

__global__ void gather(ONEBIT_ARGS(GatherArgs) args) {
  const int column = blockIdx.y * blockDim.x + threadIdx.x;
  const int source = column < args.width ? static_cast<int>(args.columns[column]) : 0;
  if (!begin_row(args.count) || column >= args.width) return;
  row_of(args.out, blockIdx.x)[column] =
      load_fresh(source < args.a_width ? row_of(args.a, blockIdx.x) + source
                                       : row_of(args.b, blockIdx.x) + source - args.a_width);
}

// Grid: rows, runs of columns. Each thread has four columns, and 16 bytes of shared memory.
ONEBIT_KERNEL(1024, 1) rotate(ONEBIT_ARGS(RotateArgs) args) {
  const int column = (blockIdx.y * blockDim.x + threadIdx.x) * 4;
  const Rotation& rotation = args.rotation;
  const float4 signs =
      scaled(rotation.signs != nullptr ? load_columns(rotation.signs, column, args.width)
                                       : float4{1, 1, 1, 1},
             rsqrtf(rotation.block));
  if (!begin_row(args.count)) return;
  float4 v = without_padding(load_columns(row_of(args.in, blockIdx.x), column, args.width), column,
                             args.width);
  v = rotate_in_block(args.inverse ? v : times(v, signs), rotation.block,
                      reinterpret_cast<float4*>(shared_bytes()));
  if (column < args.width)
    *reinterpret_cast<float4*>(row_of(args.out, blockIdx.x) + column) =
        args.inverse ? times(v, signs) : v;
}

// The threads that norm one group: a warp, or the whole block.
struct NormThreads {
  bool whole;

  ONEBIT_DEVICE int size() const { return whole ? blockDim.x : kLanes; }
  ONEBIT_DEVICE int member() const { return whole ? threadIdx.x : lane_index(); }

  ONEBIT_DEVICE float sum(float value) const {
    __shared__ float of_warps[kLanes];
    value = warp_sum(value);
    if (!whole) return value;
    __syncthreads();
    if (lane_index() == 0) of_warps[threadIdx.x / kLanes] = value;
    __syncthreads();
    return warp_sum(lane_index() < warp_count() ? of_warps[lane_index()] : 0);
  }
};

// RMS norm or LayerNorm of each group of columns. Grid: rows, runs of groups. A thread's first
// values stay in registers between the passes.
ONEBIT_KERNEL(1024, 1) norm(ONEBIT_ARGS(NormArgs) args) {
  constexpr int kKept = 4;
  const NormThreads threads{args.group > kWidestWarpNorm};
  const int first =
      (threads.whole ? blockIdx.y : blockIdx.y * warp_count() + warp_index()) * args.group;
  const int source =
      args.order != nullptr && first < args.width ? static_cast<int>(args.order[first]) : first;
  if (!begin_row(args.count) || first >= args.width) return;
  const float* in = row_of(args.in, blockIdx.x) + source;
  const auto other_at = [&](int i) {
    return args.combine != Combine::kNone ? load_fresh(row_of(args.other, blockIdx.x) + source + i)
                                          : 0;
  };
  float kept[kKept];
  float others[kKept];
#pragma unroll
  for (int k = 0; k < kKept; ++k) {
    const int i = min(threads.member() + k * threads.size(), args.group - 1);
    kept[k] = load_fresh(in + i), others[k] = other_at(i);
  }
  const auto for_each = [&](auto action) {
#pragma unroll
    for (int k = 0; k < kKept; ++k) {
      if (const int i = threads.member() + k * threads.size(); i < args.group)
        action(i, kept[k], others[k]);
    }
    for (int i = threads.member() + kKept * threads.size(); i < args.group; i += threads.size())
      action(i, load_fresh(in + i), other_at(i));
  };
  float mean = 0;
  if (args.centred) {
    for_each([&](int, float value, float) { mean += value; });
    mean = threads.sum(mean) / args.group;
  }
  float squares = 0;
  for_each([&](int, float value, float) { squares += (value - mean) * (value - mean); });
  const float factor = 1 / sqrtf(threads.sum(squares) / args.group + args.norm.epsilon);
  for_each([&](int i, float value, float other) {
    value =
        (value - mean) * factor * args.norm.weights[i] + (args.bias != nullptr ? args.bias[i] : 0);
    if (args.column_weights != nullptr) value *= args.column_weights[first + i];
    row_of(args.out, blockIdx.x)[first + i] =
        args.combine == Combine::kNone ? value : combined(args.combine, other, value);
  });
}

}  // namespace

KernelTable kernel_table() {
  KernelTable table;
  table[Kernel::kRepack] = entry(repack_chunk);
  table[Kernel::kRead] = entry(read_all);
  table[Kernel::kEmbed] = entry(embed);
  table[Kernel::kElementwise] = entry(elementwise);
  table[Kernel::kMap] = entry(map);
  table[Kernel::kGather] = entry(gather);
  table[Kernel::kRotate] = entry(rotate);
  table[Kernel::kNorm] = entry(norm);
  register_top_k(table);
  register_inputs(table);
  register_matvec(table);
  register_prequantized_matvec(table);
  register_gemm(table);
  register_skinny_matmul(table);
  register_experts(table);
  register_split_attention(table);
  register_tile_attention(table);
  register_wide_attention(table);
  register_wide_tile_attention(table);
  register_group_attention(table);
  register_recurrent(table);
  register_head_scan(table);
  register_delta(table);
  register_resident(table);
  return table;
}

}  // namespace onebit::gpu::ONEBIT_BUILD

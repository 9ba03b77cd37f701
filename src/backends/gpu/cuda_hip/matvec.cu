// Products with up to four rows of activations, with the norm before them and the sum or activation
// after them.
//
// A block takes some tiles, and each of its warps every eighth chunk of them. Pairs of tiles start
// to enter a ring in shared memory before the previous kernel has ended. A warp rounds its own
// columns of the input, with one scale a chunk. Lanes 4g + t compute row t of the activations.
// These kernels last microseconds, so whatever can be worked out before the wait for the previous
// kernel is.

#include "backends/gpu/cuda_hip/filler.cuh"
#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/matvec_methods.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kThreads = kMatvecWarps * kLanes;
constexpr int kBatch = 5;  // chunks that a warp rounds together
constexpr int kShortBatch = 4;
constexpr int kLongBatch = 12;

// This lane's columns of every eighth chunk from `first` on.
template <int kCount>
ONEBIT_DEVICE void load_chunks(const float* row, int first, int columns, float4 (&to)[kCount]) {
  const int column = first * kChunkColumns + lane_index() * 4;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    constexpr int kStride = kMatvecWarps * kChunkColumns;
    to[i] = load_columns(row + column, i * kStride, columns - column);
  }
}

// Rounds those chunks of one row. With a norm's weights, returns the sum of their squares.
template <class Method, int kCount>
ONEBIT_DEVICE float round_chunks(const MatvecArgs& args, const float* in, int row, int first,
                                 const float4* weights) {
  float4 values[kCount];
  load_chunks(in, first, args.input.columns, values);
  uint8_t* inputs =
      shared_bytes() + args.inputs_at + (row * args.product.chunks + first) * kMatvecInputBytes;
  uint8_t* notes =
      shared_bytes() + args.notes_at + (row * args.product.chunks + first) * kMatvecNoteBytes;
  float squares = 0;
  float steps[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    float4& v = values[i];
    if constexpr (!Method::kInteger) {  // only a row of float weights can end within four columns
      v = without_padding(v, (first + i * kMatvecWarps) * kChunkColumns + lane_index() * 4,
                          args.input.columns);
    }
    if (weights != nullptr) squares += sum_of_squares(v), v = times(v, weights[i]);
    steps[i] = step_for<Method>(v);
  }
  if (weights != nullptr) squares = warp_sum(squares);
  typename Method::Rounded rounded[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) rounded[i] = Method::round(values[i], steps[i]);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (first + i * kMatvecWarps >= args.product.chunks) break;
    Method::store(rounded[i], steps[i], inputs + i * kMatvecWarps * kMatvecInputBytes,
                  notes + i * kMatvecWarps * kMatvecNoteBytes);
  }
  return squares;
}

// `weights` are the norm's, for the warp's first batch of chunks. Rounding chunks past the end
// takes as long as any, so a narrow input has a shorter batch.
template <class Method>
ONEBIT_DEVICE void round_input(const MatvecArgs& args, const float* in, int warp, int row,
                               float4 (&weights)[kBatch]) {
  constexpr int kStride = kBatch * kMatvecWarps;
  const int chunks = args.product.chunks;
  const bool narrow = chunks <= kShortBatch * kMatvecWarps;
  if (const float* norm = args.input.norm.weights; norm != nullptr) {
    float squares = narrow ? round_chunks<Method, kShortBatch>(args, in, row, warp, weights) : 0;
#pragma unroll 1
    for (int first = warp; !narrow && first < chunks; first += kStride) {
      if (chunks > kStride && (first > warp || row > 0))
        load_chunks(norm, first, args.input.columns, weights);
      squares += round_chunks<Method, kBatch>(args, in, row, first, weights);
    }
    if (lane_index() == 0)
      at<float>(shared_bytes() + args.squares_at + (row * kMatvecWarps + warp) * 4) = squares;
  } else if (narrow) {
    round_chunks<Method, kShortBatch>(args, in, row, warp, nullptr);
  } else if (chunks <= kLongBatch / 2 * kMatvecWarps) {
    round_chunks<Method, kLongBatch / 2>(args, in, row, warp, nullptr);
  } else {
#pragma unroll 1
    for (int first = warp; first < chunks; first += kLongBatch * kMatvecWarps)
      round_chunks<Method, kLongBatch>(args, in, row, first, nullptr);
  }
}

// In place of rounding, where an earlier kernel has done it. By the whole block.
ONEBIT_DEVICE void copy_input(const MatvecArgs& args, int warp) {
  const int chunks = args.product.chunks;
  const int bytes = args.rows * chunks * (kMatvecInputBytes + kMatvecNoteBytes);
#pragma unroll 2
  for (int i = threadIdx.x * 16; i < bytes; i += kThreads * 16)
    copy_16_bytes(shared_bytes() + args.inputs_at + i, args.rounded.inputs + i);
  end_copy_group();
  if (args.input.norm.weights != nullptr && warp < args.rows) {
    const float squares = total_squares(args, warp);
    if (lane_index() < kMatvecWarps)
      at<float>(shared_bytes() + args.squares_at + (warp * kMatvecWarps + lane_index()) * 4) =
          lane_index() == 0 ? squares : 0;
  }
  wait_for_copies(0);
  __syncthreads();
}

// The sums are [row of activations][tile][row of the tile][warp].
ONEBIT_DEVICE int sums_offset(const MatvecArgs& args, int row, int tile, int tile_row) {
  return args.sums_at +
         ((row * (args.product.block_tiles + 1 & ~1) + tile) * kTileRows + tile_row) *
             kMatvecSumBytes;
}

// A lane's offsets in shared memory.
struct Places {
  uint32_t inputs;
  uint32_t notes;
  uint32_t sums;

  ONEBIT_DEVICE Places(const MatvecArgs& args, int warp, int input_offset) {
    const int lane = lane_index();
    const int row = min(lane % 4, args.rows - 1);
    const int last = kRowsTogether ? args.rows - 1 : 0;
    inputs = args.inputs_at + min(lane / 8, last) * args.product.chunks * kMatvecInputBytes +
             input_offset;
    notes = args.notes_at + min(lane % 4, last) * args.product.chunks * kMatvecNoteBytes;
    sums = sums_offset(args, row, 0, lane / 4) + warp * 4;
    pin(inputs), pin(notes), pin(sums);
  }

  ONEBIT_DEVICE Places after(int chunks) const {
    Places later = *this;
    later.inputs += chunks * kMatvecInputBytes, later.notes += chunks * kMatvecNoteBytes;
    return later;
  }
};

// Multiplies the warp's chunks in a stage, which holds those from `first` on.
template <class Method, Layout kLayout>
ONEBIT_DEVICE void multiply_span(const ProductArgs& product, const Places& places, int warp,
                                 int stage, int first, float (&sums)[2][2]) {
  constexpr int kChunkBytes = format_of(kLayout).chunk_bytes();
  constexpr int kTogether = Method::kTogether;
  const int end = min(first + product.span, product.chunks);
  const uint8_t* pair = shared_bytes() + stage * 2 * product.span_bytes - first * kChunkBytes;
  const auto multiply = [&](int chunk) {
    Method::template multiply<kLayout>(pair + chunk * kChunkBytes, product.span_bytes,
                                       shared_bytes() + places.inputs + chunk * kMatvecInputBytes,
                                       shared_bytes() + places.notes + chunk * kMatvecNoteBytes,
                                       sums);
  };
  int chunk = first + ((warp - first) & (kMatvecWarps - 1));
  if constexpr (kTogether > 1) {
#pragma unroll 1
    for (; chunk + (kTogether - 1) * kMatvecWarps < end; chunk += kTogether * kMatvecWarps) {
#pragma unroll
      for (int i = 0; i < kTogether; ++i) multiply(chunk + i * kMatvecWarps);
    }
  }
#pragma unroll 1
  for (; chunk < end; chunk += kMatvecWarps) multiply(chunk);
}

template <class Method>
ONEBIT_DEVICE void multiply_tiles(const MatvecArgs& args, const Share& share, const Ring& ring,
                                  int warp, Places places, Filler<Order::kPairByPair>& filler) {
  const ProductArgs& product = args.product;
  const Layout layout = product.segments[share.segment].layout;
  int stage = 0;
  int lap = 0;
#pragma unroll 1
  for (int tile = 0; tile < share.tiles;
       tile += 2, places.sums += 2 * kTileRows * kMatvecSumBytes) {
    float sums[2][2] = {};
#pragma unroll 1
    for (int first = 0; first < product.chunks; first += product.span) {
      ring.wait_until_full(stage, lap, product.depth - 1 - (args.refills ? 0 : stage));
      for_each_row(args.rows, sums, [&](int row, float(&its_sums)[2][2]) {
        Method::choose(layout, [&]<Layout kLayout> {
          multiply_span<Method, kLayout>(product, places.after(row * product.chunks), warp, stage,
                                         first, its_sums);
        });
      });
      if (args.refills) {
        if (Ring::kMeets) __syncthreads();
        ring.release(stage);
        if (Ring::copies_for_block(warp, kFillingWarp)) filler.refill(stage, lap);
      }
      if (++stage == product.depth) stage = 0, ++lap;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (lane_index() % 4 < args.rows)
        at<float>(shared_bytes() + places.sums + i * 8 * kMatvecSumBytes) = sums[i / 2][i % 2];
    }
  }
}

// One of the block's outputs.
struct Output {
  float* to = nullptr;  // null past the last
  const float* residual = nullptr;
  uint32_t sums = 0;  // offsets in shared memory
  uint32_t squares = 0;
  float scales[2] = {};   // its own, and its partner's if gated
  float addends[2] = {};  // its own bias, and the partner's or the residual

  template <class Method>
  static ONEBIT_DEVICE Output locate(const MatvecArgs& args, const Share& share, const Job& job,
                                     int number) {
    const ProductArgs& product = args.product;
    const Segment& segment = product.segments[share.segment];
    const int first = share.first_tile * kTileRows;
    const int count = min((share.tiles >> share.gated) * kTileRows, segment.rows - first);
    if (number >= count * args.rows) return {};
    static_assert(kMatvecRows == 4);
    const int row = (number >= count) + (number >= 2 * count) + (number >= 3 * count);
    const unsigned index = number - row * count;
    const float factor = Method::row_factor(index % kTileRows >= 8);
    return {
        row_of(segment.out, job.row + row) + job.index * args.jobs.out_step + first + index,
        product.combine == Combine::kAdd ? row_of(product.residual, row) + first + index : nullptr,
        static_cast<uint32_t>(
            sums_offset(args, row, index / kTileRows << share.gated, index % kTileRows)),
        static_cast<uint32_t>(args.squares_at + row * kMatvecWarps * 4),
        {segment.scale * factor, product.segments[1].scale * factor},
        {bias_of(segment, first + index),
         share.gated ? bias_of(product.segments[1], first + index) : 0}};
  }

  ONEBIT_DEVICE void load_residual() {
    if (residual != nullptr) addends[1] = load_fresh(residual);
  }

  static ONEBIT_DEVICE float sum_over_warps(int offset) {
    static_assert(kMatvecWarps == 8);
    const float4 a = at<float4>(shared_bytes() + offset);
    const float4 b = at<float4>(shared_bytes() + offset + 16);
    return ((a.x + a.y) + (a.z + a.w)) + ((b.x + b.y) + (b.z + b.w));
  }

  ONEBIT_DEVICE void write(const MatvecArgs& args, bool gated) const {
    const bool normed = args.input.norm.weights != nullptr;
    const float sum = sum_over_warps(sums);
    const float partner = gated ? sum_over_warps(sums + kTileRows * kMatvecSumBytes) : 0;
    const float factor =
        normed ? rsqrtf(sum_over_warps(squares) * fast_reciprocal(args.input.columns) +
                        args.input.norm.epsilon)
               : 1;
    const float value = sum * factor * scales[0] + addends[0];
    *to = gated ? Gate(args.product.combine)(value) * (partner * factor * scales[1] + addends[1])
                : value + addends[1];
  }
};

template <class Method>
ONEBIT_KERNEL(kThreads, 2)
matvec(ONEBIT_ARGS(MatvecArgs) given) {
  const MatvecArgs& args = in_place(given);
  if (!args.waits_first) let_next_kernel_start();
  const ProductArgs& product = args.product;
  const int warp = warp_index();
  float4 weights[kBatch] = {};
  const bool rounds = args.rounded.inputs == nullptr;
  if (rounds && args.input.norm.weights != nullptr)
    load_chunks(args.input.norm.weights, warp, args.input.columns, weights);
  Job job;
  if (args.jobs.per_row > 0) {
    if (!args.routes_ready) wait_for_earlier_kernels();
    job = Job(args.jobs, blockIdx.y);
    if (job.part < 0) return wait_for_earlier_kernels();
  }
  const Share share(product, blockIdx.x, job.part);
  const Ring ring(shared_bytes() + product.barriers_at, product.depth + 1, 1);
  Output output = Output::locate<Method>(args, share, job, threadIdx.x);
  const Places places(args, warp, Method::input_offset());
  Filler<Order::kPairByPair> filler(product, share, ring);
  const float* in = row_of(args.input.floats, job.row) + job.index * args.jobs.in_step;
  const bool fills = Ring::copies_for_block(warp, kFillingWarp);
  if (fills) filler.start(args.window);

  wait_for_earlier_kernels();
  if (args.waits_first) let_next_kernel_start();
  if (!Ring::kMeets && warp == 0) ring.end_fill(product.depth);
  output.load_residual();
  if (!rounds) copy_input(args, warp);
#pragma unroll 1
  for (int row = 0; rounds && row < args.rows; ++row, in += args.input.floats.stride)
    round_input<Method>(args, in, warp, row, weights);
  if (fills) filler.catch_up();
  sync_warp();
  multiply_tiles<Method>(args, share, ring, warp, places, filler);
  __syncthreads();
#pragma unroll 1
  for (int number = threadIdx.x + kThreads; output.to != nullptr; number += kThreads) {
    output.write(args, share.gated);
    if (number >= args.rows * product.block_tiles * kTileRows) break;
    output = Output::locate<Method>(args, share, job, number);
    output.load_residual();
  }
}

}  // namespace

void list_matvec(KernelTable& table) {
  table[Kernel::kMatvecBase3] = entry(matvec<IntegerMethod<kBase3Bits>>);
  table[Kernel::kMatvecBit1] = entry(matvec<IntegerMethod<1>>);
  table[Kernel::kMatvecBit2] = entry(matvec<IntegerMethod<2>>);
  table[Kernel::kMatvecBit4] = entry(matvec<IntegerMethod<4>>);
  table[Kernel::kMatvecHalf] = entry(matvec<HalfMethod>);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

// Matvec (GEMV) for decode: up to four tokens, with the RMS norm fused before it and a residual add
// or gated activation after it. Weights are in the layouts of layout.h.
//
// A block takes some weight tiles, and each warp every eighth chunk of them. Pairs of tiles start
// streaming into a shared-memory ring buffer before the previous kernel has ended. Each warp
// quantizes its own columns of the input, with one scale per chunk.
// The kernel lasts microseconds, so all that can be computed before the wait for the previous
// kernel is computed there.

#include <type_traits>

#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/ring_loader.cuh"
#include "backends/gpu/cuda_hip/sub_block_method.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kThreads = kMatvecWarps * kLanes;
constexpr int kBatch = 5;  // chunks that a warp quantizes together
constexpr int kShortBatch = 4;
constexpr int kLongBatch = 12;

// Loads this lane's four columns of every eighth chunk, from chunk `first` on.
template <int kCount>
ONEBIT_DEVICE void load_chunks(const float* row, int first, int columns, float4 (&to)[kCount]) {
  const int column = first * kChunkColumns + lane_index() * 4;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    constexpr int kStride = kMatvecWarps * kChunkColumns;
    to[i] = load_columns(row + column, i * kStride, columns - column);
  }
}

// Quantizes kCount chunks (128 columns each) of one token into shared memory: every eighth, from
// chunk `first` on. If norm `weights` are given, applies them and returns the sum of squares.
template <class Method, int kCount>
ONEBIT_DEVICE float quantize_chunks(const MatvecArgs& args, const float* in, int row, int first,
                                    const float4* weights) {
  float4 values[kCount];
  load_chunks(in, first, args.input.columns, values);
  uint8_t* inputs =
      shared_bytes() + args.inputs_at + (row * args.matmul.chunks + first) * kMatvecInputBytes;
  uint8_t* metadata =
      shared_bytes() + args.metadata_at + (row * args.matmul.chunks + first) * kMatvecMetaBytes;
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
  typename Method::Quantized quantized[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) quantized[i] = Method::quantize(values[i], steps[i]);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (first + i * kMatvecWarps >= args.matmul.chunks) break;
    Method::store(quantized[i], steps[i], inputs + i * kMatvecWarps * kMatvecInputBytes,
                  metadata + i * kMatvecWarps * kMatvecMetaBytes);
  }
  return squares;
}

// Quantizes this warp's 128-column chunks of one token, in batches. `weights` holds the norm's
// weights for the first batch. Chunks past the end cost as much as real ones, so a narrow input
// uses a shorter batch.
template <class Method>
ONEBIT_DEVICE void quantize_input(const MatvecArgs& args, const float* in, int warp, int row,
                                  float4 (&weights)[kBatch]) {
  constexpr int kStride = kBatch * kMatvecWarps;
  const int chunks = args.matmul.chunks;
  const bool narrow = chunks <= kShortBatch * kMatvecWarps;
  if (const float* norm = args.input.norm.weights; norm != nullptr) {
    float squares = narrow ? quantize_chunks<Method, kShortBatch>(args, in, row, warp, weights) : 0;
#pragma unroll 1
    for (int first = warp; !narrow && first < chunks; first += kStride) {
      if (chunks > kStride && (first > warp || row > 0))
        load_chunks(norm, first, args.input.columns, weights);
      squares += quantize_chunks<Method, kBatch>(args, in, row, first, weights);
    }
    if (lane_index() == 0)
      at<float>(shared_bytes() + args.squares_at + (row * kMatvecWarps + warp) * 4) = squares;
  } else if (narrow) {
    quantize_chunks<Method, kShortBatch>(args, in, row, warp, nullptr);
  } else if (chunks <= kLongBatch / 2 * kMatvecWarps) {
    quantize_chunks<Method, kLongBatch / 2>(args, in, row, warp, nullptr);
  } else {
#pragma unroll 1
    for (int first = warp; first < chunks; first += kLongBatch * kMatvecWarps)
      quantize_chunks<Method, kLongBatch>(args, in, row, first, nullptr);
  }
}

// Copies an input that an earlier kernel has quantized. The whole block must call it.
ONEBIT_DEVICE void copy_input(const MatvecArgs& args, int warp) {
  const int chunks = args.matmul.chunks;
  const int bytes = args.rows * chunks * (kMatvecInputBytes + kMatvecMetaBytes);
#pragma unroll 2
  for (int i = threadIdx.x * 16; i < bytes; i += kThreads * 16)
    copy_16_bytes(shared_bytes() + args.inputs_at + i, args.quantized.inputs + i);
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

// The offset of partial sums in shared memory, which are [token][tile][row of the tile][warp].
ONEBIT_DEVICE int sums_offset(const MatvecArgs& args, int row, int tile, int tile_row) {
  return args.sums_at + ((row * (args.matmul.block_tiles + 1 & ~1) + tile) * kTileRows + tile_row) *
                            kMatvecSumBytes;
}

// A lane's offsets in shared memory.
struct Places {
  uint32_t inputs;
  uint32_t metadata;
  uint32_t sums;

  // If `together`, lanes 4g + t compute token t. Otherwise `inputs` and `metadata` are the first
  // token's.
  ONEBIT_DEVICE Places(const MatvecArgs& args, int warp, int input_offset, bool together) {
    const int lane = lane_index();
    const int row = min(lane % 4, args.rows - 1);
    const int last = together ? args.rows - 1 : 0;
    inputs = args.inputs_at + min(lane / 8, last) * args.matmul.chunks * kMatvecInputBytes +
             input_offset;
    metadata = args.metadata_at + min(lane % 4, last) * args.matmul.chunks * kMatvecMetaBytes;
    sums = sums_offset(args, row, 0, lane / 4) + warp * 4;
    pin(inputs), pin(metadata), pin(sums);
  }

  ONEBIT_DEVICE Places after(int chunks) const {
    Places later = *this;
    later.inputs += chunks * kMatvecInputBytes, later.metadata += chunks * kMatvecMetaBytes;
    return later;
  }
};

// Multiplies this warp's share of one ring buffer stage, whose weights begin at chunk `first`.
template <class Method, Layout kLayout>
ONEBIT_DEVICE void multiply_span(const MatmulArgs& matmul, const Places& places, int warp,
                                 int stage, int first, float (&sums)[2][2]) {
  constexpr int kChunkBytes = format_of(kLayout).chunk_bytes();
  constexpr int kTogether = Method::kTogether;
  const int end = min(first + matmul.span, matmul.chunks);
  const uint8_t* pair = shared_bytes() + stage * 2 * matmul.span_bytes - first * kChunkBytes;
  const auto multiply = [&](int chunk) {
    Method::template multiply<kLayout>(pair + chunk * kChunkBytes, matmul.span_bytes,
                                       shared_bytes() + places.inputs + chunk * kMatvecInputBytes,
                                       shared_bytes() + places.metadata + chunk * kMatvecMetaBytes,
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

// A warp's pass through the ring buffer.
class Stages {
 public:
  ONEBIT_DEVICE Stages(const MatvecArgs& args, const Ring& ring, int warp,
                       RingLoader<Order::kPairByPair>& loader)
      : args_(args), ring_(ring), warp_(warp), loader_(loader) {}

  // Calls multiply(stage, first chunk) for each span of the next pair of tiles.
  template <class Multiply>
  ONEBIT_DEVICE void take_pair(Multiply multiply) {
    const MatmulArgs& matmul = args_.matmul;
#pragma unroll 1
    for (int first = 0; first < matmul.chunks; first += matmul.span) {
      ring_.wait_until_full(stage_, phase_, matmul.depth - 1 - (args_.refills ? 0 : stage_));
      multiply(stage_, first);
      if (args_.refills) {
        if (Ring::kUsesBlockBarrier) __syncthreads();
        ring_.release(stage_);
        if (Ring::copies_for_block(warp_, kLoaderWarp)) loader_.refill(stage_, phase_);
      }
      if (++stage_ == matmul.depth) stage_ = 0, ++phase_;
    }
  }

 private:
  const MatvecArgs& args_;
  const Ring& ring_;
  int warp_;
  RingLoader<Order::kPairByPair>& loader_;
  int stage_ = 0;
  int phase_ = 0;
};

template <class Method>
constexpr bool kHasSubBlocks = std::is_same_v<Method, SubBlockMethod>;

template <class Method>
ONEBIT_DEVICE void multiply_tiles(const MatvecArgs& args, const BlockTiles& work, Stages& stages,
                                  int warp, Places places) {
  const MatmulArgs& matmul = args.matmul;
  const Layout layout = matmul.segments[work.segment].layout;
#pragma unroll 1
  for (int tile = 0; tile < work.tiles; tile += 2, places.sums += 2 * kTileRows * kMatvecSumBytes) {
    float sums[2][2] = {};
    stages.take_pair([&](int stage, int first) {
      for_each_row(args.rows, sums, [&](int row, float(&its_sums)[2][2]) {
        Method::choose(layout, [&]<Layout kLayout> {
          multiply_span<Method, kLayout>(matmul, places.after(row * matmul.chunks), warp, stage,
                                         first, its_sums);
        });
#pragma unroll
        for (int i = 0; kHasSubBlocks<Method> && i < 4; ++i) {
          float& sum = its_sums[i / 2][i % 2];
          sum += from_lane_xor(sum, 1), sum += from_lane_xor(sum, 2);
        }
      });
    });
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (lane_index() % 4 < args.rows)
        at<float>(shared_bytes() + places.sums + i * 8 * kMatvecSumBytes) = sums[i / 2][i % 2];
    }
  }
}

// multiply_span for SubBlockMethod. `sums` is [token][tile][row].
template <Layout kLayout>
ONEBIT_DEVICE void multiply_sub_blocks(const MatvecArgs& args, const Places& places, int warp,
                                       int stage, int first, float (&sums)[kMatvecRows][2][2]) {
  using Weights = SubBlockMethod::Weights<kLayout>;
  constexpr int kChunkBytes = format_of(kLayout).chunk_bytes();
  const MatmulArgs& matmul = args.matmul;
  const int end = min(first + matmul.span, matmul.chunks);
  const uint8_t* pair = shared_bytes() + stage * 2 * matmul.span_bytes - first * kChunkBytes;
  BookCopy book(kLayout, shared_bytes(), args.book_at, args.book_stride);
  if constexpr (is_codebook(kLayout)) pin(book.own_field);
#pragma unroll 1
  for (int chunk = first + ((warp - first) & (kMatvecWarps - 1)); chunk < end;
       chunk += kMatvecWarps) {
    const Weights weights[2] = {{pair + chunk * kChunkBytes, book},
                                {pair + chunk * kChunkBytes + matmul.span_bytes, book}};
#pragma unroll
    for (int row = 0; row < kMatvecRows; ++row) {
      if (row > 0 && row >= args.rows) break;
      const Places its = places.after(row * matmul.chunks + chunk);
      const SubBlockMethod::Token token(shared_bytes() + its.inputs, shared_bytes() + its.metadata);
      weights[0].multiply(token, sums[row][0]);
      weights[1].multiply(token, sums[row][1]);
    }
  }
}

// multiply_tiles for SubBlockMethod, which decodes the weights once for all tokens. AMD cards lack
// the registers for that.
template <class Method>
ONEBIT_DEVICE void multiply_sub_block_tiles(const MatvecArgs& args, const BlockTiles& work,
                                            Stages& stages, int warp, Places places) {
  const Layout layout = args.matmul.segments[work.segment].layout;
  const int tile_row = lane_index() % 4 * 8 + lane_index() / 4;
#pragma unroll 1
  for (int tile = 0; tile < work.tiles; tile += 2) {
    float sums[kMatvecRows][2][2] = {};
    Method::choose(layout, [&]<Layout kLayout> {
      stages.take_pair([&](int stage, int first) {
        multiply_sub_blocks<kLayout>(args, places, warp, stage, first, sums);
      });
    });
#pragma unroll
    for (int row = 0; row < kMatvecRows; ++row) {
      if (row > 0 && row >= args.rows) break;
      const float(&its)[2][2] = sums[row];
      at<float>(shared_bytes() + sums_offset(args, row, tile, tile_row) + warp * 4) =
          sum_over_four_lanes({its[0][0], its[0][1], its[1][0], its[1][1]});
    }
  }
}

// Copies the layout's codebook to shared memory, where scattered reads are faster than in
// L1. The loader warp takes no part, since it is busy until the previous kernel ends.
ONEBIT_DEVICE void copy_book(const MatvecArgs& args, Layout layout, int warp) {
  BookCopy book;
  SubBlockMethod::choose(layout, [&]<Layout kLayout> { book = book_of<kLayout>(); });
  if (warp == kLoaderWarp) return;
  const int stride = args.book_stride;
#pragma unroll 2
  for (int entry = threadIdx.x; entry < book_size(layout); entry += kLoaderWarp * kLanes) {
    const uint8_t* from = book.base + entry * book.stride;
    const uint2 words{at<uint32_t>(from), at<uint32_t>(from + book.stride - 4)};
    uint8_t* to = shared_bytes() + args.book_at + entry * stride;
#pragma unroll 1
    for (int i = 0; i < stride; i += 8)  // each lane starts in another bank
      at<uint2>(to + ((i + entry * 8) & (stride - 1))) = words;
  }
}

// One of the block's outputs.
struct Output {
  float* to = nullptr;  // null if the block has no such output
  const float* residual = nullptr;
  uint32_t sums = 0;  // offsets in shared memory
  uint32_t squares = 0;
  float scales[2] = {};   // the matrix's scale, and the up matrix's if gated
  float addends[2] = {};  // the bias, and the up matrix's bias or the residual

  template <class Method>
  static ONEBIT_DEVICE Output locate(const MatvecArgs& args, const BlockTiles& work, const Job& job,
                                     int number) {
    const MatmulArgs& matmul = args.matmul;
    const Segment& segment = matmul.segments[work.segment];
    const int first = work.first_tile * kTileRows;
    const int count = min((work.tiles >> work.gated) * kTileRows, segment.rows - first);
    if (number >= count * args.rows) return {};
    static_assert(kMatvecRows == 4);
    const int row = (number >= count) + (number >= 2 * count) + (number >= 3 * count);
    const unsigned index = number - row * count;
    const float factor = Method::row_factor(index % kTileRows >= 8);
    return {
        row_of(segment.out, job.row + row) + job.index * args.jobs.out_step + first + index,
        matmul.combine == Combine::kAdd ? row_of(matmul.residual, row) + first + index : nullptr,
        static_cast<uint32_t>(
            sums_offset(args, row, index / kTileRows << work.gated, index % kTileRows)),
        static_cast<uint32_t>(args.squares_at + row * kMatvecWarps * 4),
        {segment.scale * factor, matmul.segments[1].scale * factor},
        {bias_of(segment, first + index),
         work.gated ? bias_of(matmul.segments[1], first + index) : 0}};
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
    *to = gated ? Gate(args.matmul.combine)(value) * (partner * factor * scales[1] + addends[1])
                : value + addends[1];
  }
};

template <class Method>
ONEBIT_KERNEL(kThreads, 2)
matvec(ONEBIT_ARGS(MatvecArgs) given) {
  const MatvecArgs& args = in_place(given);
  if (!args.waits_first) let_next_kernel_start();
  const MatmulArgs& matmul = args.matmul;
  const int warp = warp_index();
  float4 weights[kBatch] = {};
  const bool quantizes = args.quantized.inputs == nullptr;
  if (quantizes && args.input.norm.weights != nullptr)
    load_chunks(args.input.norm.weights, warp, args.input.columns, weights);
  Job job;
  if (args.jobs.per_row > 0) {
    if (!args.routes_ready) wait_for_earlier_kernels();
    job = Job(args.jobs, blockIdx.y);
    if (job.part < 0) return wait_for_earlier_kernels();
  }
  const BlockTiles work(matmul, blockIdx.x, job.part);
  const Ring ring(shared_bytes() + matmul.barriers_at, matmul.depth + 1, 1);
  Output output = Output::locate<Method>(args, work, job, threadIdx.x);
  constexpr bool kSubBlocks = kHasSubBlocks<Method> && kRowsTogether;
  const Places places(args, warp, Method::input_offset(), kRowsTogether && !kSubBlocks);
  RingLoader<Order::kPairByPair> loader(matmul, work, ring);
  const float* in = row_of(args.input.floats, job.row) + job.index * args.jobs.in_step;
  const bool fills = Ring::copies_for_block(warp, kLoaderWarp);
  if (fills) loader.start(args.window);
  const bool has_book = kSubBlocks && is_codebook(matmul.segments[work.segment].layout);
  if (has_book) copy_book(args, matmul.segments[work.segment].layout, warp);

  wait_for_earlier_kernels();
  if (args.waits_first) let_next_kernel_start();
  if (!Ring::kUsesBlockBarrier && warp == 0) ring.end_fill(matmul.depth);
  output.load_residual();
  if (!quantizes) copy_input(args, warp);
#pragma unroll 1
  for (int row = 0; quantizes && row < args.rows; ++row, in += args.input.floats.stride)
    quantize_input<Method>(args, in, warp, row, weights);
  if (fills) loader.catch_up();
  has_book ? __syncthreads() : sync_warp();
  Stages stages(args, ring, warp, loader);
  if constexpr (kSubBlocks) {
    multiply_sub_block_tiles<Method>(args, work, stages, warp, places);
  } else {
    multiply_tiles<Method>(args, work, stages, warp, places);
  }
  __syncthreads();
#pragma unroll 1
  for (int number = threadIdx.x + kThreads; output.to != nullptr; number += kThreads) {
    output.write(args, work.gated);
    if (number >= args.rows * matmul.block_tiles * kTileRows) break;
    output = Output::locate<Method>(args, work, job, number);
    output.load_residual();
  }
}

}  // namespace

void register_matvec(KernelTable& table) {
  table[Kernel::kMatvecBase3] = entry(matvec<IntegerMethod<kBase3Bits>>);
  table[Kernel::kMatvecBit1] = entry(matvec<IntegerMethod<1>>);
  table[Kernel::kMatvecBit2] = entry(matvec<IntegerMethod<2>>);
  table[Kernel::kMatvecBit4] = entry(matvec<IntegerMethod<4>>);
  table[Kernel::kMatvecSubBlock] = entry(matvec<SubBlockMethod>);
  table[Kernel::kMatvecFp16] = entry(matvec<Fp16Method>);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

// Matvec for up to eight tokens whose activations an earlier kernel has quantized, and which are
// too large to share the shared memory with the weights.
//
// As in matvec.cu, a thread block takes some weight tiles, and its warps take the 128-column
// chunks in turn. Here a warp loads its activations for one span (the chunks of one pipeline
// stage) into registers, and reuses them for each pair of the block's tiles.
//
// An MMA takes a run of up to four tokens. With two runs, either each block multiplies both (kRuns
// is 2) or two blocks take the same tiles. Grid: runs, weight tiles.

#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/matvec_methods.cuh"
#include "backends/gpu/cuda_hip/ring_loader.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kThreads = kMatvecWarps * kLanes;

// The first token of the block's run `run`. Two runs may share a token, and write the same for it.
ONEBIT_DEVICE int first_row(const MatvecArgs& args, int run) {
  return blockIdx.x + run == 0 ? 0 : args.total_rows - args.rows;
}

// A lane's registers for 128 columns of quantized activations, at the offsets that
// IntegerMethod::multiply reads. The entries that it does not read are optimised away.
struct Held {
  uint4 inputs[9];
  uint4 metadata[2];
};

template <int kBits, int kRuns>
class HeldSpan {
 public:
  using Method = IntegerMethod<kBits>;
  static constexpr int kHeld = held_chunks(kBits, kRuns);

  ONEBIT_DEVICE HeldSpan(const MatvecArgs& args, int warp)
      : args_(args), matmul_(args.matmul), warp_(warp) {
    const int lane = lane_index();
    const int last = kRowsTogether ? args.rows - 1 : 0;
    inputs_ = args.quantized.inputs + min(lane / 8, last) * matmul_.chunks * kMatvecInputBytes +
              Method::input_offset();
    metadata_ = args.quantized.metadata + min(lane % 4, last) * matmul_.chunks * kMatvecMetaBytes;
  }

  // Loads this warp's activations for the pipeline stage that begins at chunk `first`. `row` is
  // used only on AMD, where kRowsTogether is false.
  ONEBIT_DEVICE void load(int first, int row = 0) {
    count_ = (min(matmul_.span, matmul_.chunks - first) - warp_ + kMatvecWarps - 1) / kMatvecWarps;
#pragma unroll
    for (int i = 0; i < kHeld * kRuns; ++i) {
      const int chunk = (first_row(args_, i % kRuns) + row) * matmul_.chunks +
                        min(first + warp_ + i / kRuns * kMatvecWarps, matmul_.chunks - 1);
      const auto* inputs = &at<uint4>(inputs_ + chunk * kMatvecInputBytes);
      const auto* metadata = &at<uint4>(metadata_ + chunk * kMatvecMetaBytes);
      if (i / kRuns >= count_) continue;
      held_[i].inputs[0] = load_fresh(inputs);
      held_[i].inputs[8] = load_fresh(inputs + 8);
      held_[i].metadata[0] = load_fresh(metadata);
      if constexpr (kBits > 1) held_[i].metadata[1] = load_fresh(metadata + 1);
    }
  }

  // Each chunk count has its own branch-free code, in which the chunks' instructions interleave.
  // The compiler unpacks the weights once for both runs.
  template <Layout kLayout, int kCount = kHeld>
  ONEBIT_DEVICE void multiply(const uint8_t* pair, float (*sums)[2][2]) const {
    if constexpr (kCount > 0) {
      if (count_ < kCount) return multiply<kLayout, kCount - 1>(pair, sums);
#pragma unroll
      for (int i = 0; i < kCount * kRuns; ++i) {
        Method::template multiply<kLayout>(
            pair + (warp_ + i / kRuns * kMatvecWarps) * format_of(kLayout).chunk_bytes(),
            matmul_.span_bytes, reinterpret_cast<const uint8_t*>(held_[i].inputs),
            reinterpret_cast<const uint8_t*>(held_[i].metadata), sums[i % kRuns]);
      }
    }
  }

 private:
  const MatvecArgs& args_;
  const MatmulArgs& matmul_;
  int warp_;
  const uint8_t* inputs_;
  const uint8_t* metadata_;
  int count_;
  Held held_[kHeld * kRuns];  // [chunk][run]
};

// Partial sums in shared memory, [pair of weight tiles][run][warp][lane]. Lane 4g + t has rows g
// and g + 8 of both tiles for token t. `item` counts pairs and runs together.
ONEBIT_DEVICE float4& pair_sums(const MatvecArgs& args, int item, int warp) {
  return at<float4>(shared_bytes() + args.sums_at + item * kPairSumBytes +
                    (warp * kLanes + lane_index()) * 16);
}

ONEBIT_DEVICE float& kept_factor(const MatvecArgs& args, int run, int row) {
  return at<float>(shared_bytes() + args.squares_at + (run * kMatvecRows + row) * 4);
}

// A lane's outputs of one pair of tiles and one run: four columns eight apart, or two if gated.
template <int kRuns>
class Outputs {
 public:
  ONEBIT_DEVICE Outputs(const MatvecArgs& args, const BlockTiles& work, int item)
      : column_((work.first_tile + (item / kRuns * 2 >> work.gated)) * kTileRows +
                lane_index() / 4) {
    const Segment& segment = args.matmul.segments[work.segment];
    const int row = lane_index() % 4;
    end_ = row < args.rows
               ? min(segment.rows, (work.first_tile + (work.tiles >> work.gated)) * kTileRows)
               : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = column_ + (work.gated ? i % 2 : i) * 8;
      addends_[i] = 0;
      if (column >= end_) continue;
      addends_[i] = bias_of(work.gated && i >= 2 ? args.matmul.segments[1] : segment, column);
      if (args.matmul.combine == Combine::kAdd)
        addends_[i] +=
            load_fresh(row_of(args.matmul.residual, first_row(args, item % kRuns) + row) + column);
    }
  }

  template <class Method>
  ONEBIT_DEVICE void write(const MatvecArgs& args, const BlockTiles& work, int item) const {
    if (column_ >= end_) return;
    const Segment& segment = args.matmul.segments[work.segment];
    float values[4] = {};
#pragma unroll
    for (int warp = 0; warp < kMatvecWarps; ++warp) {
      const float4 part = pair_sums(args, item, warp);
      values[0] += part.x, values[1] += part.y, values[2] += part.z, values[3] += part.w;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float scale = (work.gated && i >= 2 ? args.matmul.segments[1] : segment).scale;
      values[i] = values[i] * kept_factor(args, item % kRuns, lane_index() % 4) *
                      (scale * Method::row_factor(i % 2)) +
                  addends_[i];
    }
    float* out = row_of(segment.out, first_row(args, item % kRuns) + lane_index() % 4) + column_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column_ + i * 8 >= end_ || (work.gated && i >= 2)) break;
      out[i * 8] =
          work.gated ? Gate(args.matmul.combine)(values[i]) * values[i % 2 + 2] : values[i];
    }
  }

 private:
  int column_;
  int end_;
  float addends_[4];  // the bias and the residual
};

template <int kBits, int kRuns>
ONEBIT_DEVICE void multiply_spans(const MatvecArgs& args, const BlockTiles& work, const Ring& ring,
                                  int warp, HeldSpan<kBits, kRuns>& held,
                                  RingLoader<Order::kSpanBySpan>& loader) {
  const MatmulArgs& matmul = args.matmul;
  const Layout layout = matmul.segments[work.segment].layout;
  int stage = 0;
  int phase = 0;
#pragma unroll 1
  for (int first = 0; first < matmul.chunks; first += matmul.span) {
    if (first > 0) held.load(first);
#pragma unroll 1
    for (int pair = 0; pair * 2 < work.tiles; ++pair) {
      float sums[kRuns][2][2];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const float4 before = first > 0 ? pair_sums(args, pair * kRuns + run, warp) : float4{};
        float(&its)[2][2] = sums[run];
        its[0][0] = before.x, its[0][1] = before.y, its[1][0] = before.z, its[1][1] = before.w;
      }
      ring.wait_until_full(stage, phase, matmul.depth - 1 - (args.refills ? 0 : stage));
      const uint8_t* weights = shared_bytes() + stage * 2 * matmul.span_bytes;
      for_each_row(args.rows, sums[0], [&](int row, float(&its_sums)[2][2]) {
        if (!kRowsTogether && args.rows > 1) held.load(first, row);
        IntegerMethod<kBits>::choose(layout, [&]<Layout kLayout> {
          held.template multiply<kLayout>(weights, kRuns == 1 ? &its_sums : sums);
        });
      });
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const float(&its)[2][2] = sums[run];
        pair_sums(args, pair * kRuns + run, warp) = {its[0][0], its[0][1], its[1][0], its[1][1]};
      }
      if (args.refills) {
        if (Ring::kUsesBlockBarrier) __syncthreads();
        ring.release(stage);
        if (Ring::copies_for_block(warp, kLoaderWarp)) loader.refill(stage, phase);
      }
      if (++stage == matmul.depth) stage = 0, ++phase;
    }
  }
}

template <int kBits, int kRuns = 1>
ONEBIT_KERNEL(kThreads, 2 / kRuns)
prequantized_matvec(ONEBIT_ARGS(MatvecArgs) given) {
  const MatvecArgs& args = in_place(given);
  if (!args.waits_first) let_next_kernel_start();
  const MatmulArgs& matmul = args.matmul;
  const int warp = warp_index();
  const BlockTiles work(matmul, blockIdx.y);
  const Ring ring(shared_bytes() + matmul.barriers_at, matmul.depth + 1, 1);
  HeldSpan<kBits, kRuns> held(args, warp);
  RingLoader<Order::kSpanBySpan> loader(matmul, work, ring);
  const bool fills = Ring::copies_for_block(warp, kLoaderWarp);
  if (fills) loader.start(args.window);

  wait_for_earlier_kernels();
  if (args.waits_first) let_next_kernel_start();
  if (!Ring::kUsesBlockBarrier && warp == 0) ring.end_fill(matmul.depth);
  held.load(0);
  Outputs<kRuns> outputs(args, work, warp);
  if (const int run = warp / kMatvecRows, row = warp % kMatvecRows;
      run < kRuns && row < args.rows) {
    const float squares =
        args.input.norm.weights != nullptr ? total_squares(args, first_row(args, run) + row) : 0;
    if (lane_index() == 0) kept_factor(args, run, row) = norm_factor(args.input, squares);
  }
  if (fills) loader.catch_up();
  multiply_spans(args, work, ring, warp, held, loader);
  __syncthreads();
#pragma unroll 1
  for (int item = warp; item / kRuns * 2 < work.tiles; item += kMatvecWarps) {
    if (item > warp) outputs = Outputs<kRuns>(args, work, item);
    outputs.template write<IntegerMethod<kBits>>(args, work, item);
  }
}

}  // namespace

void register_prequantized_matvec(KernelTable& table) {
  table[Kernel::kPrequantizedMatvecBase3] = entry(prequantized_matvec<kBase3Bits>);
  table[Kernel::kPrequantizedMatvecBit1] = entry(prequantized_matvec<1>);
  table[Kernel::kPrequantizedMatvecBit2] = entry(prequantized_matvec<2>);
  table[Kernel::kPrequantizedMatvecBit4] = entry(prequantized_matvec<4>);
  if constexpr (kLargeShared) {
    table[Kernel::kTwoRunMatvecBase3] = entry(prequantized_matvec<kBase3Bits, 2>);
    table[Kernel::kTwoRunMatvecBit1] = entry(prequantized_matvec<1, 2>);
    table[Kernel::kTwoRunMatvecBit2] = entry(prequantized_matvec<2, 2>);
    table[Kernel::kTwoRunMatvecBit4] = entry(prequantized_matvec<4, 2>);
  }
}

}  // namespace onebit::gpu::ONEBIT_BUILD

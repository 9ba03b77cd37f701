// Matvec for up to eight tokens whose activations an earlier kernel has quantized, and which are
// too large to share the shared memory with the weights.
//
// As in matvec.cu, a thread block takes some weight tiles, and its warps take the 128-column
// chunks in turn. Here a warp loads its activations for one span (the chunks of one pipeline
// stage) into registers, and reuses them for each pair of the block's tiles. A block takes up to
// four tokens; with more, two blocks take the same tiles. Grid: runs of tokens, runs of tiles.

#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/matvec_methods.cuh"
#include "backends/gpu/cuda_hip/ring_loader.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kThreads = kMatvecWarps * kLanes;

// The block's first token. Two blocks' runs may share a token, for which both write the same.
ONEBIT_DEVICE int first_row(const MatvecArgs& args) {
  return min(static_cast<int>(blockIdx.x) * args.rows, args.total_rows - args.rows);
}

// A lane's registers for 128 columns of quantized activations, at the offsets that
// IntegerMethod::multiply reads. The entries that it does not read are optimised away.
struct Held {
  uint4 inputs[9];
  uint4 metadata[2];
};

template <int kBits>
class HeldSpan {
 public:
  using Method = IntegerMethod<kBits>;

  ONEBIT_DEVICE HeldSpan(const MatvecArgs& args, int warp) : matmul_(args.matmul), warp_(warp) {
    const int lane = lane_index();
    const int last = kRowsTogether ? args.rows - 1 : 0;
    const auto first_chunk = [&](int row) {
      return (first_row(args) + min(row, last)) * matmul_.chunks;
    };
    inputs_ =
        args.quantized.inputs + first_chunk(lane / 8) * kMatvecInputBytes + Method::input_offset();
    metadata_ = args.quantized.metadata + first_chunk(lane % 4) * kMatvecMetaBytes;
  }

  // Loads this warp's activations for the pipeline stage that begins at chunk `first`. `row` is
  // used only on AMD, where kRowsTogether is false.
  ONEBIT_DEVICE void load(int first, int row = 0) {
    count_ = (min(matmul_.span, matmul_.chunks - first) - warp_ + kMatvecWarps - 1) / kMatvecWarps;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int chunk =
          row * matmul_.chunks + min(first + warp_ + i * kMatvecWarps, matmul_.chunks - 1);
      const auto* inputs = &at<uint4>(inputs_ + chunk * kMatvecInputBytes);
      const auto* metadata = &at<uint4>(metadata_ + chunk * kMatvecMetaBytes);
      held_[i].inputs[0] = load_fresh(inputs);
      held_[i].inputs[8] = load_fresh(inputs + 8);
      held_[i].metadata[0] = load_fresh(metadata);
      if constexpr (kBits > 1) held_[i].metadata[1] = load_fresh(metadata + 1);
    }
  }

  // Each chunk count has its own branch-free code, in which the chunks' instructions interleave.
  template <Layout kLayout, int kCount = held_chunks(kBits)>
  ONEBIT_DEVICE void multiply(const uint8_t* pair, float (&sums)[2][2]) const {
    if constexpr (kCount > 0) {
      if (count_ < kCount) return multiply<kLayout, kCount - 1>(pair, sums);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        Method::template multiply<kLayout>(
            pair + (warp_ + i * kMatvecWarps) * format_of(kLayout).chunk_bytes(),
            matmul_.span_bytes, reinterpret_cast<const uint8_t*>(held_[i].inputs),
            reinterpret_cast<const uint8_t*>(held_[i].metadata), sums);
      }
    }
  }

 private:
  static constexpr int kHeld = held_chunks(kBits);

  const MatmulArgs& matmul_;
  int warp_;
  const uint8_t* inputs_;
  const uint8_t* metadata_;
  int count_;
  Held held_[kHeld];
};

// Partial sums in shared memory, [pair of weight tiles][warp][lane]. Lane 4g + t has rows g and g +
// 8 of both tiles for token t.
ONEBIT_DEVICE float4& pair_sums(const MatvecArgs& args, int pair, int warp) {
  return at<float4>(shared_bytes() + args.sums_at + pair * kPairSumBytes +
                    (warp * kLanes + lane_index()) * 16);
}

ONEBIT_DEVICE float& kept_factor(const MatvecArgs& args, int row) {
  return at<float>(shared_bytes() + args.squares_at + row * 4);
}

// A lane's outputs of one pair of tiles: four columns eight apart, or two if gated.
class Outputs {
 public:
  ONEBIT_DEVICE Outputs(const MatvecArgs& args, const BlockTiles& work, int pair)
      : column_((work.first_tile + (pair * 2 >> work.gated)) * kTileRows + lane_index() / 4) {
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
        addends_[i] += load_fresh(row_of(args.matmul.residual, first_row(args) + row) + column);
    }
  }

  template <class Method>
  ONEBIT_DEVICE void write(const MatvecArgs& args, const BlockTiles& work, int pair) const {
    if (column_ >= end_) return;
    const Segment& segment = args.matmul.segments[work.segment];
    float values[4] = {};
#pragma unroll
    for (int warp = 0; warp < kMatvecWarps; ++warp) {
      const float4 part = pair_sums(args, pair, warp);
      values[0] += part.x, values[1] += part.y, values[2] += part.z, values[3] += part.w;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float scale = (work.gated && i >= 2 ? args.matmul.segments[1] : segment).scale;
      values[i] =
          values[i] * kept_factor(args, lane_index() % 4) * (scale * Method::row_factor(i % 2)) +
          addends_[i];
    }
    float* out = row_of(segment.out, first_row(args) + lane_index() % 4) + column_;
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

template <int kBits>
ONEBIT_DEVICE void multiply_spans(const MatvecArgs& args, const BlockTiles& work, const Ring& ring,
                                  int warp, HeldSpan<kBits>& held,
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
      const float4 before = first > 0 ? pair_sums(args, pair, warp) : float4{};
      float sums[2][2] = {{before.x, before.y}, {before.z, before.w}};
      ring.wait_until_full(stage, phase, matmul.depth - 1 - (args.refills ? 0 : stage));
      const uint8_t* weights = shared_bytes() + stage * 2 * matmul.span_bytes;
      for_each_row(args.rows, sums, [&](int row, float(&its_sums)[2][2]) {
        if (!kRowsTogether && args.rows > 1) held.load(first, row);
        IntegerMethod<kBits>::choose(
            layout, [&]<Layout kLayout> { held.template multiply<kLayout>(weights, its_sums); });
      });
      pair_sums(args, pair, warp) = {sums[0][0], sums[0][1], sums[1][0], sums[1][1]};
      if (args.refills) {
        if (Ring::kUsesBlockBarrier) __syncthreads();
        ring.release(stage);
        if (Ring::copies_for_block(warp, kLoaderWarp)) loader.refill(stage, phase);
      }
      if (++stage == matmul.depth) stage = 0, ++phase;
    }
  }
}

template <int kBits>
ONEBIT_KERNEL(kThreads, 2)
prequantized_matvec(ONEBIT_ARGS(MatvecArgs) given) {
  const MatvecArgs& args = in_place(given);
  if (!args.waits_first) let_next_kernel_start();
  const MatmulArgs& matmul = args.matmul;
  const int warp = warp_index();
  const BlockTiles work(matmul, blockIdx.y);
  const Ring ring(shared_bytes() + matmul.barriers_at, matmul.depth + 1, 1);
  HeldSpan<kBits> held(args, warp);
  RingLoader<Order::kSpanBySpan> loader(matmul, work, ring);
  const bool fills = Ring::copies_for_block(warp, kLoaderWarp);
  if (fills) loader.start(args.window);

  wait_for_earlier_kernels();
  if (args.waits_first) let_next_kernel_start();
  if (!Ring::kUsesBlockBarrier && warp == 0) ring.end_fill(matmul.depth);
  held.load(0);
  Outputs outputs(args, work, warp);
  if (warp < args.rows) {
    const float squares =
        args.input.norm.weights != nullptr ? total_squares(args, first_row(args) + warp) : 0;
    if (lane_index() == 0) kept_factor(args, warp) = norm_factor(args.input, squares);
  }
  if (fills) loader.catch_up();
  multiply_spans(args, work, ring, warp, held, loader);
  __syncthreads();
#pragma unroll 1
  for (int pair = warp; pair * 2 < work.tiles; pair += kMatvecWarps) {
    if (pair > warp) outputs = Outputs(args, work, pair);
    outputs.write<IntegerMethod<kBits>>(args, work, pair);
  }
}

}  // namespace

void register_prequantized_matvec(KernelTable& table) {
  table[Kernel::kPrequantizedMatvecBase3] = entry(prequantized_matvec<kBase3Bits>);
  table[Kernel::kPrequantizedMatvecBit1] = entry(prequantized_matvec<1>);
  table[Kernel::kPrequantizedMatvecBit2] = entry(prequantized_matvec<2>);
  table[Kernel::kPrequantizedMatvecBit4] = entry(prequantized_matvec<4>);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

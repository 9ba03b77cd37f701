// Products with up to four rows of activations that an earlier kernel has rounded, and that would
// crowd the weights out of shared memory.
//
// As in matvec.cu, a block takes some tiles and each warp every eighth chunk. But a warp keeps its
// chunks of a span of the activations in registers while every pair of tiles passes.

#include "backends/gpu/cuda_hip/filler.cuh"
#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/matvec_methods.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kThreads = kMatvecWarps * kLanes;

// A lane's part of one chunk, at the offsets at which a method looks for it. Only what it reads
// takes registers.
struct Held {
  uint4 inputs[9];
  uint4 note[2];
};

template <int kBits>
class HeldSpan {
 public:
  using Method = IntegerMethod<kBits>;

  ONEBIT_DEVICE HeldSpan(const MatvecArgs& args, int warp) : product_(args.product), warp_(warp) {
    const int lane = lane_index();
    const int last = kRowsTogether ? args.rows - 1 : 0;
    inputs_ = args.rounded.inputs + min(lane / 8, last) * product_.chunks * kMatvecInputBytes +
              Method::input_offset();
    notes_ = args.rounded.notes + min(lane % 4, last) * product_.chunks * kMatvecNoteBytes;
  }

  // A row is named only where the rows are not multiplied together.
  ONEBIT_DEVICE void load(int first, int row = 0) {
    count_ =
        (min(product_.span, product_.chunks - first) - warp_ + kMatvecWarps - 1) / kMatvecWarps;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int chunk =
          row * product_.chunks + min(first + warp_ + i * kMatvecWarps, product_.chunks - 1);
      const auto* inputs = &at<uint4>(inputs_ + chunk * kMatvecInputBytes);
      const auto* note = &at<uint4>(notes_ + chunk * kMatvecNoteBytes);
      held_[i].inputs[0] = load_fresh(inputs);
      held_[i].inputs[8] = load_fresh(inputs + 8);
      held_[i].note[0] = load_fresh(note);
      if constexpr (kBits > 1) held_[i].note[1] = load_fresh(note + 1);
    }
  }

  // Each count has a run of code with no branches, in which the chunks' work is interleaved.
  template <Layout kLayout, int kCount = held_chunks(kBits)>
  ONEBIT_DEVICE void multiply(const uint8_t* pair, float (&sums)[2][2]) const {
    if constexpr (kCount > 0) {
      if (count_ < kCount) return multiply<kLayout, kCount - 1>(pair, sums);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        Method::template multiply<kLayout>(
            pair + (warp_ + i * kMatvecWarps) * format_of(kLayout).chunk_bytes(),
            product_.span_bytes, reinterpret_cast<const uint8_t*>(held_[i].inputs),
            reinterpret_cast<const uint8_t*>(held_[i].note), sums);
      }
    }
  }

 private:
  static constexpr int kHeld = held_chunks(kBits);

  const ProductArgs& product_;
  int warp_;
  const uint8_t* inputs_;
  const uint8_t* notes_;
  int count_;
  Held held_[kHeld];
};

// The sums are [pair][warp][lane], and lane 4g + t has rows g and g + 8 of both tiles for row t of
// the activations.
ONEBIT_DEVICE float4& pair_sums(const MatvecArgs& args, int pair, int warp) {
  return at<float4>(shared_bytes() + args.sums_at + pair * kRoundedPairBytes +
                    (warp * kLanes + lane_index()) * 16);
}

ONEBIT_DEVICE float& kept_factor(const MatvecArgs& args, int row) {
  return at<float>(shared_bytes() + args.squares_at + row * 4);
}

// A lane's outputs of one pair of tiles: four columns eight apart, or two if gated.
class Outputs {
 public:
  ONEBIT_DEVICE Outputs(const MatvecArgs& args, const Share& share, int pair)
      : column_((share.first_tile + (pair * 2 >> share.gated)) * kTileRows + lane_index() / 4) {
    const Segment& segment = args.product.segments[share.segment];
    const int row = lane_index() % 4;
    end_ = row < args.rows
               ? min(segment.rows, (share.first_tile + (share.tiles >> share.gated)) * kTileRows)
               : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = column_ + (share.gated ? i % 2 : i) * 8;
      addends_[i] = 0;
      if (column >= end_) continue;
      addends_[i] = bias_of(share.gated && i >= 2 ? args.product.segments[1] : segment, column);
      if (args.product.combine == Combine::kAdd)
        addends_[i] += load_fresh(row_of(args.product.residual, row) + column);
    }
  }

  template <class Method>
  ONEBIT_DEVICE void write(const MatvecArgs& args, const Share& share, int pair) const {
    if (column_ >= end_) return;
    const Segment& segment = args.product.segments[share.segment];
    float values[4] = {};
#pragma unroll
    for (int warp = 0; warp < kMatvecWarps; ++warp) {
      const float4 part = pair_sums(args, pair, warp);
      values[0] += part.x, values[1] += part.y, values[2] += part.z, values[3] += part.w;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float scale = (share.gated && i >= 2 ? args.product.segments[1] : segment).scale;
      values[i] =
          values[i] * kept_factor(args, lane_index() % 4) * (scale * Method::row_factor(i % 2)) +
          addends_[i];
    }
    float* out = row_of(segment.out, lane_index() % 4) + column_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column_ + i * 8 >= end_ || (share.gated && i >= 2)) break;
      out[i * 8] =
          share.gated ? Gate(args.product.combine)(values[i]) * values[i % 2 + 2] : values[i];
    }
  }

 private:
  int column_;
  int end_;
  float addends_[4];  // the bias and the residual
};

template <int kBits>
ONEBIT_DEVICE void multiply_spans(const MatvecArgs& args, const Share& share, const Ring& ring,
                                  int warp, HeldSpan<kBits>& held,
                                  Filler<Order::kSpanBySpan>& filler) {
  const ProductArgs& product = args.product;
  const Layout layout = product.segments[share.segment].layout;
  int stage = 0;
  int lap = 0;
#pragma unroll 1
  for (int first = 0; first < product.chunks; first += product.span) {
    if (first > 0) held.load(first);
#pragma unroll 1
    for (int pair = 0; pair * 2 < share.tiles; ++pair) {
      const float4 before = first > 0 ? pair_sums(args, pair, warp) : float4{};
      float sums[2][2] = {{before.x, before.y}, {before.z, before.w}};
      ring.wait_until_full(stage, lap, product.depth - 1 - (args.refills ? 0 : stage));
      const uint8_t* weights = shared_bytes() + stage * 2 * product.span_bytes;
      for_each_row(args.rows, sums, [&](int row, float(&its_sums)[2][2]) {
        if (!kRowsTogether && args.rows > 1) held.load(first, row);
        IntegerMethod<kBits>::choose(
            layout, [&]<Layout kLayout> { held.template multiply<kLayout>(weights, its_sums); });
      });
      pair_sums(args, pair, warp) = {sums[0][0], sums[0][1], sums[1][0], sums[1][1]};
      if (args.refills) {
        if (Ring::kMeets) __syncthreads();
        ring.release(stage);
        if (Ring::copies_for_block(warp, kFillingWarp)) filler.refill(stage, lap);
      }
      if (++stage == product.depth) stage = 0, ++lap;
    }
  }
}

template <int kBits>
ONEBIT_KERNEL(kThreads, 2)
rounded_matvec(ONEBIT_ARGS(MatvecArgs) given) {
  const MatvecArgs& args = in_place(given);
  if (!args.waits_first) let_next_kernel_start();
  const ProductArgs& product = args.product;
  const int warp = warp_index();
  const Share share(product, blockIdx.x);
  const Ring ring(shared_bytes() + product.barriers_at, product.depth + 1, 1);
  HeldSpan<kBits> held(args, warp);
  Filler<Order::kSpanBySpan> filler(product, share, ring);
  const bool fills = Ring::copies_for_block(warp, kFillingWarp);
  if (fills) filler.start(args.window);

  wait_for_earlier_kernels();
  if (args.waits_first) let_next_kernel_start();
  if (!Ring::kMeets && warp == 0) ring.end_fill(product.depth);
  held.load(0);
  Outputs outputs(args, share, warp);
  if (warp < args.rows) {
    const float squares = args.input.norm.weights != nullptr ? total_squares(args, warp) : 0;
    if (lane_index() == 0) kept_factor(args, warp) = norm_factor(args.input, squares);
  }
  if (fills) filler.catch_up();
  multiply_spans(args, share, ring, warp, held, filler);
  __syncthreads();
#pragma unroll 1
  for (int pair = warp; pair * 2 < share.tiles; pair += kMatvecWarps) {
    if (pair > warp) outputs = Outputs(args, share, pair);
    outputs.write<IntegerMethod<kBits>>(args, share, pair);
  }
}

}  // namespace

void list_rounded_matvec(KernelTable& table) {
  table[Kernel::kRoundedMatvecBase3] = entry(rounded_matvec<kBase3Bits>);
  table[Kernel::kRoundedMatvecBit1] = entry(rounded_matvec<1>);
  table[Kernel::kRoundedMatvecBit2] = entry(rounded_matvec<2>);
  table[Kernel::kRoundedMatvecBit4] = entry(rounded_matvec<4>);
}

}  // namespace onebit::gpu::ONEBIT_BUILD

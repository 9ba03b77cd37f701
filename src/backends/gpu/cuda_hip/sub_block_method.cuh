#pragma once

// The matvec method (see matvec_methods.cuh) for every layout that has a scale for each sub-block
// of 16 or 32 columns: the K, IQ and FP4 types, and Q4_0 to Q8_0. They share one format of
// activations, so a launch may mix them.
//
// The codes go to int8 tensor cores unscaled. Lane 4g + t gets the sums of rows g and g + 8 over
// columns 32t to 32t + 31 of the chunk, and so decodes and applies only a quarter of the scales.
// Each further token repeats the MMAs on the codes already in registers.

#include "backends/gpu/cuda_hip/matvec_methods.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

ONEBIT_ANYWHERE constexpr bool has_sub_blocks(Layout layout) {
  return integer_bits(layout) == kSubBlockBits;
}

struct SubBlockMethod {
  static constexpr bool kInteger = true;
  static constexpr int kTogether = 1;
  static constexpr float kMaxValue = SplitBytes::kMaxValue;
  // The metadata is the quantization step, and from here minus the sum of each 16 activations.
  static constexpr int kTotalsAt = 16;

  static ONEBIT_DEVICE float row_factor(bool) { return 1; }
  static ONEBIT_DEVICE int input_offset() { return SubBlockInputs::lane_offset(); }

  using Quantized = SplitBytes;

  static ONEBIT_DEVICE Quantized quantize(float4 v, float step) {
    SplitBytes bytes(v, fast_reciprocal(step));
    bytes.negated_sum += from_lane_xor(bytes.negated_sum, 1);
    bytes.negated_sum += from_lane_xor(bytes.negated_sum, 2);
    return bytes;
  }

  static ONEBIT_DEVICE void store(const Quantized& quantized, float step, uint8_t* to,
                                  uint8_t* metadata) {
    const unsigned lane = lane_index();
    to += lane / 16 * 128 + lane % 4 * 16 + lane / 4 % 4 * 4;
    at<uint32_t>(to) = quantized.high;
    at<uint32_t>(to + 64) = quantized.low;
    if (lane % 4 == 0) at<int>(metadata + kTotalsAt + lane) = quantized.negated_sum;
    if (lane == 0) at<float>(metadata) = step;
  }

  // One token's activations for a chunk, in registers. `inputs` includes input_offset().
  struct Token {
    SubBlockInputs inputs;
    float step;
    int2 negated_totals;  // of this lane's two runs of 16 columns

    ONEBIT_DEVICE Token(const uint8_t* its_inputs, const uint8_t* metadata)
        : inputs(its_inputs),
          step(at<float>(metadata)),
          negated_totals(at<int2>(metadata + kTotalsAt + lane_index() % 4 * 8)) {}
  };

  // A chunk of one weight tile, in registers.
  template <Layout kLayout>
  class Weights {
   public:
    ONEBIT_DEVICE Weights(const uint8_t* chunk, BookCopy book) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Its codes(chunk, half, book);
#pragma unroll
        for (int field = 0; field < 8; ++field) {
          const int place = Its::place(field);
          const uint32_t mask = ((1 << Its::kBits) - 1) * 0x01010101U << place;
          codes_[half * 4 + field / 2][field % 2] = codes.fields[field] & mask;
        }
      }
      const int t = lane_index() % 4;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const auto of_half = [&](int half) {
          return load_scales<kLayout>(chunk, half, t % 2 * 2 + part);
        };
        Scales scales;
        if constexpr (kLayout == Layout::kIQ2XXS || kLayout == Layout::kIQ3XXS) {
          const Scales both[2] = {of_half(0), of_half(1)};  // decoding the signs has found them
          scales.scale = t < 2 ? both[0].scale : both[1].scale;
        } else {
          scales = of_half(t / 2);
        }
        scales_[part] = __half22float2(scales.scale);
        if constexpr (has_minimums(kLayout)) minimums_[part] = __half22float2(scales.minimum);
      }
    }

    // Adds this lane's share of rows g and g + 8 to `sums`.
    ONEBIT_DEVICE void multiply(const Token& token, float (&sums)[2]) const {
      const int2 both = token.negated_totals;
      const int totals[2] = {kParts == 1 ? both.x + both.y : both.x, both.y};
      int dots[kParts][2];
#pragma unroll
      for (int i = 0; i < 2 * kParts; ++i)
        dots[i / 2][i % 2] = totals[i / 2] * (Its::kZero << Its::place(i));
      token.inputs.dot(codes_, dots);
#pragma unroll
      for (int i = 0; i < 2 * kParts; ++i) {
        const int part = i / 2;
        const int row = i % 2;
        const auto of_row = [&](float2 pair) { return row == 0 ? pair.x : pair.y; };
        const float step = token.step * (Its::kUnit / (1 << Its::place(i)));
        sums[row] += of_row(scales_[part]) * dots[part][row] * step;
        if constexpr (has_minimums(kLayout))
          sums[row] += of_row(minimums_[part]) * (totals[part] * token.step);
      }
    }

   private:
    using Its = Codes<kLayout>;
    static constexpr int kParts = scales_each_step(kLayout) ? 2 : 1;
    // The codes that go into one sum are all multiplied by the same power of two.
    static_assert(Its::place(0) == Its::place(2 * kParts) &&
                  Its::place(1) == Its::place(2 * kParts + 1));

    uint32_t codes_[8][2];
    float2 scales_[kParts];
    float2 minimums_[kParts];
  };

  // The other methods' `multiply`, for one token. The caller must add `sums` over lanes 4g to 4g
  // + 3.
  template <Layout kLayout>
  static ONEBIT_DEVICE void multiply(const uint8_t* pair, int stride, const uint8_t* inputs,
                                     const uint8_t* metadata, float (&sums)[2][2],
                                     BookCopy book = book_of<kLayout>()) {
    const Token token(inputs, metadata);
#pragma unroll
    for (int tile = 0; tile < 2; ++tile)
      Weights<kLayout>(pair + tile * stride, book).multiply(token, sums[tile]);
  }

  template <class Action>
  static ONEBIT_DEVICE void choose(Layout layout, Action action) {
    with_layout_if<has_sub_blocks>(layout, action);
  }
};

}  // namespace onebit::gpu::ONEBIT_BUILD

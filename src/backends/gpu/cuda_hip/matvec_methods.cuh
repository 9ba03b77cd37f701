#pragma once

// The inner loops of the matvec kernels. A method says how a warp quantizes one chunk (128 columns)
// of activations, and how it multiplies that by a chunk of each of two weight tiles. While
// quantizing, lane 4s + t holds the four columns that lanes 4g + t multiply in step s. Each
// quantized chunk has kMatvecMetaBytes of metadata, which begin with its quantization step.

#include "backends/gpu/cuda_hip/matmul.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// Four activations, rounded to 16 bits and split into signed bytes.
struct SplitBytes {
  static constexpr float kMaxValue = 32000;

  uint32_t high;
  uint32_t low;
  int negated_sum;

  SplitBytes() = default;

  ONEBIT_DEVICE SplitBytes(float4 v, float scale) {
    // Adding this leaves the rounded value plus 128 in the low 16 bits.
    constexpr float kBias = 0x1.8p23F + 128;
    const auto biased = [&](float x) { return bits_as<uint32_t>(fmaf(x, scale, kBias)); };
    const uint4 q{biased(v.x), biased(v.y), biased(v.z), biased(v.w)};
    const uint32_t first = __byte_perm(q.x, q.y, 0x5140);
    const uint32_t second = __byte_perm(q.z, q.w, 0x5140);
    high = __byte_perm(first, second, 0x7632);
    low = __byte_perm(first, second, 0x5410) ^ 0x80808080;
    negated_sum = 4 * bits_as<uint32_t>(kBias) - q.x - q.y - q.z - q.w;
  }
};

// Multiplies 1-, 2- and 4-bit and base-3 weights on int8 tensor cores. Unpacking is a single AND,
// which leaves each code multiplied by a power of two, so the activations are divided by that power
// and rounded to 16 bits. Their high and low bytes take two columns of the MMA. Codes are unsigned;
// the activation sums in the metadata correct for the zero point.
template <int kBits>
struct IntegerMethod {
  static constexpr bool kInteger = true;
  // How many 128-column chunks have their instructions interleaved.
  static constexpr int kTogether = kBits == 1 ? 4 : kBits == 2 ? 2 : 1;
  static constexpr int kParts = kBits == 2 ? 2 : 1;
  static constexpr float kMaxValue = SplitBytes::kMaxValue;

  // The factor that a weight row's sum still needs. Unpacking leaves the codes of a tile's rows 8
  // to 15 (`lower`) multiplied by 2^kBits, and a 1-bit weight is 2 * code - 1.
  static ONEBIT_DEVICE float row_factor(bool lower) {
    return (kBits == 1 ? 2.0F : 1.0F) / (lower ? 1 << kBits : 1);
  }
  // The bit within its byte at which a code of this 16-column step starts.
  static ONEBIT_DEVICE int place(int step) { return step * 2 * kBits % 8; }
  static ONEBIT_DEVICE int input_offset() { return lane_index() % 8 * 16; }

  struct Quantized {
    uint32_t high;
    uint32_t low;
    int negated_totals[kParts];  // minus the sum of the chunk, of each half, or of 32 columns
  };

  static ONEBIT_DEVICE Quantized quantize(float4 v, float step) {
    const int shift = place(lane_index() / 4);
    const float scale = fast_reciprocal(step) * bits_as<float>((127 - shift) << 23);
    const SplitBytes bytes(v, scale);
    Quantized quantized{bytes.high, bytes.low};
    int negated = bytes.negated_sum << shift;
    if constexpr (kBits == 4) {
#pragma unroll
      for (int mask = 1; mask < 8; mask *= 2) negated += from_lane_xor(negated, mask);
      quantized.negated_totals[0] = negated;
    } else {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        quantized.negated_totals[part] =
            warp_sum(kParts == 1 || lane_index() / 16 == part ? negated : 0);
      }
    }
    return quantized;
  }

  static ONEBIT_DEVICE void store(const Quantized& quantized, float step, uint8_t* to,
                                  uint8_t* metadata) {
    const unsigned lane = lane_index();
    const unsigned s = lane / 4;
    const unsigned index = kBits == 1   ? s % 4 * 2 + s / 4
                           : kBits == 2 ? s / 4 * 4 + s % 2 * 2 + s / 2 % 2
                                        : s;
    to += index / 4 * 128 + lane % 4 * 16 + index % 4 * 4;
    at<uint32_t>(to) = quantized.high;
    at<uint32_t>(to + 64) = quantized.low;
    if constexpr (kBits == 4) {
      if (lane % 8 == 0) at<float>(metadata + 16 + lane / 2) = quantized.negated_totals[0];
      if (lane == 0) at<float>(metadata) = step;
    } else {
      // The chunk (for 2-bit weights, each half of it) has 16 bytes of metadata, which are the
      // initial value of its MMA accumulator. The quantization step's bits in the first word cancel
      // out in `value`.
      const auto bits = bits_as<uint32_t>(step);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const int total = quantized.negated_totals[part];
        const uint4 start{bits, (kBits == 1 ? total >> 1 : total) - bits * 256, 0,
                          total * (kBits == 2 ? 4U : 1U)};
        if (lane == 0) at<uint4>(metadata + part * 16) = start;
      }
    }
  }

  static ONEBIT_DEVICE void dot(uint32_t first, uint32_t second, int step, uint32_t b0, uint32_t b1,
                                int (&c)[4]) {
    const uint32_t upper = ((1 << kBits) - 1) * 0x01010101U << place(step);
    const uint32_t lower = upper << kBits;
    matvec_bytes(c, {first & upper, first & lower, second & upper, second & lower}, b0, b1);
  }

  static ONEBIT_DEVICE float value(const int (&c)[4], int row) {
    return static_cast<int>(c[2 * row] * 256U + c[2 * row + 1]);
  }

  static ONEBIT_DEVICE float2 multiply_1_bit(const uint8_t* chunk, const uint4 (&b)[2],
                                             int4 start) {
    constexpr Format kFormat = format_of(Layout::kBit1);
    const uint32_t first = at<uint32_t>(chunk + word_at(1, lane_index(), 0) + kFormat.half_at(0));
    const uint32_t second = at<uint32_t>(chunk + word_at(1, lane_index(), 0) + kFormat.half_at(1));
    int c[4] = {start.x, start.y, start.z, start.w};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      dot(first, second, 2 * i, b[i].x, b[i].y, c);
      dot(first, second, 2 * i + 1, b[i].z, b[i].w, c);
    }
    const float2 d = __half22float2(bits_as<half2>(slot_word(chunk)));
    return {d.x * value(c, 0), d.y * value(c, 1)};
  }

  // The high byte of (byte * 3^n) is the number that the byte's first n base-3 digits make, so each
  // digit is a difference of two of those.
  static ONEBIT_DEVICE float2 multiply_base3(const uint8_t* chunk, const uint4 (&b)[2],
                                             int4 start) {
    uint32_t fields[16];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const uint32_t word = at<uint32_t>(chunk + base3_word_at(lane_index(), i));
      const uint32_t even = word & 0x00FF00FF;
      const uint32_t odd = __byte_perm(word, 0, 0x4341);
#pragma unroll
      for (uint32_t digit = 0, power = 3, before = 0; digit < 5; ++digit, power *= 3) {
        const uint32_t leading = __byte_perm(even * power, odd * power, 0x7351);
        fields[i * 5 + digit] = leading - 3 * before;
        before = leading;
      }
    }
    const uint32_t last = chunk[base3_byte_at(lane_index())];
    const uint32_t leading = __byte_perm(last * (3 | 27 << 16), last * (9 | 81 << 16), 0x7351);
    fields[15] = leading - 3 * (leading << 8);
    int c[4] = {start.x, start.y, start.z, start.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      matvec_bytes(c, {fields[4 * i], fields[4 * i + 1], fields[4 * i + 2], fields[4 * i + 3]},
                   i % 2 == 0 ? b[i / 2].x : b[i / 2].z, i % 2 == 0 ? b[i / 2].y : b[i / 2].w);
    }
    const float2 d = __half22float2(bits_as<half2>(slot_word(chunk)));
    return {d.x * value(c, 0), d.y * value(c, 1)};
  }

  template <Layout kLayout>
  static ONEBIT_DEVICE float2 multiply_2_bits(const uint8_t* chunk, const uint4 (&b)[2],
                                              const uint8_t* metadata) {
    constexpr Format kFormat = format_of(kLayout);
    float2 sum{-0.0F, -0.0F};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t words[2];
      load_plane(chunk + kFormat.half_at(half), words);
      const int4 start = at<int4>(metadata + half * 16);
      int c[4] = {start.x, start.y, start.z, start.w};
      dot(words[0], words[1], 0, b[half].x, b[half].y, c);
      dot(words[0], words[1], 1, b[half].z, b[half].w, c);
      const uint8_t* slot = chunk + (kFormat.half_slots > 0 ? kFormat.slots_at(half) : 0);
      const float2 d = kLayout == Layout::kBit2Plain
                           ? float2{1, 1}
                           : __half22float2(bits_as<half2>(slot_word(slot)));
      sum = {sum.x + d.x * value(c, 0), sum.y + d.y * value(c, 1)};
    }
    return sum;
  }

  template <Layout kLayout>
  static ONEBIT_DEVICE float2 multiply_4_bits(const uint8_t* chunk, const uint4 (&b)[2],
                                              const uint8_t* metadata) {
    float2 sum{-0.0F, -0.0F};
    float2 offsets{-0.0F, -0.0F};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t words[4];
      load_plane(chunk + format_of(kLayout).half_at(half), words);
      const float2 totals = at<float2>(metadata + 16 + half * 8);
#pragma unroll
      for (int step = 0; step < 4; step += 2) {
        int c[4] = {};
        dot(words[step], words[step + 1], 0, step == 0 ? b[half].x : b[half].z,
            step == 0 ? b[half].y : b[half].w, c);
        const Scales scales = load_scales<kLayout>(chunk, half, step);
        const float2 d = __half22float2(scales.scale);
        const float2 m = kLayout == Layout::kQ4 ? d : __half22float2(scales.minimum);
        const float total = step == 0 ? totals.x : totals.y;
        sum = {sum.x + d.x * value(c, 0), sum.y + d.y * value(c, 1)};
        offsets = {offsets.x + m.x * total, offsets.y + m.y * total};
      }
    }
    constexpr float kZero = kLayout == Layout::kQ4 ? format_of(kLayout).zero : 1;
    return {sum.x + kZero * offsets.x, sum.y + 16 * kZero * offsets.y};
  }

  template <Layout kLayout>
  static ONEBIT_DEVICE void multiply(const uint8_t* pair, int stride, const uint8_t* inputs,
                                     const uint8_t* metadata, float (&sums)[2][2]) {
    const uint4 b[2] = {at<uint4>(inputs), at<uint4>(inputs + 128)};
    const int4 start = at<int4>(metadata);
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const uint8_t* chunk = pair + tile * stride;
      float2 sum;
      if constexpr (kBits == kBase3Bits) sum = multiply_base3(chunk, b, start);
      if constexpr (kBits == 1) sum = multiply_1_bit(chunk, b, start);
      if constexpr (kBits == 2) sum = multiply_2_bits<kLayout>(chunk, b, metadata);
      if constexpr (kBits == 4) sum = multiply_4_bits<kLayout>(chunk, b, metadata);
      sums[tile][0] += bits_as<float>(start.x) * sum.x;
      sums[tile][1] += bits_as<float>(start.x) * sum.y;
    }
  }

  template <class Action>
  static ONEBIT_DEVICE void choose(Layout layout, Action action) {
    if constexpr (kBits == kBase3Bits) with_layout_of<Layout::kBase3>(layout, action);
    if constexpr (kBits == 1) with_layout_of<Layout::kBit1>(layout, action);
    if constexpr (kBits == 2)
      with_layout_of<Layout::kBit2By64, Layout::kBit2By128, Layout::kBit2Plain>(layout, action);
    if constexpr (kBits == 4) with_layout_of<Layout::kQ4K, Layout::kQ4>(layout, action);
  }
};

// Multiplies F16, BF16 and F32 weights on FP16 tensor cores.
struct Fp16Method {
  static constexpr bool kInteger = false;
  static constexpr int kTogether = 1;
  static constexpr float kMaxValue = 16384;

  static ONEBIT_DEVICE float row_factor(bool) { return 1; }
  static ONEBIT_DEVICE int input_offset() { return lane_index() % 4 * 16; }

  using Quantized = uint2;

  static ONEBIT_DEVICE Quantized quantize(float4 v, float step) {
    const float scale = fast_reciprocal(step);
    return {pack_fp16(v.x * scale, v.z * scale), pack_fp16(v.y * scale, v.w * scale)};
  }

  static ONEBIT_DEVICE void store(const Quantized& quantized, float step, uint8_t* to,
                                  uint8_t* metadata) {
    const int s = lane_index() / 4;
    at<uint2>(to + s / 2 * 64 + lane_index() % 4 * 16 + s % 2 * 8) = quantized;
    if (lane_index() == 0) at<float>(metadata) = step;
  }

  template <Layout kLayout>
  static ONEBIT_DEVICE void multiply(const uint8_t* pair, int stride, const uint8_t* inputs,
                                     const uint8_t* metadata, float (&sums)[2][2]) {
    float c[2][4] = {};
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int tile = 0; tile < 2; ++tile) {
        Fragments a;
        unpack<kLayout>(pair + tile * stride, half, a);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const uint4 b = at<uint4>(inputs + (half * 2 + i) * 64);
          matvec_half(c[tile], a[2 * i], b.x, b.y);
          matvec_half(c[tile], a[2 * i + 1], b.z, b.w);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i / 2][i % 2] += at<float>(metadata) * c[i / 2][i % 2 * 2];
  }

  template <class Action>
  static ONEBIT_DEVICE void choose(Layout layout, Action action) {
    with_layout_of<Layout::kF16, Layout::kBF16, Layout::kF32>(layout, action);
  }
};

}  // namespace onebit::gpu::ONEBIT_BUILD

#pragma once

// A method says how a warp rounds a chunk of activations, of which lane 4s + t holds the columns of
// step s for lanes t, and how it multiplies a pair of chunks by them. Beside the rounded values it
// keeps a note, which begins with the step.

#include "backends/gpu/cuda_hip/matmul.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// Weights of 1, 2 or 4 bits go to integer tensor cores after a single AND, which leaves each
// multiplied by a power of two. Activations are divided by that power and rounded to 16 bits; their
// two bytes take two columns of the product. Codes count from the least weight, which the totals of
// the activations in the note make up for.
template <int kBits>
struct IntegerMethod {
  static constexpr bool kInteger = true;
  static constexpr int kTogether = kBits == 1   ? 4
                                   : kBits == 2 ? 2
                                                : 1;  // chunks whose work is interleaved
  static constexpr int kParts = kBits == 2 ? 2 : 1;
  static constexpr float kTop = 32000;

  // Lower rows are left multiplied by 2^kBits, and a 1-bit code counts double.
  static ONEBIT_DEVICE float row_factor(bool lower) {
    return (kBits == 1 ? 2.0F : 1.0F) / (lower ? 1 << kBits : 1);
  }
  static ONEBIT_DEVICE int place(int step) { return step * 2 * kBits % 8; }
  static ONEBIT_DEVICE int input_offset() { return lane_index() % 8 * 16; }

  struct Rounded {
    uint32_t high;
    uint32_t low;
    int negated_totals[kParts];  // of the chunk, of each half, or of this lane's 32 columns
  };

  static ONEBIT_DEVICE Rounded round(float4 v, float step) {
    const int shift = place(lane_index() / 4);
    const float scale = fast_reciprocal(step) * bits_as<float>((127 - shift) << 23);
    // The low 16 bits become the rounded value plus 128, from which come two signed digits.
    constexpr float kBias = 0x1.8p23F + 128;
    const auto biased = [&](float x) { return bits_as<uint32_t>(fmaf(x, scale, kBias)); };
    const uint4 q{biased(v.x), biased(v.y), biased(v.z), biased(v.w)};
    const uint32_t first = __byte_perm(q.x, q.y, 0x5140);
    const uint32_t second = __byte_perm(q.z, q.w, 0x5140);
    Rounded rounded{__byte_perm(first, second, 0x7632),
                    __byte_perm(first, second, 0x5410) ^ 0x80808080};
    int negated = (4 * bits_as<uint32_t>(kBias) - q.x - q.y - q.z - q.w) << shift;
    if constexpr (kBits == 4) {
#pragma unroll
      for (int mask = 1; mask < 8; mask *= 2) negated += from_lane_xor(negated, mask);
      rounded.negated_totals[0] = negated;
    } else {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        rounded.negated_totals[part] =
            warp_sum(kParts == 1 || lane_index() / 16 == part ? negated : 0);
      }
    }
    return rounded;
  }

  static ONEBIT_DEVICE void store(const Rounded& rounded, float step, uint8_t* to, uint8_t* note) {
    const unsigned lane = lane_index();
    const unsigned s = lane / 4;
    const unsigned index = kBits == 1   ? s % 4 * 2 + s / 4
                           : kBits == 2 ? s / 4 * 4 + s % 2 * 2 + s / 2 % 2
                                        : s;
    to += index / 4 * 128 + lane % 4 * 16 + index % 4 * 4;
    at<uint32_t>(to) = rounded.high;
    at<uint32_t>(to + 64) = rounded.low;
    if constexpr (kBits == 4) {
      if (lane % 8 == 0) at<float>(note + 16 + lane / 2) = rounded.negated_totals[0];
      if (lane == 0) at<float>(note) = step;
    } else {
      // Each part's 16 bytes are the starting value of its product. The step in the first word
      // cancels in `value`.
      const auto bits = bits_as<uint32_t>(step);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const int total = rounded.negated_totals[part];
        const uint4 start{bits, (kBits == 1 ? total >> 1 : total) - bits * 256, 0,
                          total * (kBits == 2 ? 4U : 1U)};
        if (lane == 0) at<uint4>(note + part * 16) = start;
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

  // The upper byte of a byte times 3^n is the number that its first n digits make, so each digit is
  // a difference.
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
                                              const uint8_t* note) {
    constexpr Format kFormat = format_of(kLayout);
    float2 sum{-0.0F, -0.0F};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t words[2];
      load_plane(chunk + kFormat.half_at(half), words);
      const int4 start = at<int4>(note + half * 16);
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
                                              const uint8_t* note) {
    float2 sum{-0.0F, -0.0F};
    float2 least{-0.0F, -0.0F};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t words[4];
      half2 scales[4];
      half2 minimums[4];
      load_plane(chunk + format_of(kLayout).half_at(half), words);
      load_scales<kLayout>(chunk, half, scales, minimums);
      const float2 totals = at<float2>(note + 16 + half * 8);
#pragma unroll
      for (int step = 0; step < 4; step += 2) {
        int c[4] = {};
        dot(words[step], words[step + 1], 0, step == 0 ? b[half].x : b[half].z,
            step == 0 ? b[half].y : b[half].w, c);
        const float2 d = __half22float2(scales[step]);
        const float2 m = kLayout == Layout::kQ4 ? d : __half22float2(minimums[step]);
        const float total = step == 0 ? totals.x : totals.y;
        sum = {sum.x + d.x * value(c, 0), sum.y + d.y * value(c, 1)};
        least = {least.x + m.x * total, least.y + m.y * total};
      }
    }
    constexpr float kZero = kLayout == Layout::kQ4 ? format_of(kLayout).zero : 1;
    return {sum.x + kZero * least.x, sum.y + 16 * kZero * least.y};
  }

  template <Layout kLayout>
  static ONEBIT_DEVICE void multiply(const uint8_t* pair, int stride, const uint8_t* inputs,
                                     const uint8_t* note, float (&sums)[2][2]) {
    const uint4 b[2] = {at<uint4>(inputs), at<uint4>(inputs + 128)};
    const int4 start = at<int4>(note);
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const uint8_t* chunk = pair + tile * stride;
      float2 sum;
      if constexpr (kBits == kBase3Bits) sum = multiply_base3(chunk, b, start);
      if constexpr (kBits == 1) sum = multiply_1_bit(chunk, b, start);
      if constexpr (kBits == 2) sum = multiply_2_bits<kLayout>(chunk, b, note);
      if constexpr (kBits == 4) sum = multiply_4_bits<kLayout>(chunk, b, note);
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

// Any layout, in half precision.
struct HalfMethod {
  static constexpr bool kInteger = false;
  static constexpr int kTogether = 1;
  static constexpr float kTop = 16384;

  static ONEBIT_DEVICE float row_factor(bool) { return 1; }
  static ONEBIT_DEVICE int input_offset() { return lane_index() % 4 * 16; }

  using Rounded = uint2;

  static ONEBIT_DEVICE Rounded round(float4 v, float step) {
    const float scale = fast_reciprocal(step);
    return {pack_halves(v.x * scale, v.z * scale), pack_halves(v.y * scale, v.w * scale)};
  }

  static ONEBIT_DEVICE void store(const Rounded& rounded, float step, uint8_t* to, uint8_t* note) {
    const int s = lane_index() / 4;
    at<uint2>(to + s / 2 * 64 + lane_index() % 4 * 16 + s % 2 * 8) = rounded;
    if (lane_index() == 0) at<float>(note) = step;
  }

  template <Layout kLayout>
  static ONEBIT_DEVICE void multiply(const uint8_t* pair, int stride, const uint8_t* inputs,
                                     const uint8_t* note, float (&sums)[2][2]) {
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
    for (int i = 0; i < 4; ++i) sums[i / 2][i % 2] += at<float>(note) * c[i / 2][i % 2 * 2];
  }

  template <class Action>
  static ONEBIT_DEVICE void choose(Layout layout, Action action) {
    with_layout(layout, action);
  }
};

}  // namespace onebit::gpu::ONEBIT_BUILD

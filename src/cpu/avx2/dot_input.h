#pragma once

// Activations as integers, for dot_product.cpp. A prepared token is a list of groups, and then its unit.

#include <cstring>
#include <type_traits>

#include "base/half.h"
#include "cpu/avx2/vectors.h"
#include "cpu/kernels.h"

namespace onebit::cpu::avx2 {

template <class Group>
constexpr size_t groups_bytes(int columns) {
  return columns / std::extent_v<decltype(Group::values)> * sizeof(Group);
}

template <class Group>
constexpr InputFormat kGroupInput{[](int columns) { return groups_bytes<Group>(columns) + sizeof(float); },
                                  Group::prepare};

// Eight bits a value. Each group has a step of its own, a multiple of the
// unit, which the multiply-add that widens their sum applies at no further cost.
template <int kColumns>
struct ByteGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int8_t values[kColumns];
  int16_t step[2];  // twice, to fill a lane
  float sum;        // of the rounded activations, in units
};

constexpr float kMostStep = 16383;  // 16 * 63 * 127 * 16383 < 2^31

template <int kColumns>
ONEBIT_INLINE Floats greatest_of(const float* x) {
  Floats top = magnitude(_mm256_loadu_ps(x));
  ONEBIT_UNROLL
  for (int i = 8; i < kColumns; i += 8) top = greater_magnitude(top, magnitude(_mm256_loadu_ps(x + i)));
  return top;
}

// Rounds x * per_step to bytes, and gives their sums.
template <int kColumns>
ONEBIT_INLINE Ints round_to_bytes(const float* x, Floats per_step, int8_t* out) {
  Ints whole[4] = {};
  ONEBIT_UNROLL
  for (int i = 0; i < kColumns / 8; ++i) whole[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8 * i) * per_step);
  const Ints bytes = _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
  const Ints ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  std::memcpy(out, &ordered, kColumns);
  return _mm256_add_epi32(_mm256_add_epi32(whole[0], whole[1]), _mm256_add_epi32(whole[2], whole[3]));
}

template <int kColumns>
void ByteGroup<kColumns>::prepare(const float* x, int columns, uint8_t* out) {
  Floats top = splat(1e-25F);
  for (int i = 0; i < columns; i += kColumns) top = greater_magnitude(top, greatest_of<kColumns>(x + i));
  top = greatest_magnitude(top);
  store_unaligned(out + groups_bytes<ByteGroup<kColumns>>(columns), top[0] / (127 * kMostStep));

  const Floats to_steps = splat(kMostStep) / top;
  auto* group = reinterpret_cast<ByteGroup<kColumns>*>(out);
  for (const float* end = x + columns; x < end; x += kColumns, ++group) {
    const Floats step = whole_steps(greatest_magnitude(greatest_of<kColumns>(x)) * to_steps, kMostStep);
    store_unaligned(group->step, static_cast<int32_t>(step[0]) * 0x10001);
    const Ints sums = round_to_bytes<kColumns>(x, splat(127) * to_steps / step, group->values);
    group->sum = sum_of_lanes(_mm256_cvtepi32_ps(sums))[0] * step[0];
  }
}

// Sixteen bits a value, for 8-bit weights: with signed weights, 8-bit activations would take as many operations and
// triple the error.
struct WordGroup {
  int16_t values[32];
  float step;

  static void prepare(const float* x, int columns, uint8_t* out) {
    store_unaligned(out + groups_bytes<WordGroup>(columns), 1.0F / 32767);
    auto* group = reinterpret_cast<WordGroup*>(out);
    for (const float* end = x + columns; x < end; x += 32, ++group) {
      const Floats top = greatest_magnitude(greater_magnitude(greatest_of<32>(x), splat(1e-25F)));
      const Floats per_step = splat(32767) / top;
      for (int i = 0; i < 32; i += 16) {
        const Ints words = _mm256_packs_epi32(_mm256_cvtps_epi32(_mm256_loadu_ps(x + i) * per_step),
                                              _mm256_cvtps_epi32(_mm256_loadu_ps(x + i + 8) * per_step));
        _mm256_storeu_si256(reinterpret_cast<Ints*>(group->values + i), _mm256_permute4x64_epi64(words, 0xD8));
      }
      group->step = top[0];
    }
  }
};

}  // namespace onebit::cpu::avx2

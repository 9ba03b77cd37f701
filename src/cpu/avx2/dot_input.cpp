// Rounds activations for the dot products of every x86 instruction set.

#include "cpu/x86/dot_input.h"

#include <cstring>

#include "base/half.h"
#include "cpu/avx2/vectors.h"

namespace onebit::cpu::x86 {
namespace {

using namespace avx2;

constexpr float kLeastTop = 1e-25F;  // its reciprocal is finite

template <int kColumns>
ONEBIT_INLINE Floats greatest_of(const float* x) {
  Floats top = magnitude(_mm256_loadu_ps(x));
  ONEBIT_UNROLL
  for (int i = 8; i < kColumns; i += 8) top = greater_magnitude(top, magnitude(_mm256_loadu_ps(x + i)));
  return top;
}

template <int kColumns>
ONEBIT_INLINE Floats top_of(const float* x) {
  return greatest_magnitude(greater_magnitude(greatest_of<kColumns>(x), splat(kLeastTop)));
}

// Rounds x * per_step to bytes, and gives their sum.
template <int kColumns>
ONEBIT_INLINE float round_to_bytes(const float* x, Floats per_step, int8_t* out) {
  Ints whole[4] = {};
  ONEBIT_UNROLL
  for (int i = 0; i < kColumns / 8; ++i) whole[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8 * i) * per_step);
  const Ints bytes = _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
  const Ints ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  std::memcpy(out, &ordered, kColumns);
  const Ints sums = _mm256_add_epi32(_mm256_add_epi32(whole[0], whole[1]), _mm256_add_epi32(whole[2], whole[3]));
  return sum_of_lanes(_mm256_cvtepi32_ps(sums))[0];
}

}  // namespace

template <int kColumns, int kMostStep>
void ByteGroup<kColumns, kMostStep>::prepare(const float* x, int columns, uint8_t* out) {
  Floats top = splat(kLeastTop);
  for (int i = 0; i < columns; i += kColumns) top = greater_magnitude(top, greatest_of<kColumns>(x + i));
  top = greatest_magnitude(top);
  store_unaligned(out + groups_bytes<ByteGroup>(columns), top[0] / (127 * kMostStep));

  const Floats to_steps = splat(kMostStep) / top;
  auto* group = reinterpret_cast<ByteGroup*>(out);
  for (const float* end = x + columns; x < end; x += kColumns, ++group) {
    const Floats steps = whole_steps(greatest_magnitude(greatest_of<kColumns>(x)) * to_steps, kMostStep);
    store_unaligned(group->step, static_cast<int32_t>(steps[0]) * 0x10001);
    group->sum = round_to_bytes<kColumns>(x, splat(127) * to_steps / steps, group->values) * steps[0];
  }
}

template <int kColumns>
void VnniGroup<kColumns>::prepare(const float* x, int columns, uint8_t* out) {
  auto* group = reinterpret_cast<VnniGroup*>(out);
  for (const float* end = x + columns; x < end; x += kColumns, ++group) {
    const Floats top = top_of<kColumns>(x);
    const float total = round_to_bytes<kColumns>(x, splat(127) / top, group->values);
    group->start = _mm_cvtss_si32(_mm_set_ss(total * -128));
    group->step = top[0] * (1.0F / 127);
    group->sum = total * group->step;
  }
}

void WordGroup::prepare(const float* x, int columns, uint8_t* out) {
  auto* group = reinterpret_cast<WordGroup*>(out);
  for (const float* end = x + columns; x < end; x += 32, ++group) {
    const Floats top = top_of<32>(x);
    const Floats per_step = splat(32767) / top;
    for (int i = 0; i < 32; i += 16) {
      const Ints words = _mm256_packs_epi32(_mm256_cvtps_epi32(_mm256_loadu_ps(x + i) * per_step),
                                            _mm256_cvtps_epi32(_mm256_loadu_ps(x + i + 8) * per_step));
      _mm256_storeu_si256(reinterpret_cast<Ints*>(group->values + i), _mm256_permute4x64_epi64(words, 0xD8));
    }
    group->step = top[0] * (1.0F / 32767);
  }
}

template struct ByteGroup<16, 16383>;
template struct ByteGroup<32, 16383>;
template struct ByteGroup<16, 4095>;
template struct ByteGroup<32, 4095>;
template struct VnniGroup<16>;
template struct VnniGroup<32>;

}  // namespace onebit::cpu::x86

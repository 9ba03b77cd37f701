// Quantizes activations into the formats of dot_input.h, with absmax scaling in each group. An
// instruction set that extends another, as AVX-512 does AVX2, uses that one's build of this file.

#include "backends/cpu/simd/dot_input.h"

#include "backends/cpu/simd/floats.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

constexpr float kMinTop = 1e-25F;  // a floor on the absmax, which keeps its reciprocal finite

template <int kColumns>
ONEBIT_INLINE Floats greatest_of(const float* x) {
  Floats top = magnitude(load<Floats>(x));
  ONEBIT_UNROLL
  for (int i = kLanes; i < kColumns; i += kLanes)
    top = greater_magnitude(top, magnitude(load<Floats>(x + i)));
  return top;
}

template <int kColumns>
ONEBIT_INLINE Floats top_of(const float* x) {
  return greatest_magnitude(greater_magnitude(greatest_of<kColumns>(x), splat(kMinTop)));
}

// Rounds x * per_step to int8, and returns the sum of the results.
template <int kColumns>
ONEBIT_INLINE float round_to_bytes(const float* x, Floats per_step, int8_t* out) {
  constexpr int kAtOnce = kColumns < 4 * kLanes ? kColumns : 4 * kLanes;
  Words sums{};
  ONEBIT_UNROLL
  for (int first = 0; first < kColumns; first += kAtOnce) {
    Words whole[4] = {};
    ONEBIT_UNROLL
    for (int i = 0; i < kAtOnce / kLanes; ++i)
      whole[i] = rounded(load<Floats>(x + first + kLanes * i) * per_step);
    const auto bytes = as<Words>(pack(pack(whole[0], whole[1]), pack(whole[2], whole[3])));
    const Words ordered =
        permuted<[](int i) { return i % kSections * 4 + i / kSections; }>(bytes, bytes);
    std::memcpy(out + first, &ordered, kAtOnce);
    sums += whole[0] + whole[1] + whole[2] + whole[3];
  }
  return sum_of_lanes(to_floats(sums))[0];
}

}  // namespace

template <int kColumns, int kMaxStep>
void ByteGroup<kColumns, kMaxStep>::prepare(const float* x, int columns, uint8_t* out) {
  Floats top = splat(kMinTop);
  for (int i = 0; i < columns; i += kColumns)
    top = greater_magnitude(top, greatest_of<kColumns>(x + i));
  top = greatest_magnitude(top);
  store<float>(out + groups_bytes<ByteGroup>(columns), top[0] / (127 * kMaxStep));

  const Floats to_steps = splat(kMaxStep) / top;
  auto* group = reinterpret_cast<ByteGroup*>(out);
  for (const float* end = x + columns; x < end; x += kColumns, ++group) {
    const Floats steps =
        whole_steps(greatest_magnitude(greatest_of<kColumns>(x)) * to_steps, kMaxStep);
    store(group->step, static_cast<int32_t>(steps[0]) * 0x10001);
    group->sum =
        round_to_bytes<kColumns>(x, splat(127) * to_steps / steps, group->values) * steps[0];
  }
}

template <int kColumns>
void QuadGroup<kColumns>::prepare(const float* x, int columns, uint8_t* out) {
  auto* group = reinterpret_cast<QuadGroup*>(out);
  for (const float* end = x + columns; x < end; x += kColumns, ++group) {
    const Floats top = top_of<kColumns>(x);
    const float total = round_to_bytes<kColumns>(x, splat(127) / top, group->values);
    group->start = static_cast<int32_t>(rounded(splat(total * -128))[0]);
    group->step = top[0] * (1.0F / 127);
    group->sum = total * group->step;
  }
}

template <int kColumns, bool kSummed>
void WordGroup<kColumns, kSummed>::prepare(const float* x, int columns, uint8_t* out) {
  auto* group = reinterpret_cast<WordGroup*>(out);
  for (const float* end = x + columns; x < end; x += kColumns, ++group) {
    const Floats top = top_of<kColumns>(x);
    const Floats per_step = splat(32767) / top;
    Words sums{};
    for (int i = 0; i < kColumns; i += 2 * kLanes) {
      const Words first = rounded(load<Floats>(x + i) * per_step);
      const Words second = rounded(load<Floats>(x + i + kLanes) * per_step);
      const Shorts words = in_order(pack(first, second));
      store(group->values + i,
            permuted<[](int j) { return j / 4 * 4 + j % 2 * 2 + j % 4 / 2; }>(words, words));
      sums += first + second;
    }
    group->step = top[0] * (1.0F / 32767);
    if (kSummed) group->sum = sum_of_lanes(to_floats(sums))[0] * group->step;
  }
}

void SplitGroup::prepare(const float* x, int columns, uint8_t* out) {
  constexpr float kMost = 127 * 257;
  auto* group = reinterpret_cast<SplitGroup*>(out);
  for (const float* end = x + columns; x < end; x += 32, ++group) {
    const Floats top = top_of<32>(x);
    const Floats per_step = splat(kMost) / top;
    for (int i = 0; i < 32; i += 4 * kLanes) {
      const auto whole = [&](int v) {
        return rounded(load<Floats>(x + i + v * kLanes) * per_step);
      };
      const Shorts first = in_order(pack(whole(0), whole(1)));
      const Shorts second = in_order(pack(whole(2), whole(3)));
      const auto high_bytes = [](Shorts v) { return as<Shorts>(as<SignedShorts>(v) >> 8); };
      store(group->values + i, in_order(pack(high_bytes(first + 128), high_bytes(second + 128))));
      store(group->remainders + i, in_order(pack(high_bytes(first << 8), high_bytes(second << 8))));
    }
    group->step = top[0] * (1 / kMost);
  }
}

template struct ByteGroup<16, 16383>;
template struct ByteGroup<32, 16383>;
template struct ByteGroup<16, 4095>;
template struct ByteGroup<32, 4095>;
template struct QuadGroup<16>;
template struct QuadGroup<32>;
template struct WordGroup<16, true>;
template struct WordGroup<32, true>;
template struct WordGroup<32, false>;

}  // namespace onebit::cpu::ONEBIT_ISA

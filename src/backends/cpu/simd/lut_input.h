#pragma once

// Builds the lookup tables for the LUT matmul from one token's activations.
//
// Two or four weights form a 4-bit index. Its table entry is the dot product of those weights with
// their activations, rounded to 8 bits. Each group of 32 columns has its own quantization step,
// stored as a 15-bit multiple of one float `unit` for the whole token.

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/floats.h"
#include "backends/cpu/simd/lut_indices.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kGroupColumns = 32;
// A part is this many consecutive tables, whose columns share one weight scale.
constexpr int kPartLookups = 32;
constexpr int kTableBias = 127;

// The lookup tables of one part (kPartLookups consecutive tables). A token's matmul input is an
// array of these, followed by one float: the unit of the quantization steps.
struct PartTables {
  uint8_t sums[kPartLookups][16];  // each entry has kTableBias added
  int16_t negated_steps[8];        // minus the step of each 32 columns, then padding
};

// A shuffle pattern: in each 16 bytes, the even lanes of one vector and then those of another.
constexpr int even_lane(int i) { return i / 4 * 4 + i % 4 / 2 * kLanes + i % 2 * 2; }

template <class Index>
class LutInput {
 public:
  static constexpr int kGroupLookups = kGroupColumns / Index::kColumns;
  static constexpr int kPartGroups = kPartLookups / kGroupLookups;
  static constexpr int kPartColumns = kPartLookups * Index::kColumns;
  static constexpr size_t tables_bytes(int columns) {
    return columns / kPartColumns * sizeof(PartTables);
  }

 private:
  static constexpr float kMaxStep = 32767;

  // Loads kCount vectors, and returns the sum of |x| over each kCount adjacent values, in no
  // particular order.
  template <int kCount>
  ONEBIT_INLINE static Floats neighbours(const float* x) {
    if constexpr (kCount == 1) {
      return magnitude(load<Floats>(x));
    } else {
      const Floats a = neighbours<kCount / 2>(x);
      const Floats b = neighbours<kCount / 2>(x + kCount / 2 * kLanes);
      return permuted<even_lane>(a, b) + permuted<[](int i) { return even_lane(i) + 1; }>(a, b);
    }
  }

  // Returns, in every lane, an upper bound on the magnitude of the table entries for the
  // kGroupColumns activations at `x`.
  ONEBIT_INLINE static Floats greatest_entry(const float* x) {
    constexpr int kStep = Index::kColumns * kLanes;
    Floats top = neighbours<Index::kColumns>(x);
    ONEBIT_UNROLL
    for (int i = kStep; i < kGroupColumns; i += kStep)
      top = greater_magnitude(top, neighbours<Index::kColumns>(x + i));
    return greatest_magnitude(top) * splat(Index::kMaxAbs);
  }

  // Returns a vector of one table's entries from kFirst on, without kTableBias.
  template <int kFirst>
  ONEBIT_INLINE static Shorts entries(const uint32_t* fixed) {
    Shorts sum = Shorts{} + 128;
    [&]<int... kColumn>(std::integer_sequence<int, kColumn...>) __attribute__((always_inline)) {
      ((sum += as<Shorts>(splat_word(fixed + kColumn)) * kWeights<kFirst, kColumn>), ...);
    }(std::make_integer_sequence<int, Index::kColumns>{});
    return as<Shorts>(as<SignedShorts>(sum) >> 8);
  }
  template <int kFirst, int kColumn>
  static constexpr Shorts kWeights =
      vector_of<Shorts>([](int i) { return Index::weight(kFirst + i, kColumn); });

  // Builds the lookup tables for kGroupColumns activations. They are first converted to fixed
  // point, in 256ths of `step`, so that an entry is a sum of 16-bit integers that is then rounded.
  ONEBIT_INLINE static void make_group(const float* x, float step, uint8_t (*tables)[16]) {
    alignas(Words) uint32_t fixed[kGroupColumns];  // each 16-bit value repeated to fill 32 bits
    ONEBIT_UNROLL
    for (int i = 0; i < kGroupColumns; i += kLanes) {
      const auto whole = as<Shorts>(rounded(load<Floats>(x + i) * splat(256 / step)));
      store(fixed + i, permuted<[](int j) { return j / 2 * 2; }>(whole, whole));
    }
    for (int t = 0; t < kGroupLookups; t += kSections) {
      const Shorts first = entries<0>(fixed + t * Index::kColumns);
      const Shorts second = entries<2 * kLanes % 16>(fixed + (t + kSections - 1) * Index::kColumns);
      store(tables[t], in_order(pack(first, second)) + kTableBias);
    }
  }

  // For activations a and b, a ternary table holds only a, b, a + b, a - b, their negatives and
  // zero. pick() says which of the four an index selects, and sign() gives its sign.
  static constexpr bool kTernary = Index::kColumns == 2 && Index::kMaxAbs == 1;
  static constexpr int sign(int index) {
    const int a = Index::weight(index, 0);
    const int b = Index::weight(index, 1);
    return a > 1 || b > 1 ? 0 : a != 0 ? a : b;
  }
  static constexpr int pick(int index) {
    const int a = Index::weight(index, 0);
    const int b = Index::weight(index, 1);
    return b == 0 ? 0 : a == 0 ? 1 : a == b ? 2 : 3;
  }

  // Builds kLanes ternary tables from 2 * kLanes activations.
  ONEBIT_INLINE static void make_ternary_tables(const float* x, Floats per_step,
                                                uint8_t (*tables)[16]) {
    // Each 16 bytes of the result have a, b, a + b and a - b, as int16, for two pairs of
    // activations (a, b).
    const auto pairs = [&](int first) {
      const Floats v = load<Floats>(x + first) * per_step;
      const auto both = as<Words>(pack(rounded(v), rounded(butterflies<1>(v))));
      return as<Shorts>(
          permuted<[](int i) { return i / 4 * 4 + i % 2 * 2 + i % 4 / 2; }>(both, both));
    };
    const auto packed = as<Words>(pack(pairs(0), pairs(kLanes)));
    // Deals consecutive activation pairs to the vector's 16-byte sections in turn.
    const auto values = as<Bytes>(permuted<[](int i) {
      const int pair = i % 4 * kSections + i / 4;
      return pair / 2 % kSections * 4 + pair / 2 / kSections * 2 + pair % 2;
    }>(packed, packed));
    constexpr auto kPicks = vector_of<Bytes>([](int i) { return pick(i % 16); });
    constexpr auto kKept = vector_of<Bytes>([](int i) { return sign(i % 16) != 0 ? 255 : 0; });
    constexpr auto kFlipped = vector_of<Bytes>([](int i) { return sign(i % 16) < 0 ? 255 : 0; });
    ONEBIT_UNROLL
    for (int t = 0; t < 4; ++t) {
      const Bytes picked = look_up(values, kPicks + static_cast<uint8_t>(4 * t));
      store(tables[kSections * t], ((picked & kKept) ^ kFlipped) + (kTableBias - kFlipped));
    }
  }

  static void prepare(const float* x, int columns, uint8_t* out) {
    auto* parts = reinterpret_cast<PartTables*>(out);
    const auto tables_of = [parts](int group) {
      return parts[group / kPartGroups].sums + group % kPartGroups * kGroupLookups;
    };
    Floats top = splat(1e-25F);
    for (int group = 0; group < columns / kGroupColumns; ++group) {
      const Floats greatest = greatest_entry(x + group * kGroupColumns);
      // Until the second pass, the group's bound is kept where its tables will go.
      store<float>(tables_of(group), greatest[0]);
      top = greater_magnitude(top, greatest);
    }
    const float unit = top[0] / (127 * kMaxStep);
    store<float>(out + tables_bytes(columns), unit);
    for (int group = 0; group < columns / kGroupColumns; ++group) {
      const float step =
          whole_steps(splat(load<float>(tables_of(group)) * (kMaxStep / top[0])), kMaxStep)[0];
      parts[group / kPartGroups].negated_steps[group % kPartGroups] = static_cast<int16_t>(-step);
      if constexpr (kTernary) {
        ONEBIT_UNROLL
        for (int t = 0; t < kGroupLookups; t += kLanes)
          make_ternary_tables(x + group * kGroupColumns + 2 * t, splat(1 / (step * unit)),
                              tables_of(group) + t);
      } else {
        make_group(x + group * kGroupColumns, step * unit, tables_of(group));
      }
    }
  }

 public:
  static constexpr InputFormat kFormat{
      [](int columns) { return tables_bytes(columns) + sizeof(float); }, prepare};
};

}  // namespace onebit::cpu::ONEBIT_ISA

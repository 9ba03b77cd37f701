#pragma once

// Builds the lookup tables for the AVX-512 LUT matmul from one token's activations.
// Two or four weights form a 4-bit index into a table of 16 bytes. A part is 32 consecutive tables,
// whose columns share one weight scale. Each table has its own quantization step, an 8-bit multiple
// of the part's float unit, and its activations are rounded to whole steps. So an activation is an
// integer, and a part's sum is exactly the dot product of those integers with the weights' codes.
// That lets AMX compute the same sum for ternary weights without tables, from two 8-bit digits.

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/lanes.h"
#include "backends/cpu/simd/lut_indices.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kPartLookups = 32;
constexpr int kPartVectors = kPartLookups / 4;

// Returns which of 32 consecutive lookup tables is indexed by byte `byte` of each lane of index
// vector `vector`. A weight row's indices are nibbles of 32-bit words, in column order. The low
// nibbles of word w form vector 2w, and the high nibbles vector 2w + 1.
constexpr int lookup_of(int vector, int byte) { return vector / 2 * 8 + byte * 2 + vector % 2; }

struct PartTables {
  int8_t sums[kPartVectors][4][16];
};

// A part's dot product is its integer sum times `unit`, plus `offset`, since a code of 0 means -1.
struct PartScale {
  float unit;
  float offset;
};

ONEBIT_INLINE Floats add_scaled_part(Words sum, Floats unit, Floats offset, Floats weight_scale,
                                     Floats total) {
  return fma(fma(to_floats(sum), unit, offset), weight_scale, total);
}

struct PartSteps {
  uint8_t steps[kPartVectors][4];
  int32_t base;  // what centring the tables took from the sum
  PartScale scale;
};

constexpr int kLutBlockTokens = 32;  // AMX multiplies this many tokens at once

// Converts one token's activations to lookup tables. The output is the PartTables of every part (32
// tables), which keeps them aligned, followed by the PartSteps of every part. For AMX there follow
// every part's digits, every part's PartScale, and the digits' radix as an int.
template <class Index>
class LutInput {
 public:
  static constexpr int kPartColumns = kPartLookups * Index::kColumns;

  static constexpr size_t digits_at(int columns) {
    return (columns / kPartColumns * (sizeof(PartTables) + sizeof(PartSteps)) + 63) / 64 * 64;
  }
  static constexpr size_t scales_at(int columns) {
    return digits_at(columns) + size_t{2} * columns;
  }
  static constexpr size_t radix_at(int columns) {
    return scales_at(columns) + columns / kPartColumns * sizeof(PartScale);
  }

 private:
  static constexpr bool kSigns = Index::kColumns == 4;
  // The greatest code times the radix must fit a byte.
  static constexpr int kRadix = 255 / (Index::kMaxAbs + 1);
  // Bounds before rounding: on a ternary matmul's activation in units, so that its digits fit; and
  // on the sum of a table's magnitudes in steps, so that its entries do.
  static constexpr int kMaxUnits = 127 * kRadix + kRadix / 2 - 132;
  static constexpr int kMaxSteps = kSigns ? 253 : 127 / Index::kMaxAbs - 1;
  // Rounding a ternary table's activations one by one has half again the variance of rounding its
  // entries. Taking the best of a few steps more than makes up for that.
  static constexpr int kTriedSteps = kSigns ? 1 : 3;

  // The activations of 16 tables, which are built at once. Lane 4b + v belongs to the table for
  // byte b of index vector v.
  using Columns = Floats[Index::kColumns];

  ONEBIT_INLINE static void load_columns(const float* x, Columns& columns) {
    constexpr auto kFirst = [](int i) {
      return i % 4 == 0 ? lookup_of(i / 4 % 4, i / 16) * Index::kColumns : 0;
    };
    ONEBIT_UNROLL
    for (int c = 0; c < Index::kColumns; ++c) {
      const auto places = as<Ints>(constant_bytes<kFirst>() + c);
      const auto of_32 = [&](int at) {
        return _mm512_permutex2var_ps(load<Floats>(x + at), places, load<Floats>(x + at + 16));
      };
      columns[c] =
          Index::kColumns == 2 ? of_32(0) : _mm512_mask_blend_ps(0xCCCC, of_32(0), of_32(32));
    }
  }

  // Half of a part, rounded. All are whole numbers.
  struct Half {
    Columns levels;  // in steps
    Floats steps;
  };

  ONEBIT_INLINE static Floats nearest(Floats v) { return v + 0x1.8p23F - 0x1.8p23F; }

  // Rounds activations, given in units, with the step from `least` on that has the least error.
  ONEBIT_INLINE static Half round_half(const Columns& exact, Floats least) {
    Floats per_step = _mm512_rcp14_ps(least);
    Half half;
    half.steps = least;
    Floats best{};
    ONEBIT_UNROLL
    for (int i = 0; kTriedSteps > 1 && i < kTriedSteps; ++i) {
      const Floats step = least + static_cast<float>(i);
      const Floats inverse = _mm512_rcp14_ps(step);
      Floats error{};
      ONEBIT_UNROLL
      for (const Floats x : exact) {
        const Floats missed = fma(nearest(x * inverse), -step, x);
        error = fma(missed, missed, error);
      }
      if (i == 0) best = error;
      half.steps = error < best ? step : half.steps;
      per_step = error < best ? inverse : per_step;
      best = lesser(error, best);
    }
    ONEBIT_UNROLL
    for (int c = 0; c < Index::kColumns; ++c) half.levels[c] = nearest(exact[c] * per_step);
    return half;
  }

  // Rounds a part's activations, and returns their unit.
  ONEBIT_INLINE static float round_part(const float* x, Half (&halves)[2]) {
    constexpr int kMaxFirstStep = 255 - kTriedSteps;
    Columns columns[2];
    Floats sums[2] = {};
    // Maxima are taken on the bits as integers, so that a NaN wins and reaches the result.
    Words greatest{};
    ONEBIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      load_columns(x + half * kPartColumns / 2, columns[half]);
      ONEBIT_UNROLL
      for (int c = 0; c < Index::kColumns; ++c) {
        const Floats size = magnitude(columns[half][c]);
        sums[half] = c == 0 ? size : sums[half] + size;
        if constexpr (!kSigns) greatest = ONEBIT_BINARY(max_epu32, greatest, size);
      }
    }
    const auto greatest_sum = as<Floats>(ONEBIT_BINARY(max_epu32, sums[0], sums[1]));
    const Words least_unit =
        ONEBIT_BINARY(max_epu32, as<Floats>(greatest) * (1.0F / kMaxUnits),
                      fma(greatest_sum, splat(1.0F / (kMaxSteps * kMaxFirstStep)), splat(1e-30F)));
    const auto unit = as<float>(_mm512_reduce_max_epu32(as<Ints>(least_unit)));
    const float per_unit = 1 / unit;
    ONEBIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      ONEBIT_UNROLL
      for (Floats& column : columns[half]) column *= per_unit;
      const Floats step = _mm512_roundscale_ps(sums[half] * (per_unit * (1.0F / kMaxSteps)),
                                               _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
      halves[half] = round_half(columns[half], greater(step, splat(1)));
    }
    return unit;
  }

  ONEBIT_INLINE static Floats sum_of_levels(const Half& half) {
    Floats sum = half.levels[0];
    ONEBIT_UNROLL
    for (int c = 1; c < Index::kColumns; ++c) sum += half.levels[c];
    return sum;
  }

  // A table's entry is the dot product of the codes and the levels, less this, which centres it.
  ONEBIT_INLINE static Words centre_of(const Half& half) {
    const auto sum = as<SignedWords>(rounded(sum_of_levels(half)));
    return as<Words>(kSigns ? (sum + 1) >> 1 : sum);
  }

  // Returns the four tables of index vector kVector, each filled with the low byte of its lane of
  // `lanes` at the indices for which kWhere is true, and zeros elsewhere.
  template <int kVector, auto kWhere>
  ONEBIT_INLINE static Bytes spread(Words lanes) {
    constexpr auto kPicks = [](int i) { return kWhere(i % 16) ? 4 * kVector : 0x80; };
    return look_up(as<Bytes>(lanes), as<Bytes>(constant_bytes<kPicks>()));
  }

  template <int kColumn, int kWeight>
  static constexpr bool has_weight(int index) {
    return Index::weight(index, kColumn) == kWeight;
  }

  template <int kVector, int kColumn = 0>
  ONEBIT_INLINE static Bytes entries(const Half& half) {
    if constexpr (kColumn == Index::kColumns) {
      return kSigns ? spread<kVector, [](int) { return true; }>(-centre_of(half)) : Bytes{};
    } else {
      const Words level = rounded(half.levels[kColumn]);
      Bytes sum =
          entries<kVector, kColumn + 1>(half) + spread<kVector, has_weight<kColumn, 1>>(level);
      if constexpr (!kSigns) sum -= spread<kVector, has_weight<kColumn, -1>>(level);
      if constexpr (Index::kMaxAbs == 2)
        sum += spread<kVector, has_weight<kColumn, 2>>(level + level);
      return sum;
    }
  }

  ONEBIT_INLINE static void store_tables(const Half (&halves)[2], PartTables& tables,
                                         PartSteps& steps) {
    constexpr auto kStepBytes = [](int i) { return (i % 4 * 4 + i / 4 % 4) * 4; };
    Words base{};
    ONEBIT_UNROLL
    for (int h = 0; h < 2; ++h) {
      const Half& half = halves[h];
      store(tables.sums[4 * h], entries<0>(half)), store(tables.sums[4 * h + 1], entries<1>(half));
      store(tables.sums[4 * h + 2], entries<2>(half)),
          store(tables.sums[4 * h + 3], entries<3>(half));
      const Words whole = rounded(half.steps);
      const Words bytes = ONEBIT_BINARY(permutexvar_epi8, constant_bytes<kStepBytes>(), whole);
      store(steps.steps[4 * h], _mm512_castsi512_si128(as<Ints>(bytes)));
      base += ONEBIT_BINARY(madd_epi16, centre_of(half), whole);
    }
    steps.base = _mm512_reduce_add_epi32(as<Ints>(base));
  }

  // Stores a half's digits as [low, high][column of the table][index vector][byte of its lane].
  ONEBIT_INLINE static void store_digits(const Half& half, uint8_t* out) {
    Words digits[2 * Index::kColumns];
    ONEBIT_UNROLL
    for (int c = 0; c < Index::kColumns; ++c) {
      const Floats whole = half.levels[c] * half.steps;
      const Floats high = nearest(whole * (1.0F / kRadix));
      digits[c] = rounded(fma(high, splat(-kRadix), whole));
      digits[Index::kColumns + c] = rounded(high);
    }
    ONEBIT_UNROLL
    for (int i = 0; i < 2 * Index::kColumns; i += 4) {
      const Bytes packed = pack(pack(digits[i], digits[i + 1]), pack(digits[i + 2], digits[i + 3]));
      constexpr auto kTransposed = [](int j) { return j % 4 * 16 + j / 4; };
      store(out + 16 * i, ONEBIT_BINARY(permutexvar_epi8, constant_bytes<kTransposed>(), packed));
    }
  }

  template <bool kDigits>
  [[gnu::noinline]] static void prepare(const float* x, int columns, uint8_t* out) {
    const int parts = columns / kPartColumns;
    auto* tables = reinterpret_cast<PartTables*>(out);
    auto* steps = reinterpret_cast<PartSteps*>(tables + parts);
    for (int p = 0; p < parts; ++p) {
      Half halves[2];
      const float unit = round_part(x + p * kPartColumns, halves);
      const float total = _mm512_reduce_add_ps(  // exact, being below 2^24
          fma(sum_of_levels(halves[0]), halves[0].steps,
              sum_of_levels(halves[1]) * halves[1].steps));
      const PartScale scale{kSigns ? 2 * unit : unit, -total * unit};
      if constexpr (kDigits) {
        uint8_t* digits = out + digits_at(columns) + 2 * p * kPartColumns;
        store_digits(halves[0], digits), store_digits(halves[1], digits + kPartColumns);
        store(out + scales_at(columns) + p * sizeof scale, scale);
      } else {
        store_tables(halves, tables[p], steps[p]);
        steps[p].scale = scale;
      }
    }
    if (kDigits) store(out + radix_at(columns), kRadix);
  }

 public:
  static constexpr InputFormat kFormat{digits_at, prepare<false>};
  static constexpr InputFormat kAmxFormat{
      [](int columns) { return radix_at(columns) + sizeof(int); },
      [](const float* x, int columns, uint8_t* out) {
        prepare<false>(x, columns, out), prepare<true>(x, columns, out);
      },
      kLutBlockTokens, prepare<true>, prepare<false>};
};

}  // namespace onebit::cpu::ONEBIT_ISA

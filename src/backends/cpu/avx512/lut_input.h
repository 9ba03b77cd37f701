#pragma once

// Builds the lookup tables for the AVX-512 LUT matmul from one token's activations.
//
// Two or four weights form a 4-bit index. Its table entry is the dot product of those weights with
// their activations, rounded to int8. A part is 32 consecutive tables, whose columns share one
// weight scale. Each table has its own quantization step, stored as an 8-bit multiple of the part's
// float `unit`.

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

struct PartSteps {
  uint8_t steps[kPartVectors][4];
  float unit;
};

// Converts one token's activations to lookup tables. The output is the PartTables of every part (32
// tables), which keeps them aligned, followed by the PartSteps of every part.
template <class Index>
class LutInput {
 public:
  static constexpr int kPartColumns = kPartLookups * Index::kColumns;

 private:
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

  ONEBIT_INLINE static Floats greatest_entries(const Columns& columns) {
    Floats sum = _mm512_abs_ps(columns[0]);
    ONEBIT_UNROLL
    for (int c = 1; c < Index::kColumns; ++c) sum += _mm512_abs_ps(columns[c]);
    return sum * static_cast<float>(Index::kMaxAbs);
  }

  // Returns entry `index` of 16 tables. An entry and its negative are computed from the same
  // rounded sum. An index that cannot occur gives zero.
  ONEBIT_INLINE static Words entries(const Columns& columns, int index) {
    Floats sum{};
    int sign = 0;
    ONEBIT_UNROLL
    for (int c = 0; c < Index::kColumns; ++c) {
      const int weight = Index::weight(index, c);
      if (weight > Index::kMaxAbs) return Words{};
      if (weight == 0) continue;
      const bool first = sign == 0;
      if (first) sign = weight > 0 ? 1 : -1;
      const Floats term = columns[c] * static_cast<float>(weight * sign);
      sum = first ? term : sum + term;
    }
    const auto rounded = as<Words>(_mm512_cvtps_epi32(sum));
    return sign == 0 ? Words{} : sign > 0 ? rounded : -rounded;
  }

  ONEBIT_INLINE static void store_tables(const Columns& columns, int8_t (*tables)[4][16]) {
    constexpr auto kTransposed = [](int i) { return i % 4 * 4 + i / 4 % 4; };
    Words quads[4];  // each lane holds four entries of its table
    ONEBIT_UNROLL
    for (int q = 0; q < 4; ++q) {
      const Words low =
          ONEBIT_BINARY(packs_epi32, entries(columns, 4 * q), entries(columns, 4 * q + 1));
      const Words high =
          ONEBIT_BINARY(packs_epi32, entries(columns, 4 * q + 2), entries(columns, 4 * q + 3));
      quads[q] = ONEBIT_BINARY(shuffle_epi8, ONEBIT_BINARY(packs_epi16, low, high),
                               constant_bytes<kTransposed>());
    }
    const auto store_two = [&](int v, Words first, Words second) {
      store(tables[v], ONEBIT_BINARY(unpacklo_epi64, first, second));
      store(tables[v + 1], ONEBIT_BINARY(unpackhi_epi64, first, second));
    };
    store_two(0, ONEBIT_BINARY(unpacklo_epi32, quads[0], quads[1]),
              ONEBIT_BINARY(unpacklo_epi32, quads[2], quads[3]));
    store_two(2, ONEBIT_BINARY(unpackhi_epi32, quads[0], quads[1]),
              ONEBIT_BINARY(unpackhi_epi32, quads[2], quads[3]));
  }

  ONEBIT_INLINE static void prepare_part(const float* x, PartTables& tables, PartSteps& steps) {
    constexpr auto kStepBytes = [](int i) { return (i % 4 * 4 + i / 4 % 4) * 4; };
    Columns columns[2];
    Floats greatest[2];
    // The maximum is taken on the bits as integers, so that a NaN wins and reaches the result.
    Words top = as<Words>(splat(1e-25F));
    ONEBIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      load_columns(x + half * kPartColumns / 2, columns[half]);
      greatest[half] = greatest_entries(columns[half]);
      top = ONEBIT_BINARY(max_epu32, top, greatest[half]);
    }
    const auto largest = as<float>(_mm512_reduce_max_epu32(as<Ints>(top)));
    const float to_steps = 255 / largest;
    steps.unit = largest * (1.0F / (255 * 127));
    ONEBIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Floats whole = _mm512_roundscale_ps(greatest[half] * to_steps,
                                                _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
      const Floats step = _mm512_max_ps(_mm512_min_ps(whole, splat(255)), splat(1));
      const Words bytes =
          ONEBIT_BINARY(permutexvar_epi8, constant_bytes<kStepBytes>(), _mm512_cvtps_epi32(step));
      store(steps.steps[4 * half], _mm512_castsi512_si128(as<Ints>(bytes)));
      const Floats per_step = 127 * to_steps / step;
      ONEBIT_UNROLL
      for (int c = 0; c < Index::kColumns; ++c) columns[half][c] *= per_step;
      store_tables(columns[half], tables.sums + 4 * half);
    }
  }

  static void prepare(const float* x, int columns, uint8_t* out) {
    const int parts = columns / kPartColumns;
    auto* tables = reinterpret_cast<PartTables*>(out);
    auto* steps = reinterpret_cast<PartSteps*>(tables + parts);
    for (int p = 0; p < parts; ++p) prepare_part(x + p * kPartColumns, tables[p], steps[p]);
  }

 public:
  static constexpr InputFormat kFormat{
      [](int columns) { return columns / kPartColumns * (sizeof(PartTables) + sizeof(PartSteps)); },
      prepare};
};

}  // namespace onebit::cpu::ONEBIT_ISA

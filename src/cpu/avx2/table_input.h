#pragma once

// Activations as tables, for table_product.cpp. A few weights make a 4-bit index, and its table entry is the sum of
// their activations times those weights, rounded to 8 bits. Each group of 32 columns has its own step, a 15-bit
// multiple of one unit for the whole token.

#include "base/half.h"
#include "cpu/avx2/vectors.h"
#include "cpu/kernels.h"
#include "cpu/x86/table_indices.h"

namespace onebit::cpu::avx2 {

constexpr int kGroupColumns = 32;
constexpr int kPartLookups = 32;  // a part is what shares one scale of the weights
constexpr int kTableBias = 127;

// A prepared token is a list of these, and then its unit.
struct PartTables {
  uint8_t sums[kPartLookups][16];  // plus kTableBias
  int16_t negated_steps[8];        // one for each group, then padding
};

using x86::BaseNineIndex, x86::SignIndex, x86::TwoBitIndex;

template <class Index>
class TableInput {
 public:
  static constexpr int kGroupLookups = kGroupColumns / Index::kColumns;
  static constexpr int kPartGroups = kPartLookups / kGroupLookups;
  static constexpr int kPartColumns = kPartLookups * Index::kColumns;
  static constexpr size_t tables_bytes(int columns) { return columns / kPartColumns * sizeof(PartTables); }

 private:
  static constexpr float kMostStep = 32767;

  // In every lane, a bound on the entries of this group's tables.
  ONEBIT_INLINE static Floats greatest_entry(const float* x) {
    const auto pairs = [x](int i) {
      return _mm256_hadd_ps(magnitude(_mm256_loadu_ps(x + i)), magnitude(_mm256_loadu_ps(x + i + 8)));
    };
    const Floats sums =
        Index::kColumns == 2 ? greater_magnitude(pairs(0), pairs(16)) : _mm256_hadd_ps(pairs(0), pairs(16));
    return greatest_magnitude(sums) * splat(Index::kReach);
  }

  template <int kColumn>
  ONEBIT_INLINE static Ints weighted(const uint32_t* fixed) {
    constexpr auto w = [](int index) { return static_cast<int16_t>(Index::weight(index, kColumn)); };
    return _mm256_mullo_epi16(splat_word(fixed + kColumn),
                              _mm256_setr_epi16(w(0), w(1), w(2), w(3), w(4), w(5), w(6), w(7), w(8), w(9), w(10),
                                                w(11), w(12), w(13), w(14), w(15)));
  }

  ONEBIT_INLINE static Ints entries(const uint32_t* fixed) {
    Ints sum = _mm256_add_epi16(weighted<0>(fixed), weighted<1>(fixed));
    if constexpr (Index::kColumns == 4)
      sum = _mm256_add_epi16(sum, _mm256_add_epi16(weighted<2>(fixed), weighted<3>(fixed)));
    return _mm256_srli_epi16(_mm256_add_epi16(sum, _mm256_set1_epi16(kTableBias * 256 + 128)), 8);
  }

  // Activations are first put in 256ths of a step, so that an entry is a sum of 16-bit integers, rounded once.
  ONEBIT_INLINE static void make_group(const float* x, float step, uint8_t (*tables)[16]) {
    alignas(32) uint32_t fixed[kGroupColumns];  // each twice
    const Ints twice = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 0, 1, 4, 5, 4, 5, 8, 9, 8, 9, 12, 13, 12, 13));
    ONEBIT_UNROLL
    for (int i = 0; i < kGroupColumns; i += 8) {
      const Ints whole = _mm256_cvtps_epi32(_mm256_loadu_ps(x + i) * splat(256 / step));
      _mm256_store_si256(reinterpret_cast<Ints*>(fixed + i), _mm256_shuffle_epi8(whole, twice));
    }
    for (int t = 0; t < kGroupLookups; t += 2) {
      const Ints both =
          _mm256_packus_epi16(entries(fixed + t * Index::kColumns), entries(fixed + (t + 1) * Index::kColumns));
      _mm256_storeu_si256(reinterpret_cast<Ints*>(tables[t]), _mm256_permute4x64_epi64(both, 0xD8));
    }
  }

  // A ternary table holds only a, b, a + b and a - b, their negatives, and zero. These say which is at an index.
  static constexpr bool kTernary = Index::kColumns == 2 && Index::kReach == 1;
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

  template <int (*kEntry)(int)>
  ONEBIT_INLINE static Ints each_index() {
    return _mm256_broadcastsi128_si256(_mm_setr_epi8(kEntry(0), kEntry(1), kEntry(2), kEntry(3), kEntry(4), kEntry(5),
                                                     kEntry(6), kEntry(7), kEntry(8), kEntry(9), kEntry(10), kEntry(11),
                                                     kEntry(12), kEntry(13), kEntry(14), kEntry(15)));
  }

  // Eight tables from 16 activations.
  ONEBIT_INLINE static void make_ternary_tables(const float* x, Floats per_step, uint8_t (*tables)[16]) {
    const auto four_pairs = [&](int first) {  // in each half: a, b, a + b, a - b of two pairs, in 16 bits
      const Floats v = _mm256_loadu_ps(x + first) * per_step;
      const Floats both = fma(v, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1), _mm256_permute_ps(v, 0xB1));
      return _mm256_shuffle_epi32(_mm256_packs_epi32(_mm256_cvtps_epi32(v), _mm256_cvtps_epi32(both)), 0xD8);
    };
    const Ints values =
        _mm256_permutevar8x32_epi32(_mm256_packs_epi16(four_pairs(0), four_pairs(8)),
                                    _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7));  // even pairs | odd pairs
    ONEBIT_UNROLL
    for (int t = 0; t < 4; ++t) {
      const Ints picked = _mm256_shuffle_epi8(values, _mm256_add_epi8(each_index<pick>(), _mm256_set1_epi8(4 * t)));
      const Ints both = _mm256_add_epi8(_mm256_sign_epi8(picked, each_index<sign>()), _mm256_set1_epi8(kTableBias));
      _mm256_storeu_si256(reinterpret_cast<Ints*>(tables[2 * t]), both);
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
      store_unaligned(tables_of(group), greatest[0]);  // it waits where its tables will be
      top = greater_magnitude(top, greatest);
    }
    const float unit = top[0] / (127 * kMostStep);
    store_unaligned(out + tables_bytes(columns), unit);
    for (int group = 0; group < columns / kGroupColumns; ++group) {
      const float step =
          whole_steps(splat(load_unaligned<float>(tables_of(group)) * (kMostStep / top[0])), kMostStep)[0];
      parts[group / kPartGroups].negated_steps[group % kPartGroups] = static_cast<int16_t>(-step);
      if constexpr (kTernary) {
        for (const int t : {0, 8})
          make_ternary_tables(x + group * kGroupColumns + 2 * t, splat(1 / (step * unit)), tables_of(group) + t);
      } else {
        make_group(x + group * kGroupColumns, step * unit, tables_of(group));
      }
    }
  }

 public:
  static constexpr InputFormat kFormat{[](int columns) { return tables_bytes(columns) + sizeof(float); }, prepare};
};

}  // namespace onebit::cpu::avx2

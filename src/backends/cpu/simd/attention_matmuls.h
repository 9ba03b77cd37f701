#pragma once

// The two matmuls of attention, Q.K and P.V, on vectors. Both multiply a group of queries' factors
// by squares of 16-bit integers (kv_layouts.h): a lane accumulates one column of a square, two
// products at a time. The sums are exact. Arm multiplies floats faster than 16-bit integers, so
// there the factors and sums are floats, added in one fixed order.

#include <type_traits>

#include "backends/cpu/simd/kv_reader.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kSideVectors = kSide / kLanes;

using Factor = std::conditional_t<kArm, float, int16_t>;

// The left operand of a square, and its product, for each of a group of queries.
template <int kGroup>
struct Factors {
  Factor of[kGroup][kSide];
};
template <int kGroup>
struct Sums {
  Words of[kGroup][kSideVectors];
};

ONEBIT_INLINE Floats sum_as_floats(Words sum) { return kArm ? as<Floats>(sum) : to_floats(sum); }

// Stores 32 factors: the floats at `from`, times `scale`.
ONEBIT_INLINE void store_factors(const void* from, Floats scale, Factor* to) {
  ONEBIT_UNROLL
  for (int i = 0; i < kSide; i += 2 * kLanes) {
    const Floats a = load<Floats>(static_cast<const float*>(from) + i) * scale;
    const Floats b = load<Floats>(static_cast<const float*>(from) + i + kLanes) * scale;
    if constexpr (kArm) {
      store(to + i, a), store(to + i + kLanes, b);
    } else {
      store(to + i, in_order(pack(rounded(a), rounded(b))));
    }
  }
}

// Adds to each lane of sums[v] its pair of integers in row[v], times the pair at `factors`.
template <int kVectors>
ONEBIT_INLINE void add_pairs(const Words (&row)[kVectors], const Factor* factors,
                             Words (&sums)[kVectors]) {
#ifdef __aarch64__
  const float32x2_t pair = vld1_f32(factors);
  ONEBIT_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Floats first = vcvtq_n_f32_s32(as<SignedWords>(row[v] << 16), 16);
    const Floats second = vcvtq_n_f32_s32(as<SignedWords>(row[v] & 0xFFFF0000), 16);
    // In assembly, because GCC otherwise spends an instruction on broadcasting each factor.
    asm volatile("fmla %0.4s, %1.4s, %3.s[0]; fmla %0.4s, %2.4s, %3.s[1]"
                 : "+&w"(sums[v])
                 : "w"(first), "w"(second), "w"(pair));
  }
#else
  const Words pair = splat_word(factors);
  ONEBIT_UNROLL
  for (int v = 0; v < kVectors; ++v) {
#ifdef ONEBIT_HAS_VNNI
    add_short_products(sums[v], row[v], pair);
#else
    sums[v] += short_pair_products(as<Shorts>(row[v]), as<Shorts>(pair));
    materialize(sums[v]);
#endif
  }
#endif
}

class VectorMatmuls {
 public:
  static constexpr int kGroup = kLanes == 16 ? 12 : kLanes == 8 ? 6 : kArm ? 10 : 4;
  static constexpr int kPagesAtOnce = 1;
  static constexpr size_t spare_squares(int /*head_size*/) { return 0; }

  ONEBIT_INLINE VectorMatmuls(KvReader& reader, Square* /*spare*/) : reader_(reader) {}

  ONEBIT_INLINE static void arrange_queries(Factors<kGroup>* /*queries*/, int /*squares*/) {}
  ONEBIT_INLINE static void open(PageRange /*block*/) {}

  // Sets scores[page % kBlockPages] to the first `count` queries times each page's keys.
  ONEBIT_INLINE void score(const Factors<kGroup>* queries, int group, int count, PageRange pages,
                           Sums<kGroup>* scores) {
    for (int page = pages.first; page < pages.end; ++page) {
      const Lookahead ahead = reader_.ahead(0, page, group);
      multiply(count, {queries, reader_.keys(page), reader_.key_squares, 1,
                       scores + page % kBlockPages, false, ahead});
    }
  }

  // Sets `out` to the sum of weights[page % kBlockPages] times each page's values.
  ONEBIT_INLINE void mix(Factors<kGroup>* weights, int group, int count, PageRange pages,
                         Sums<kGroup>* out) {
    for (int page = pages.first; page < pages.end; ++page) {
      const Lookahead ahead = reader_.ahead(1, page, group);
      multiply(count, {weights + page % kBlockPages, reader_.values(page), 1, reader_.value_squares,
                       out, page != pages.first, ahead});
    }
  }

 private:
  // For each j below `width`: sums[j] becomes, or gains, the sum over i below `depth` of factors[i]
  // times squares[j * depth + i].
  struct Product {
    const Factors<kGroup>* factors;
    const Square* squares;
    int depth;
    int width;
    Sums<kGroup>* sums;
    bool adds;
    Lookahead ahead;
  };

  template <int kCount>
  [[gnu::noinline]] static void multiply_group(const Product& product) {
    constexpr int kVectors = kCount <= 2 && kSideVectors >= 4 ? 4 : 2;
    constexpr int kPasses = kSideVectors / kVectors;
    constexpr int kFetches = kVectors * kLanes == kSide ? 2 : 1;  // for each row
    const int fetches = product.width * product.depth * kPasses * kPairRows * kFetches;
    const size_t step = (product.ahead.bytes + fetches - 1) / fetches;
    const uint8_t* ahead = product.ahead.first;
    for (int pass = 0; pass < product.width * kPasses; ++pass) {
      const int first = pass % kPasses * kVectors;
      auto& out = product.sums[pass / kPasses].of;
      Words sums[kCount][kVectors] = {};
      if (product.adds) {
        ONEBIT_UNROLL
        for (int i = 0; i < kCount * kVectors; ++i)
          sums[i / kVectors][i % kVectors] = out[i / kVectors][first + i % kVectors];
      }
      const Square* square = product.squares + pass / kPasses * product.depth;
      const auto* integers = reinterpret_cast<const uint8_t*>(square->pairs[0][first * kLanes]);
      for (int i = 0; i < product.depth; ++i) {
        const Factor* factors = product.factors[i].of[0];
#pragma GCC unroll 2
        for (int row = 0; row < kPairRows; ++row, integers += sizeof square->pairs[0]) {
          Words loaded[kVectors];
          ONEBIT_UNROLL
          for (int v = 0; v < kVectors; ++v) loaded[v] = load<Words>(integers + v * sizeof(Words));
          ONEBIT_UNROLL
          for (int j = 0; j < kFetches; ++j, ahead += step) prefetch<1>(ahead, 0);
          ONEBIT_UNROLL
          for (int q = 0; q < kCount; ++q)
            add_pairs(loaded, factors + q * kSide + 2 * row, sums[q]);
        }
      }
      ONEBIT_UNROLL
      for (int i = 0; i < kCount * kVectors; ++i)
        out[i / kVectors][first + i % kVectors] = sums[i / kVectors][i % kVectors];
    }
  }

  ONEBIT_INLINE static void multiply(int count, const Product& product) {
    with_constant<kGroup>(count, [&]<int kCount>() { multiply_group<kCount>(product); });
  }

  KvReader& reader_;
};

}  // namespace onebit::cpu::ONEBIT_ISA

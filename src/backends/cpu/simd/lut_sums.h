#pragma once

// Accumulates the LUT matmul's table entries for one band. A slab is as many rows as a vector has
// bytes, and a band is two slabs. indices(slab, lookup) returns a byte from 0 to 15 for each row.
// Every method's integer sums are exact, and add_part() rounds them the same way for any number of
// tokens.

#include "backends/cpu/simd/lut_input.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kSlabRows = 4 * kLanes;  // one row for each byte of a vector
constexpr int kPair = 2;               // slabs in a band; they share each table load
constexpr int kBandRows = kPair * kSlabRows;

// There are three ways to widen sums of bytes to 16 bits: a tree of averages, where
// byte_pair_products() exists; Arm's widening instructions; or separate sums of the even and odd
// bytes.
constexpr bool kByAverages = kMaxPairedByte > 0;

// Returns which of kSlabRows weight rows a vector's byte must hold for the sums, once widened, to
// come out in row order.
constexpr int row_of(int byte) {
  if (!kByAverages && !kArm) return byte % 2 * 8 + byte / 2;
  return byte % 16 / 4 * kLanes + byte / 16 * 4 + byte % 4;
}

ONEBIT_INLINE Bytes table_of(const PartTables& tables, int lookup) {
#ifdef __AVX2__
  return as<Bytes>(_mm256_broadcastsi128_si256(load<__m128i>(tables.sums[lookup])));
#else
  return load<Bytes>(tables.sums[lookup]);
#endif
}

// The negated 16-bit sums of the table lookups for one group of 32 columns, indexed by [slab of
// kSlabRows rows][first or second half of its rows].
using GroupSums = Shorts[kPair][2];

// Sums kCount lookups from `first` on in two ways: with wraparound, which gives the exact low bits,
// and as a tree of averages, which gives the total to within 32. That takes two operations for each
// lookup, where widening to 16 bits takes three.
template <int kLookups, int kCount, class Indices>
ONEBIT_INLINE void average_tree(const PartTables& tables, const Indices& indices, int first,
                                Shorts* wrapped, Bytes* mean) {
  if constexpr (kCount == 1) {
    const Bytes table = table_of(tables, first);
    ONEBIT_UNROLL
    for (int s = 0; s < kPair; ++s) {
      mean[s] = look_up(table, indices(s, first));
      wrapped[s] = first % kLookups == 0 ? as<Shorts>(mean[s]) : wrapped[s] + as<Shorts>(mean[s]);
      materialize(wrapped[s]);
    }
  } else {
    Bytes second[kPair];
    average_tree<kLookups, kCount / 2>(tables, indices, first, wrapped, mean);
    average_tree<kLookups, kCount / 2>(tables, indices, first + kCount / 2, wrapped, second);
    ONEBIT_UNROLL
    for (int s = 0; s < kPair; ++s) {
      mean[s] = average(mean[s], second[s]);
      materialize(mean[s]);
    }
  }
}

template <int kLookups, class Indices>
ONEBIT_INLINE void sum_by_averages(const PartTables& tables, const Indices& indices, int first,
                                   GroupSums& negated) {
  Shorts wrapped[kPair];
  Bytes mean[kPair];
  average_tree<kLookups, kLookups>(tables, indices, first, wrapped, mean);
  ONEBIT_UNROLL
  for (int s = 0; s < kPair; ++s) {
    // Averages round up, so each byte of the excess is from 0 to 32 and borrows nothing from its
    // neighbour.
    const auto excess = as<Bytes>(as<Shorts>(mean[s]) * uint16_t{kLookups} - wrapped[s]);
    const Bytes below_bias = mean[s] ^ kTableBias;
    const auto count_and_one = as<Bytes>(Shorts{} + uint16_t{0x0100 + kLookups});
    negated[s][0] = byte_pair_products(count_and_one, zip<0>(below_bias, excess));
    negated[s][1] = byte_pair_products(count_and_one, zip<1>(below_bias, excess));
  }
}

template <int kLookups, class Indices>
ONEBIT_INLINE void sum_by_widening(const PartTables& tables, const Indices& indices, int first,
                                   GroupSums& negated) {
  constexpr uint16_t kBias = kLookups * kTableBias;
  ONEBIT_UNROLL
  for (int i = 0; i < kLookups * kPair; ++i) {
    auto& [low, high] = negated[i % kPair];
    const Bytes found =
        look_up(table_of(tables, first + i / kPair), indices(i % kPair, first + i / kPair));
#ifdef __aarch64__
    low = vsubw_u8(i < kPair ? Shorts{} + kBias : low, vget_low_u8(found));
    high = vsubw_high_u8(i < kPair ? Shorts{} + kBias : high, found);
#else
    // `low` accumulates both bytes of each 16-bit element. The odd bytes' sum, `high`, is taken out
    // of it at the end.
    low = (i < kPair ? Shorts{} + static_cast<uint16_t>(kBias * 257) : low) - as<Shorts>(found);
    high = (i < kPair ? Shorts{} + kBias : high) - (as<Shorts>(found) >> 8);
    if (i / kPair == kLookups - 1) low -= high << 8;
#endif
    materialize(low), materialize(high);
  }
}

// Returns first * steps[0] + second * steps[1], in 32 bits, for the kLanes weight rows from v *
// kLanes on.
ONEBIT_INLINE Words stepped(const GroupSums& first, const GroupSums& second, int v,
                            const int16_t* steps) {
  const Shorts a = first[v / 4][v % 4 / 2];
  const Shorts b = second[v / 4][v % 4 / 2];
#ifdef __aarch64__
  const auto step = [&](int i) { return SignedShorts{} + steps[i]; };
  const auto both = [&]<int kHalf>() {
    return add_products<kHalf>(products<kHalf>(as<SignedShorts>(a), step(0)), as<SignedShorts>(b),
                               step(1));
  };
  return as<Words>(v % 2 == 0 ? both.operator()<0>() : both.operator()<1>());
#else
  return short_pair_products(v % 2 == 0 ? zip<0>(a, b) : zip<1>(a, b),
                             as<Shorts>(splat_word(steps)));
#endif
}

// Adds kPartLookups table lookups for each of kBandRows weight rows to `sums`, two groups of 32
// columns at a time. scales(v) returns the weight scales of the v-th vector of rows.
template <int kLookups, class Indices, class Scales>
ONEBIT_INLINE void add_part(const PartTables& tables, const Indices& indices, const Scales& scales,
                            float* sums) {
  Words totals[kPair * 4];
  ONEBIT_UNROLL
  for (int group = 0; group < kPartLookups / kLookups; group += 2) {
    GroupSums both[2];
    ONEBIT_UNROLL
    for (int i = 0; i < 2; ++i) {
      if constexpr (kByAverages) {
        sum_by_averages<kLookups>(tables, indices, (group + i) * kLookups, both[i]);
      } else {
        sum_by_widening<kLookups>(tables, indices, (group + i) * kLookups, both[i]);
      }
    }
    int16_t steps[2];
    std::memcpy(steps, tables.negated_steps + group, sizeof steps);
    ONEBIT_UNROLL
    for (int v = 0; v < kPair * 4; ++v) {
      totals[v] = (group == 0 ? Words{} : totals[v]) + stepped(both[0], both[1], v, steps);
      if ((group + 2) * kLookups == kPartLookups) {
        store(sums + kLanes * v,
              fma(to_floats(totals[v]), scales(v), load<Floats>(sums + kLanes * v)));
      } else if (kRegisters == 16) {
        asm volatile("" : "+m"(totals[v]));
      }
    }
  }
  // Keep `totals` and `sums` in memory, because there are no registers to spare for them.
  asm volatile("" ::: "memory");
}

}  // namespace onebit::cpu::ONEBIT_ISA

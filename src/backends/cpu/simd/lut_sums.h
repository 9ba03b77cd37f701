#pragma once

// How the entries that a band of rows looks up are summed. Every way is exact, and add_part does
// the only rounding in a product, whatever the number of tokens. indices(slab, lookup) gives a byte
// from 0 to 15 for each row.

#include "backends/cpu/simd/lut_input.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kSlabRows = 4 * kLanes;  // a byte of a vector for each
constexpr int kPair = 2;               // the slabs of a band, which share each load of a table
constexpr int kBandRows = kPair * kSlabRows;

// Sums are widened by averages where pairs of bytes can be multiplied, by Arm's own instructions,
// or else as the even and the odd bytes.
constexpr bool kByAverages = kMaxPairedByte > 0;

// Which of a slab's rows a byte must hold for the sums to come out in order.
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

// Minus the sums of one group of kLookups, in 16 bits: [slab][the first or the second half of its
// rows].
using GroupSums = Shorts[kPair][2];

// Sums kCount lookups from `first` on, twice over: wrapping, which gives the exact low bits, and as
// a tree of averages, which gives the rest to within 32. That is two operations a lookup, where
// widening each to 16 bits takes three.
template <int kLookups, int kCount, class Indices>
ONEBIT_INLINE void average_tree(const PartTables& tables, const Indices& indices, int first,
                                Shorts* wrapped, Bytes* mean) {
  if constexpr (kCount == 1) {
    const Bytes table = table_of(tables, first);
    ONEBIT_UNROLL
    for (int s = 0; s < kPair; ++s) {
      mean[s] = look_up(table, indices(s, first));
      wrapped[s] = first % kLookups == 0 ? as<Shorts>(mean[s]) : wrapped[s] + as<Shorts>(mean[s]);
      settle(wrapped[s]);
    }
  } else {
    Bytes second[kPair];
    average_tree<kLookups, kCount / 2>(tables, indices, first, wrapped, mean);
    average_tree<kLookups, kCount / 2>(tables, indices, first + kCount / 2, wrapped, second);
    ONEBIT_UNROLL
    for (int s = 0; s < kPair; ++s) {
      mean[s] = average(mean[s], second[s]);
      settle(mean[s]);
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
    // `low` takes whole pairs of bytes, and gives the odd ones back at the end.
    low = (i < kPair ? Shorts{} + static_cast<uint16_t>(kBias * 257) : low) - as<Shorts>(found);
    high = (i < kPair ? Shorts{} + kBias : high) - (as<Shorts>(found) >> 8);
    if (i / kPair == kLookups - 1) low -= high << 8;
#endif
    settle(low), settle(high);
  }
}

// Of the vector of rows v: the sums of two groups, each times its step.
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

// Adds one part of a band to its sums, two groups at a time. scales(v) gives the scales of the v-th
// vector of rows.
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
  asm volatile(
      "" ::
          : "memory");  // totals and sums stay in memory: there are no registers to spare for them
}

}  // namespace onebit::cpu::ONEBIT_ISA

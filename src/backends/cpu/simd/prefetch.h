#pragma once

// Weight prefetching for the batched path of dot_matmul.cpp.

#include "backends/cpu/simd/lanes.h"

namespace onebit::cpu::ONEBIT_ISA {

// The packed weights in [next, end), which are prefetched a few cache lines at a time while earlier
// ones are unpacked and multiplied.
struct PrefetchQueue {
  const uint8_t* next;
  const uint8_t* end;
  int lines;  // cache lines for each call of fetch()

  ONEBIT_INLINE void spread_over(int calls) {
    lines = static_cast<int>(end - next) / 64 / calls + 1;
  }

  ONEBIT_INLINE void fetch() {
    for (int i = 0; next < end && i < lines; ++i, next += 64) prefetch<1>(next, 0);
  }
};

}  // namespace onebit::cpu::ONEBIT_ISA

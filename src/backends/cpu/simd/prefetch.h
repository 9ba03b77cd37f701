#pragma once

#include "backends/cpu/simd/lanes.h"

namespace onebit::cpu::ONEBIT_ISA {

// Packed weights further on, which are asked for a few lines at a time while a panel is unpacked
// and multiplied.
struct Upcoming {
  const uint8_t* next;
  const uint8_t* end;
  int lines;  // at a time

  ONEBIT_INLINE void spread_over(int turns) {
    lines = static_cast<int>(end - next) / 64 / turns + 1;
  }

  ONEBIT_INLINE void fetch() {
    for (int i = 0; next < end && i < lines; ++i, next += 64) prefetch<1>(next, 0);
  }
};

}  // namespace onebit::cpu::ONEBIT_ISA

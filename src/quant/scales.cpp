#include "quant/scales.h"

#include <algorithm>
#include <cmath>

#include "base/half.h"

namespace onebit {

void set_block_scale(Type type, float size, uint8_t* block) {
  const auto set = [&](int at, float divisor) {
    store_unaligned(block + at, float_to_half(size / divisor));
  };
  switch (type) {
    case Type::kF32: return store_unaligned(block, size);
    case Type::kBF16: return store_unaligned(block, float_to_bfloat(size));
    case Type::kQ8_0: return set(0, 64);
    case Type::kQ4_0:
    case Type::kQ5_0: return set(0, 8);
    case Type::kQ4_K:
    case Type::kQ5_K: return set(0, 400), set(2, 50);
    case Type::kQ6_K: return set(208, 1000);
    case Type::kPTQ1_0:
    case Type::kTQ1_0:
    case Type::kTQ2_0: return set(type_info(type).block_bytes - 2, 1);
    case Type::kI2_S: return;
    case Type::kQ4_1: return set(0, 8), set(2, -8 / 7.5F);
    case Type::kQ5_1: return set(0, 16), set(2, -16 / 15.5F);
    case Type::kQ2_K: return set(80, 18), set(82, 12);
    case Type::kQ3_K: return set(108, 50);
    case Type::kIQ1_S: return set(0, 8);
    case Type::kIQ1_M:
      for (int i = 0; i < 4; ++i) {
        block[49 + 2 * i] = (block[49 + 2 * i] & 15) | (float_to_half(size / 8) >> 4 * i & 15) << 4;
      }
      return;
    case Type::kIQ2_XXS:
    case Type::kIQ2_XS:
    case Type::kIQ2_S: return set(0, 60);
    case Type::kIQ3_XXS:
    case Type::kIQ3_S: return set(0, 160);
    case Type::kIQ4_NL: return set(0, 80);
    case Type::kIQ4_XS: return set(0, 1400);
    case Type::kMXFP4: *block = std::clamp(std::ilogb(size), -125, 125) + 126; return;
    default: return set(0, 1);
  }
}

bool has_code_for_two(Type type) {
  return type == Type::kQ2_0 || type == Type::kQ2_0_128 || type == Type::kPQ2_0 ||
         type == Type::kTQ2_0 || type == Type::kI2_S;
}

}  // namespace onebit

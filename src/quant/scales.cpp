#include "quant/scales.h"

#include "base/half.h"

namespace onebit {

void set_block_scale(Type type, float size, uint8_t* block) {
  const auto set = [&](int at, float divisor) { store_unaligned(block + at, float_to_half(size / divisor)); };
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
    default: return set(0, 1);
  }
}

bool has_code_for_two(Type type) {
  return type == Type::kQ2_0 || type == Type::kQ2_0_128 || type == Type::kPQ2_0 || type == Type::kTQ2_0 ||
         type == Type::kI2_S;
}

}  // namespace onebit

#pragma once

// Helpers that turn random bytes into valid quantized blocks, for checks and benchmarks.

#include "quant/types.h"

namespace onebit {

// Overwrites one block's scale fields, so that its weights are finite whatever its other bytes
// hold. If those are random, the weights lie around zero and are about |size| in magnitude. `size`
// may be negative. I2_S blocks have no scale, and are left unchanged.
void set_block_scale(Type type, float size, uint8_t* block);

// Whether the type's codes are two bits for -1, 0, +1 and +2.
bool has_code_for_two(Type type);

}  // namespace onebit

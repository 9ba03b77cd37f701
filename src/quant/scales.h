#pragma once

// For making blocks out of arbitrary bytes, as checks and benchmarks do.

#include "quant/types.h"

namespace onebit {

// Overwrites the floats of one block, so that whatever its other bytes hold its weights are finite.
// If those bytes are random, the weights lie around zero and are about `size` in magnitude, which
// may be negative. I2_S has no such floats.
void set_block_scale(Type type, float size, uint8_t* block);

// Whether the type's codes are two bits for -1, 0, +1 and +2.
bool has_code_for_two(Type type);

}  // namespace onebit

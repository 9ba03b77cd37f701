#pragma once

// Quantization of FP32 rows into tensor types, for `onebit convert`.

#include "quant/types.h"

namespace onebit {

// Whether encode_row() can write this type. It cannot write I2_S, whose scale is not part of a row;
// kQ2_0_128, which kPQ2_0 replaces; Q2_K, Q3_K and the IQ types, which are poor without an
// importance matrix; or MXFP4, which models are trained in, not converted to.
bool can_encode(Type type);

// Whether this is a type for 1-bit or ternary models.
bool is_low_bit(Type type);

// Writes values[columns], a whole number of blocks, to out[row_bytes(type, columns)]. Throws for a
// value that is not finite or that overflows the type's floats. The bytes are the same on every
// machine.
//
// A block that holds only -d, 0 and d (for Q1_0: -d and d) is kept by every block type, with d
// rounded to F16. Returns whether every block was kept in that way; float types always return
// false.
bool encode_row(Type type, const float* values, int64_t columns, uint8_t* out);

}  // namespace onebit

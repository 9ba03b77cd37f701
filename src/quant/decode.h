#pragma once

#include <vector>

#include "quant/types.h"

namespace onebit {

// Writes the exact values of one row to out[columns]. This defines every type; kernels are judged
// against it.
void decode_row(const Matrix& matrix, int64_t row, float* out);

// All rows, one after another.
std::vector<float> decode_matrix(const Matrix& matrix);

// The factor that applies to the whole tensor on top of its blocks: I2_S's scale, and 1 for other
// types.
float tensor_scale(const Matrix& matrix);

}  // namespace onebit

#pragma once

// Reference dequantization of every tensor type.

#include <vector>

#include "quant/types.h"

namespace onebit {

// Dequantizes one row exactly into out[columns]. This is the definition of every type, and kernels
// are tested against it.
void decode_row(const Matrix& matrix, int64_t row, float* out);

// Dequantizes the whole matrix, in row-major order.
std::vector<float> decode_matrix(const Matrix& matrix);

// Returns the per-tensor scale that multiplies every block: I2_S's, or 1 for other types.
float tensor_scale(const Matrix& matrix);

}  // namespace onebit

#include "convert/source.h"

#include "quant/decode.h"

namespace onebit {
namespace {

// Which index of the source goes to `index`.
int64_t before_interleaving(int64_t index, int64_t run) {
  const int64_t within = index % run;
  return index - within + within % 2 * (run / 2) + within / 2;
}

void unpack_row(const Matrix& matrix, int64_t row, float* out) {
  const int64_t byte_rows = matrix.rows / 4;
  const uint8_t* bytes = matrix.data + row % byte_rows * matrix.columns;
  const auto shift = static_cast<int>(row / byte_rows * 2);
  for (int64_t j = 0; j < matrix.columns; ++j) out[j] = static_cast<float>((bytes[j] >> shift & 3) - 1);
}

}  // namespace

void SourceTensor::read_row(int64_t row, float* out) const {
  const Matrix& matrix = tensor.matrix;
  const std::span<float> values(out, matrix.columns);
  const bool vector = tensor.shape.size() == 1;
  if (interleave != 0 && !vector) row = before_interleaving(row, interleave);

  coding == Coding::kPacked ? unpack_row(matrix, row, out) : decode_row(matrix, row, out);
  if (coding == Coding::kMaster) {
    const float inverse = 1 / scale;
    for (float& value : values) value = static_cast<float>((value * inverse > 0.5F) - (value * inverse < -0.5F));
  }
  if (scale != 1) {
    for (float& value : values) value *= scale;
  }
  if (interleave != 0 && vector) {
    const std::vector<float> split(values.begin(), values.end());
    for (int64_t j = 0; j < matrix.columns; ++j) values[j] = split[before_interleaving(j, interleave)];
  }
}

void SourceTensor::release() const {
  const Matrix& matrix = tensor.matrix;
  const size_t bytes = coding == Coding::kPacked ? matrix.rows / 4 * matrix.columns : matrix.bytes();
  if (tensor.file != nullptr) tensor.file->release({matrix.data, bytes});
}

}  // namespace onebit

#include "models/import/source.h"

#include <algorithm>

#include "base/half.h"
#include "quant/decode.h"

namespace onebit::models {
namespace {

void unpack_row(const Matrix& matrix, int64_t row, float* out) {
  const int64_t byte_rows = matrix.rows / 4;
  const uint8_t* bytes = matrix.data + row % byte_rows * matrix.columns;
  const auto shift = static_cast<int>(row / byte_rows * 2);
  for (int64_t j = 0; j < matrix.columns; ++j)
    out[j] = static_cast<float>((bytes[j] >> shift & 3) - 1);
}

float float_at(const Matrix& matrix, int64_t index) {
  if (matrix.type == Type::kF32) return load_unaligned<float>(matrix.data + 4 * index);
  const auto bits = load_unaligned<uint16_t>(matrix.data + 2 * index);
  return matrix.type == Type::kF16 ? half_to_float(bits) : bfloat_to_float(bits);
}

Shape shape_of(const SourceTensor& source) {
  return {source.tensor.shape.rbegin(), source.tensor.shape.rend()};
}

// Returns a tensor whose rows `derive` computes. It keeps the type, coding and scale of `like`,
// because the converter chooses the output type from those.
SourceTensor derived(SourceTensor like, const Shape& shape,
                     std::function<void(int64_t, float*)> derive) {
  int64_t rows = 1;
  for (size_t i = 0; i + 1 < shape.size(); ++i) rows *= shape[i];
  like.tensor = {
      "", {shape.rbegin(), shape.rend()}, {like.tensor.matrix.type, rows, shape.back(), nullptr}};
  like.derive = std::move(derive);
  return like;
}

}  // namespace

void SourceTensor::read_row(int64_t row, float* out) const {
  if (derive) {
    derive(row, out);
    return;
  }
  const Matrix& matrix = tensor.matrix;
  const std::span<float> weights(out, matrix.columns);
  coding == Coding::kPacked ? unpack_row(matrix, row, out) : decode_row(matrix, row, out);
  if (coding == Coding::kMaster) {
    const float inverse = 1 / scale;
    for (float& value : weights)
      value = static_cast<float>((value * inverse > 0.5F) - (value * inverse < -0.5F));
  }
  if (scale != 1) {
    for (float& value : weights) value *= scale;
  }
}

std::vector<float> SourceTensor::values() const {
  const Matrix& matrix = tensor.matrix;
  std::vector<float> all(matrix.rows * matrix.columns);
  for (int64_t row = 0; row < matrix.rows; ++row) read_row(row, &all[row * matrix.columns]);
  return all;
}

void SourceTensor::release() const {
  for (const auto& [name, origin] : origins) origin.file->release(origin.bytes);
  if (origins.empty() && tensor.file != nullptr)
    tensor.file->release({tensor.matrix.data, tensor.matrix.bytes()});
}

SourceTensor pick_rows(const SourceTensor& source, const Shape& shape, const IndexMap& from) {
  if (shape.size() > 1) {
    return derived(source, shape,
                   [source, from](int64_t row, float* out) { source.read_row(from(row), out); });
  }
  return derived(source, shape, [source, from, count = shape[0]](int64_t, float* out) {
    const std::vector<float> values = source.values();
    for (int64_t i = 0; i < count; ++i) out[i] = values[from(i)];
  });
}

SourceTensor row_range(const SourceTensor& source, int64_t first, int64_t count) {
  Shape shape = shape_of(source);
  shape[0] = count;
  return pick_rows(source, shape, [first](int64_t row) { return first + row; });
}

SourceTensor pick_columns(const SourceTensor& source, const IndexMap& from) {
  return derived(source, shape_of(source), [source, from](int64_t row, float* out) {
    std::vector<float> values(source.tensor.matrix.columns);
    source.read_row(row, values.data());
    for (int64_t i = 0; i < std::ssize(values); ++i) out[i] = values[from(i)];
  });
}

SourceTensor pick_elements(const SourceTensor& floats, const Shape& shape, const IndexMap& from) {
  return derived(
      floats, shape,
      [matrix = floats.tensor.matrix, from, count = shape.back()](int64_t row, float* out) {
        for (int64_t i = 0; i < count; ++i) out[i] = float_at(matrix, from(row * count + i));
      });
}

SourceTensor map_values(const SourceTensor& source, const std::function<float(float)>& change) {
  return derived(source, shape_of(source), [source, change](int64_t row, float* out) {
    source.read_row(row, out);
    std::transform(out, out + source.tensor.matrix.columns, out, change);
  });
}

SourceTensor stack_rows(const std::vector<SourceTensor>& parts, const Shape& shape) {
  const int64_t rows = parts.front().tensor.matrix.rows;
  SourceTensor whole = derived(parts.front(), shape, [parts, rows](int64_t row, float* out) {
    parts[row / rows].read_row(row % rows, out);
  });
  for (size_t i = 1; i < parts.size(); ++i) {
    whole.origins.insert(whole.origins.end(), parts[i].origins.begin(), parts[i].origins.end());
  }
  return whole;
}

SourceTensor float_tensor(std::vector<float> values, const Shape& shape) {
  return derived({}, shape,
                 [values = std::move(values), count = shape.back()](int64_t row, float* out) {
                   std::copy_n(&values[row * count], count, out);
                 });
}

SourceTensor as_f32(const SourceTensor& source, const Shape& shape) {
  SourceTensor result = float_tensor(source.values(), shape);
  result.origins = source.origins;
  return result;
}

}  // namespace onebit::models

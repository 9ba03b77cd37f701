#include "formats/tiles.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "base/fail.h"
#include "base/half.h"
#include "base/log.h"
#include "os/file.h"
#include "quant/encode.h"

namespace onebit {
namespace {

constexpr size_t kUncheckedBytes = size_t{1} << 20;

HostBuffer allocate(const ModelFile& model, const Tensor& tensor) {
  const size_t bytes = tensor.matrix.bytes();
  if (bytes > kUncheckedBytes && 2 * bytes > available_host_bytes()) {
    fail(ErrorCode::kOutOfMemory, "{}: there is no memory to unpack tensor {} ({})", model.path,
         printable(tensor.name), format_bytes(bytes));
  }
  return HostBuffer(bytes);
}

// Makes the model own the tensor's bytes. A ModelFile owns only mapped files, so they are copied to
// an in-memory file.
void keep(ModelFile& model, Tensor& tensor, const HostBuffer& buffer) {
  const os::Stream file = os::memory_file();
  if (!file || std::fwrite(buffer.data(), tensor.matrix.bytes(), 1, file.get()) != 1 ||
      std::fflush(file.get()) != 0) {
    fail(ErrorCode::kOutOfMemory, "{}: cannot hold tensor {}: {}", model.path,
         printable(tensor.name), std::strerror(errno));
  }
  model.files.push_back(std::make_unique<MappedFile>(os::path_of(file.get())));
  tensor.file = model.files.back().get();
  tensor.matrix.data = tensor.file->bytes().data();
}

}  // namespace

Tensor& add_tensor(ModelFile& model, std::string name, std::vector<int64_t> shape, Type type) {
  Matrix matrix{type, 1, shape[0]};
  for (size_t i = 1; i < shape.size(); ++i) matrix.rows *= shape[i];
  return model.tensors.emplace_back(Tensor{std::move(name), std::move(shape), matrix});
}

void add_vector(ModelFile& model, std::string name, const std::vector<float>& values) {
  fill_from_floats(model, add_tensor(model, std::move(name), {std::ssize(values)}, Type::kF32),
                   [&](int64_t, float* out) { std::ranges::copy(values, out); });
}

void fill_from_groups(ModelFile& model, Tensor& tensor,
                      const std::function<CodedGroup(int64_t, int64_t)>& get) {
  const HostBuffer buffer = allocate(model, tensor);
  uint8_t* out = buffer.data();
  const auto put_half = [&](float value) {
    const uint16_t half = float_to_half(value);
    if (!std::isfinite(half_to_float(half))) {
      fail(ErrorCode::kBadInput, "{} is damaged: tensor {} has a scale of {}", model.path,
           printable(tensor.name), value);
    }
    store_unaligned(out, half);
    out += sizeof half;
  };
  constexpr int kHalf = kGroupColumns / 2;
  for (int64_t row = 0; row < tensor.matrix.rows; ++row) {
    for (int64_t index = 0; index < tensor.matrix.columns / kGroupColumns; ++index) {
      const CodedGroup group = get(row, index);
      put_half(group.scale);
      if (tensor.matrix.type == Type::kQ8_0) {
        for (const int8_t code : group.codes) *out++ = static_cast<uint8_t>(code);
      } else {
        put_half(group.zero);
        for (int i = 0; i < kHalf; ++i)
          *out++ = static_cast<uint8_t>(group.codes[i] | group.codes[i + kHalf] << 4);
      }
    }
  }
  keep(model, tensor, buffer);
}

void fill_from_floats(ModelFile& model, Tensor& tensor,
                      const std::function<void(int64_t, float*)>& get) {
  const Matrix& matrix = tensor.matrix;
  const HostBuffer buffer = allocate(model, tensor);
  uint8_t* out = buffer.data();
  std::vector<float> values(matrix.columns);
  for (int64_t row = 0; row < matrix.rows; ++row, out += row_bytes(matrix.type, matrix.columns)) {
    get(row, values.data());
    try {
      encode_row(matrix.type, values.data(), matrix.columns, out);
    } catch (const Error& error) {
      fail(ErrorCode::kBadInput, "{} is damaged: tensor {}: {}", model.path, printable(tensor.name),
           error.what());
    }
  }
  keep(model, tensor, buffer);
}

}  // namespace onebit

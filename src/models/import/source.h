#pragma once

// A model that is being converted: it has GGUF's metadata and tensor names, and its weights are
// decoded row by row from the source's files as they are written.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/memory.h"
#include "formats/model_file.h"
#include "formats/safetensors/safetensors.h"

namespace onebit::models {

using Shape = std::vector<int64_t>;  // outermost first, as in a checkpoint

enum class Coding {
  kPlain,  // as matrix.type says
  // BitNet's two-bit codes. For n = rows / 4, byte row r holds rows r, r + n, r + 2n and r + 3n.
  kPacked,
  kMaster,  // BitNet's floats, which the model rounds to -1, 0 or 1 times their mean magnitude
};

struct SourceTensor {
  Tensor tensor;  // with kPacked, matrix.type is not used
  Coding coding = Coding::kPlain;
  float scale = 1;  // multiplies every weight; with kMaster, the mean magnitude

  // Computes a row of a derived tensor, with the coding and the scale applied. If it is set,
  // matrix.data is null.
  std::function<void(int64_t row, float* out)> derive;
  // The checkpoint's tensors that this one is made of, with their names.
  std::vector<std::pair<std::string, Safetensor>> origins;
  std::shared_ptr<const std::vector<float>> storage;  // owns matrix.data if no file does

  // Writes the final values of a row to out[columns].
  void read_row(int64_t row, float* out) const;
  std::vector<float> values() const;  // all rows, concatenated

  // Drops the tensor's mapped pages from resident memory.
  void release() const;
};

// Maps an index of a derived tensor to the index in its source.
using IndexMap = std::function<int64_t(int64_t)>;

// These return a derived tensor, whose values are computed from `source` as it is read. A vector's
// elements count as its rows.
SourceTensor pick_rows(const SourceTensor& source, const Shape& shape, const IndexMap& from);
SourceTensor row_range(const SourceTensor& source, int64_t first, int64_t count);
SourceTensor pick_columns(const SourceTensor& source, const IndexMap& from);
// Gathers single elements, by flat index. `floats` must be a stored tensor, not a derived one.
SourceTensor pick_elements(const SourceTensor& floats, const Shape& shape, const IndexMap& from);
SourceTensor map_values(const SourceTensor& source, const std::function<float(float)>& change);
// Concatenates the rows of `parts`, which must all have one shape.
SourceTensor stack_rows(const std::vector<SourceTensor>& parts, const Shape& shape);

// Both return a tensor that holds its values in memory as F32, so they are for small tensors.
SourceTensor float_tensor(std::vector<float> values, const Shape& shape);
SourceTensor as_f32(const SourceTensor& source, const Shape& shape);

struct Source {
  Metadata metadata;
  std::vector<SourceTensor> tensors;
  std::vector<std::unique_ptr<MappedFile>> files;  // own the tensors' bytes
};

}  // namespace onebit::models

#pragma once

// A model on its way to a GGUF: it has its GGUF metadata and names, and its weights are still as
// the source holds them.

#include <functional>

#include "base/memory.h"
#include "formats/model_file.h"
#include "formats/safetensors/safetensors.h"

namespace onebit {

using Shape = std::vector<int64_t>;  // outermost first, as in a checkpoint

enum class Coding {
  kPlain,   // as matrix.type says
  kPacked,  // BitNet: two-bit codes; byte row r holds rows r, r + n, r + 2n and r + 3n, for n =
            // rows / 4
  kMaster,  // BitNet: floats that the model rounds to -1, 0 or 1 times their mean magnitude
};

struct SourceTensor {
  Tensor tensor;  // with kPacked, matrix.type means nothing
  Coding coding = Coding::kPlain;
  float scale = 1;  // multiplies every weight; with kMaster, the mean magnitude

  // If set, it gives the rows, with the coding and the scale already applied, and matrix.data is
  // null.
  std::function<void(int64_t row, float* out)> derive;
  std::vector<std::pair<std::string, Safetensor>>
      origins;  // the checkpoint's tensors that it is made of

  // The final values of a row, to out[columns].
  void read_row(int64_t row, float* out) const;
  std::vector<float> values() const;  // of all rows

  // Takes the tensor's bytes out of resident memory.
  void release() const;
};

// Each makes a tensor whose values are worked out from others' as it is read. An IndexMap gives,
// for an index of the result, the index that it comes from. A vector's elements count as its rows.
using IndexMap = std::function<int64_t(int64_t)>;
SourceTensor pick_rows(const SourceTensor& source, const Shape& shape, const IndexMap& from);
SourceTensor row_range(const SourceTensor& source, int64_t first, int64_t count);
SourceTensor pick_columns(const SourceTensor& source, const IndexMap& from);
SourceTensor pick_elements(const SourceTensor& floats, const Shape& shape, const IndexMap& from);
SourceTensor map_values(const SourceTensor& source, const std::function<float(float)>& change);
SourceTensor stack_rows(const std::vector<SourceTensor>& parts,
                        const Shape& shape);                               // parts of one shape
SourceTensor float_tensor(std::vector<float> values, const Shape& shape);  // F32
SourceTensor as_f32(const SourceTensor& source, const Shape& shape);  // a small one, in a new shape

struct Source {
  Metadata metadata;
  std::vector<SourceTensor> tensors;
  std::vector<std::unique_ptr<MappedFile>> files;  // these two own the tensors' bytes
};

// A folder as transformers saves it, without its tokenizer.
Source open_transformers_folder(const std::string& folder);

}  // namespace onebit

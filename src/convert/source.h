#pragma once

// A model on its way to a GGUF: it has its GGUF metadata and names, and its weights are still as the source holds them.

#include "formats/model_file.h"
#include "formats/safetensors.h"

namespace onebit {

enum class Coding {
  kPlain,   // as matrix.type says
  kPacked,  // BitNet: two-bit codes; byte row r holds rows r, r + n, r + 2n and r + 3n, for n = rows / 4
  kMaster,  // BitNet: floats that the model rounds to -1, 0 or 1 times their mean magnitude
};

struct SourceTensor {
  Tensor tensor;  // with kPacked, matrix.type means nothing
  Coding coding = Coding::kPlain;
  float scale = 1;  // multiplies every weight; with kMaster, the mean magnitude

  // If not 0, the two halves of each run of so many rows (of elements, in a vector) are to be interleaved. This turns
  // RoPE on split halves into RoPE on adjacent pairs.
  int64_t interleave = 0;

  // The final values of a row, to out[columns].
  void read_row(int64_t row, float* out) const;

  // Takes the tensor's bytes out of resident memory.
  void release() const;
};

struct Source {
  Metadata metadata;
  std::vector<SourceTensor> tensors;
  std::vector<std::unique_ptr<MappedFile>> files;  // these two own the tensors' bytes
  std::vector<float> rope_factors;
};

// A folder as transformers saves it, without its tokenizer.
Source open_transformers_folder(const std::string& folder);

}  // namespace onebit

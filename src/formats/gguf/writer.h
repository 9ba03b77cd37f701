#pragma once

// Writes GGUF, version 3.

#include "formats/tensor_writer.h"

namespace onebit {

// Encodes the number of keys and then each key-value pair, as in a GGUF header.
std::string encode_gguf_metadata(const Metadata& metadata);

class GgufWriter : public TensorWriter {
 public:
  // Writes the header. Of each tensor it uses the name, the shape and the matrix's type and size.
  GgufWriter(const std::string& path, const Metadata& metadata, std::span<const Tensor> tensors);
};

}  // namespace onebit

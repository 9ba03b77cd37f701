#pragma once

#include "formats/model_file.h"

namespace onebit {

// The count of the keys, and then the keys.
std::string encode_gguf_metadata(const Metadata& metadata);

// Writes a GGUF of version 3 from front to back. The file appears at finish(), and not at all
// without it.
class GgufWriter {
 public:
  // Writes the header. Of each tensor it takes the name, the shape and the matrix's type and size.
  GgufWriter(const std::string& path, const Metadata& metadata, std::span<const Tensor> tensors);

  // The next bytes of the tensors' data, in their order and in pieces of any size.
  void write(std::span<const uint8_t> data);

  // Returns the file's size.
  uint64_t finish();

 private:
  void put(const void* data, size_t size);
  void pad();

  AtomicFile file_;
  uint64_t alignment_;
  uint64_t position_ = 0;
  std::vector<uint64_t> unwritten_;  // bytes, for each tensor that has some, the last tensor first
};

}  // namespace onebit

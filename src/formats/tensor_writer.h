#pragma once

// Streams a model file of the kind that GGUF and 1BP share: a header, then each tensor's bytes at
// an aligned offset.

#include <span>
#include <string>
#include <vector>

#include "formats/model_file.h"

namespace onebit {

// Writes to a temporary file, which finish() renames to `path`. Without finish(), nothing is left.
class TensorWriter {
 public:
  // Writes `header`. Only the sizes of `tensors` are used. With `pad_end`, the last tensor is
  // padded to `alignment` like the others.
  TensorWriter(const std::string& path, std::string_view header, std::span<const Tensor> tensors,
               uint64_t alignment, bool pad_end);

  // Appends the tensors' data, in the tensors' order and in pieces of any size.
  void write(std::span<const uint8_t> data);

  // Commits the file, and returns its size.
  uint64_t finish();

 private:
  void put(const void* data, size_t size);
  void pad();

  AtomicFile file_;
  uint64_t alignment_;
  bool pad_end_;
  uint64_t position_ = 0;
  // The bytes left to write of each unfinished tensor, in reverse order: back() is the current one.
  std::vector<uint64_t> unwritten_;
};

// Appends a value's bytes as they lie in memory, which is little-endian.
template <class T>
void append_bytes(std::string& out, const T& value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace onebit

#pragma once

// A model in memory: its metadata, and tensors that point into mapped files.

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/metadata.h"
#include "quant/types.h"

namespace onebit {

struct Tensor {
  std::string name;
  std::vector<int64_t> shape;        // row length first, as in GGUF
  Matrix matrix;                     // `columns` is shape[0] and `rows` the product of the rest
  const MappedFile* file = nullptr;  // the mapping that holds the bytes, if one does

  // Drops these rows' mapped pages from resident memory, once they have been copied elsewhere.
  void release_rows(int64_t first, int64_t count) const {
    if (file != nullptr) file->release({matrix.row(first), matrix.row(first + count)});
  }
};

// A model's contents, independent of its container format. Each tensor's bytes have been checked to
// lie within its file.
struct ModelFile {
  std::string path;  // the file, or the first shard of a split model
  Metadata metadata;
  std::vector<Tensor> tensors;  // names are unique
  std::vector<std::unique_ptr<MappedFile>> files;

  const Tensor* find(std::string_view name) const {
    for (const Tensor& tensor : tensors) {
      if (tensor.name == name) return &tensor;
    }
    return nullptr;
  }

  // Whether a file has changed on disk since it was opened.
  bool changed() const { return std::ranges::any_of(files, &MappedFile::changed); }

  // Throws, naming the file, if one was rewritten or truncated while it was mapped.
  void require_intact() const {
    for (const auto& file : files) file->require_intact();
  }
};

}  // namespace onebit

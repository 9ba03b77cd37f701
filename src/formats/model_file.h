#pragma once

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

  // Says that these rows have been copied elsewhere, so that they stop counting as resident memory.
  void release_rows(int64_t first, int64_t count) const {
    if (file != nullptr) file->release({matrix.row(first), matrix.row(first + count)});
  }
};

// A model as its container holds it, whichever container that is. Every tensor lies within its
// file.
struct ModelFile {
  std::string path;  // of the first shard
  Metadata metadata;
  std::vector<Tensor> tensors;  // names are unique
  std::vector<std::unique_ptr<MappedFile>> files;

  const Tensor* find(std::string_view name) const {
    for (const Tensor& tensor : tensors) {
      if (tensor.name == name) return &tensor;
    }
    return nullptr;
  }

  // Whether opening `path` again might give another model.
  bool changed() const { return std::ranges::any_of(files, &MappedFile::changed); }

  // Throws, naming the shard, if what was read from the mappings cannot be trusted.
  void require_intact() const {
    for (const auto& file : files) file->require_intact();
  }
};

}  // namespace onebit

#pragma once

// Reads safetensors files, alone or as the shards of a checkpoint.

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace onebit {

struct Safetensor {
  std::string dtype;               // "BF16", "U8"
  std::vector<int64_t> shape;      // outermost first
  std::span<const uint8_t> bytes;  // borrowed; the size matches dtype and shape
  const MappedFile* file = nullptr;
};

struct Safetensors {
  std::map<std::string, Safetensor> tensors;
  std::vector<std::unique_ptr<MappedFile>> files;
};

// Maps the weights that transformers would load from `folder`: the file or index `name` if there is
// one, or else model.safetensors, model.safetensors.index.json, or the folder's only variant of
// those, such as model.fp16.safetensors.
Safetensors open_safetensors(const std::string& folder, std::string name = {});

// Formats a shape as "[2, 3]", for messages.
std::string shape_text(const std::vector<int64_t>& shape);

// Parses one file that is already in memory. The tensors borrow `bytes`; `name` is for messages.
std::map<std::string, Safetensor> parse_safetensors(std::span<const uint8_t> bytes,
                                                    const std::string& name);

}  // namespace onebit

#pragma once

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
  std::span<const uint8_t> bytes;  // borrowed; as many as dtype and shape need
  const MappedFile* file = nullptr;
};

struct Safetensors {
  std::map<std::string, Safetensor> tensors;
  std::vector<std::unique_ptr<MappedFile>> files;
};

// Maps `folder`/model.safetensors, or else the shards that model.safetensors.index.json lists.
Safetensors open_safetensors(const std::string& folder);

// One file that is already in memory. The tensors borrow `bytes`; `name` is for messages.
std::map<std::string, Safetensor> parse_safetensors(std::span<const uint8_t> bytes,
                                                    const std::string& name);

}  // namespace onebit

#pragma once

// Reads GGUF files.

#include "formats/model_file.h"

namespace onebit {

inline constexpr uint64_t kGgufDefaultAlignment = 32;

// Maps a GGUF of version 2 or 3, or the whole split set that `path` is any shard of.
ModelFile open_gguf(const std::string& path);

// Parses one file that is already in memory. The tensors borrow `bytes`; `name` is for messages.
ModelFile parse_gguf(std::span<const uint8_t> bytes, const std::string& name);

}  // namespace onebit

#pragma once

#include "formats/model_file.h"

namespace onebit {

// Maps a GGUF of version 2 or 3, or the whole split set that `path` is any shard of.
ModelFile open_gguf(const std::string& path);

}  // namespace onebit

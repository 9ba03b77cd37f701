#pragma once

// Reads the vision tower of a transformers checkpoint, with the keys and tensor names of
// llama.cpp's mmproj files.

#include <string>

#include "models/import/source.h"

namespace onebit::models {

// Whether the checkpoint's config.json describes a tower that open_tower_checkpoint() reads.
bool has_known_tower(const std::string& folder);

// Throws an error that names any setting or tensor that is not implemented.
Source open_tower_checkpoint(const std::string& folder);

}  // namespace onebit::models

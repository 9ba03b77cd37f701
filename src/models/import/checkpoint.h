#pragma once

// Reads a folder that transformers or sentence-transformers saved, as GGUF metadata and tensors.

#include <string>

#include "models/import/source.h"

namespace onebit::models {

// Returns the model with its tokenizer and default sampling settings. The token embedding is the
// first tensor. Throws an error that names any setting or tensor that changes the result and is not
// implemented.
Source open_checkpoint(const std::string& folder);

// Sets general.sampling.* from `folder`/generation_config.json, if there is one.
void import_sampling(const std::string& folder, Metadata& metadata);

}  // namespace onebit::models

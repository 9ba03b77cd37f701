#pragma once

// BERT-family checkpoints, as transformers or sentence-transformers saves them.

#include "convert/source.h"

namespace onebit {

// The transformers classes that are read. Their variants with a head of pre-training or of ranking
// are too.
std::vector<std::string_view> encoder_classes();

// Whether the config.json at `path` names such a model. False too if it cannot be read.
bool is_encoder_config(const std::string& path);

// Without its tokenizer. Refuses by name whatever changes the result and is not implemented.
Source open_encoder_folder(const std::string& folder);

}  // namespace onebit

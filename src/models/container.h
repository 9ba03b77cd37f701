#pragma once

// Opens a model from whichever container holds it: a GGUF, a 1BP file or a Q4NX folder.

#include <string>

#include "formats/model_file.h"
#include "formats/q4nx/q4nx.h"

namespace onebit {

// Returns the model with its tokenizer's keys as stored, before correct_known_faults(). `tokenizer`
// is the tokenizer.json that the caller will put in place of the model's own, if any. Versions 1 to
// 4 of 1BP need one, and take their settings and chat template from the files beside it.
ModelFile open_container(const std::string& path, const std::string& tokenizer = {},
                         Unpack unpack = Unpack::kAll);

}  // namespace onebit

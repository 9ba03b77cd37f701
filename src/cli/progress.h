#pragma once

#include <string>

#include "hub/resolve.h"

namespace onebit::cli {

// Draws a bar on standard error where that is a terminal, and nothing elsewhere.
ProgressFn progress_bar();

// The local GGUF file for a MODEL argument, downloaded and converted if need be, with progress
// shown.
std::string local_model_path(const std::string& model);

}  // namespace onebit::cli

#pragma once

// --override-kv: values that replace those in a model's metadata before the model is built.

#include <string>

#include "formats/metadata.h"

namespace onebit::cli {

// Adds one KEY=TYPE:VALUE to `overrides`. TYPE is int, float, bool or str. Throws kUsage.
void parse_override(const std::string& text, Metadata& overrides);

// Sets and logs each of `overrides`. Throws kUsage if the model has the key with another type.
void apply_overrides(const Metadata& overrides, Metadata& metadata);

}  // namespace onebit::cli

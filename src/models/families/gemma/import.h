#pragma once

// The part of Gemma's import that Gemma 4 shares.

#include "models/import/blocks.h"

namespace onebit::models::gemma {

// Reads the sizes, the final soft cap and the sliding window. Returns 1 for each layer that has the
// window, and 0 for the others.
MetaValue::Integers read_common(const Section& top, Config& config);

// Imports the norms before and after the current layer's attention and feed-forward block.
void import_norms(Importer& in);

}  // namespace onebit::models::gemma

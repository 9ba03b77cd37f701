#pragma once

#include "formats/metadata.h"

namespace onebit {

// Mends the tokenizer keys and chat template of published files that are known to have them wrong,
// and logs each change. Call it once after opening a model, before anything reads those keys.
void correct_known_faults(Metadata& metadata);

}  // namespace onebit

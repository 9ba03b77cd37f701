#pragma once

#include "graph/program.h"
#include "models/blocks/reader.h"

namespace onebit::models {

// The rope.* keys and the rope_* tensors: plain, linear, YaRN, Llama 3 and LongRoPE scaling.
RopeTable read_rope(Reader& model, int head_size, RopeTable::Pairing pairing);

// For families whose sliding layers have a base of their own and no scaling. `dimensions` is the
// default.
RopeTable read_window_rope(Reader& model, int head_size, int dimensions);

int original_context(Reader& model);   // before RoPE was stretched
double yarn_logarithm(Reader& model);  // of its factor; 0 without YaRN

}  // namespace onebit::models

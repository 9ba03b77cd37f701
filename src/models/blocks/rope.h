#pragma once

// RoPE tables from a file's rope.* keys and rope_* tensors.

#include "graph/program.h"
#include "models/blocks/reader.h"

namespace onebit::models {

// Returns the RoPE table for heads of `head_size`, with plain, linear, YaRN, Llama 3 or LongRoPE
// scaling.
RopeTable read_rope(Reader& model, int head_size, RopeTable::Pairing pairing);

// Returns the RoPE table of sliding-window layers, which have their own base and no scaling.
// `dimensions` is how many elements it rotates if the file does not say.
RopeTable read_window_rope(Reader& model, int head_size, int dimensions);

int original_context(Reader& model);    // the context before RoPE was scaled
double yarn_log_factor(Reader& model);  // ln of YaRN's factor; 0 without YaRN

}  // namespace onebit::models

#pragma once

#include "graph/program.h"
#include "models/reader.h"

namespace onebit::models {

// The rope.* keys and the tensor rope_freqs.weight: plain, linear, YaRN and Llama 3 scaling.
RopeTable read_rope(Reader& model, int head_size, RopeTable::Pairing pairing);

}  // namespace onebit::models

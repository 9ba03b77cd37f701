#pragma once

#include "graph/builder.h"
#include "models/reader.h"

namespace onebit::models {

// Each emits a family's ops and returns the logits.
ValueId llama(Reader& model, Builder& graph);
ValueId qwen2(Reader& model, Builder& graph);
ValueId qwen3(Reader& model, Builder& graph);
ValueId bitnet(Reader& model, Builder& graph);
ValueId bitnet_b158(Reader& model, Builder& graph);

}  // namespace onebit::models

#pragma once

#include "graph/builder.h"
#include "models/reader.h"

namespace onebit::models {

// The head is left to the caller, who may not want it.
struct Body {
  ValueId hidden_states;
  const Tensor* head;
};

// Each emits a family's ops.
Body llama(Reader& model, Builder& graph);
Body qwen2(Reader& model, Builder& graph);
Body qwen3(Reader& model, Builder& graph);
Body bitnet(Reader& model, Builder& graph);
Body bitnet_b158(Reader& model, Builder& graph);

}  // namespace onebit::models

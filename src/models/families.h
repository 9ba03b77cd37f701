#pragma once

#include "graph/builder.h"
#include "models/blocks/reader.h"

namespace onebit::models {

// The head is left to the caller, who may not want it. An encoder has none.
struct Body {
  ValueId hidden_states;
  const Tensor* head;
  float logit_scale = 1;
  float soft_cap = 0;  // of the logits
};

// Each emits a family's ops.
Body llama(Reader& model, Builder& graph);
Body mistral3(Reader& model, Builder& graph);
Body qwen2(Reader& model, Builder& graph);
Body qwen3(Reader& model, Builder& graph);
Body qwen3moe(Reader& model, Builder& graph);
Body qwen35(Reader& model, Builder& graph);
Body qwen35moe(Reader& model, Builder& graph);
Body bitnet(Reader& model, Builder& graph);
Body bitnet_b158(Reader& model, Builder& graph);
Body deepseek2(Reader& model, Builder& graph);
Body granite(Reader& model, Builder& graph);
Body minicpm(Reader& model, Builder& graph);
Body gemma2(Reader& model, Builder& graph);
Body gemma3(Reader& model, Builder& graph);
Body gemma4(Reader& model, Builder& graph);
Body phi3(Reader& model, Builder& graph);
Body lfm2(Reader& model, Builder& graph);
Body gpt2(Reader& model, Builder& graph);
Body mamba(Reader& model, Builder& graph);
Body mamba2(Reader& model, Builder& graph);
Body zamba2(Reader& model, Builder& graph);
Body zaya1(Reader& model, Builder& graph);
Body bert(Reader& model, Builder& graph);

}  // namespace onebit::models

// Granite and MiniCPM: Llama with extra scale factors.

#include <cmath>

#include "models/blocks/transformer.h"

namespace onebit::models::granite {
namespace {

// Builds Llama with three factors: on the embedding, on each block's output before it joins the
// residual stream, and a divisor of the logits. The arguments apply where the file lacks the keys.
Body scaled_llama(Transformer& layers, double embedding, double residual, double divisor) {
  const auto read = [&](std::string_view key, double fallback) {
    return static_cast<float>(layers.model.positive(key, fallback));
  };
  const float factor = read("residual_scale", residual);
  Body body = layers.stack(
      {.mixer = [&](ValueId x) { return layers.attend(layers.project(x)); },
       .feed_forward = [&](ValueId x) { return layers.feed_forward(x, Activation::kSilu, factor); },
       .embedding_scale = read("embedding_scale", embedding),
       .mixer_scale = factor});
  body.logit_scale = 1 / read("logit_scale", divisor);
  return body;
}

Body build_granite(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  if (!model.flag("rope.scaling.finetuned", true))
    model.refuse("rope.scaling.finetuned", "attention without RoPE");
  layers.use_rope(RopeTable::Pairing::kAdjacent);
  // Granite 4's dense models carry the keys of its hybrids. deepstack_mapping concerns images only.
  for (const char* key :
       {"ssm.conv_kernel", "ssm.state_size", "ssm.group_count", "ssm.inner_size",
        "ssm.time_step_rank", "expert_shared_feed_forward_length", "deepstack_mapping"}) {
    model.ignore(key);
  }
  return scaled_llama(layers, 1, 1, 1);
}

// Early MiniCPM GGUFs lack embedding_scale, residual_scale and logit_scale, so these default to
// MiniCPM-2B's values.
Body build_minicpm(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kAdjacent);
  return scaled_llama(layers, 12, 1.4 / std::sqrt(layers.count), layers.hidden / 256.0);
}

}  // namespace

Family family() {
  return {
      {{.name = "minicpm",
        .build = build_minicpm,
        .summary = "MiniCPM 1, 2 and 4. Embedding, residual and logit scales; LongRoPE",
        .references = "transformers' Granite with its settings, llama.cpp",
        .matrix_order = llama::matrix_order},
       {.name = "granite",
        .build = build_granite,
        .summary =
            "Granite 3 and the dense Granite 4. Embedding, attention, residual and logit scales",
        .real_model = "granite-4.0-350m",
        .matrix_order = llama::matrix_order}},
      classes()};
}

}  // namespace onebit::models::granite

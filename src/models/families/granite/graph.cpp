// Granite and MiniCPM: Llama with extra scale factors. Granite may have experts and Mamba 2 layers.

#include <cmath>
#include <optional>

#include "models/blocks/experts.h"
#include "models/blocks/transformer.h"
#include "models/families/mamba/mixer.h"

namespace onebit::models::granite {
namespace {

// Builds Llama with three factors: on the embedding, on each block's output before it joins the
// residual stream, and a divisor of the logits. The arguments apply where the file lacks the keys.
// A layer with no KV heads has Mamba 2's mixer in place of attention.
Body scaled_llama(Transformer& layers, double embedding, double residual, double divisor) {
  Reader& model = layers.model;
  const auto read = [&](std::string_view key, double fallback) {
    return static_cast<float>(model.positive(key, fallback));
  };
  const float factor = read("residual_scale", residual);
  std::optional<MixtureOfExperts> experts;
  if (model.count_or_zero("expert_count", kMaxExperts) != 0) experts.emplace(layers);
  const int shared_width = model.count_or_zero("expert_shared_feed_forward_length", kMaxWidth);
  const auto mixer = [&](ValueId x) -> Transformer::Mixed {
    if (layers.kv_heads() != 0) return layers.attend(layers.project(x));
    return {mamba::mamba2_mixer(layers, x, layers.epsilon), "ssm_out"};
  };
  const auto feed_forward = [&](ValueId x) {
    return experts ? experts->feed_forward(x, shared_width, factor)
                   : layers.feed_forward(x, Activation::kSilu, factor);
  };
  Body body = layers.stack({.mixer = mixer,
                            .feed_forward = feed_forward,
                            .embedding_scale = read("embedding_scale", embedding),
                            .mixer_scale = factor});
  body.logit_scale = 1 / read("logit_scale", divisor);
  return body;
}

Body build_granite(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  // llama.cpp's converter uses this key to say whether attention has RoPE.
  if (model.flag("rope.scaling.finetuned", true)) {
    layers.use_rope(RopeTable::Pairing::kAdjacent);
  } else {
    for (const char* key : {"rope.dimension_count", "rope.freq_base"}) model.ignore(key);
  }
  // Granite 4's models without Mamba layers carry their keys. deepstack_mapping concerns images
  // only.
  for (const char* key : {"ssm.conv_kernel", "ssm.state_size", "ssm.group_count", "ssm.inner_size",
                          "ssm.time_step_rank", "deepstack_mapping"}) {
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
        .matrix_order = llama::matrix_order},
       {.name = "granitemoe",
        .build = build_granite,
        .summary =
            "Granite 3's mixtures of experts. granite with experts, and optionally a shared one",
        .matrix_order = llama::matrix_order},
       {.name = "granitehybrid",
        .build = build_granite,
        .summary = "Granite 4.0 H. Mamba 2 between layers of attention without RoPE; dense, or "
                   "with experts",
        .matrix_order = llama::matrix_order}},
      classes()};
}

}  // namespace onebit::models::granite

// Imports Granite and MiniCPM from transformers.

#include <cmath>

#include "models/import/blocks.h"

namespace onebit::models::granite {
namespace {

void read_granite_scales(const Section& top, Config& config) {
  config.set_real("attention.scale", top.positive("attention_multiplier", 1));
  config.set_real("embedding_scale", top.positive("embedding_multiplier", 1));
  config.set_real("residual_scale", top.positive("residual_multiplier", 1));
  config.set_real("logit_scale", top.positive("logits_scaling", 1));
}

TensorImport read_minicpm(const Section& top, Config& config) {
  const DecoderConfig decoder = read_silu_decoder(top, config);
  refuse_window(top, config);
  config.set_real("embedding_scale", top.positive("scale_emb"));
  config.set_real("residual_scale", top.positive("scale_depth") / std::sqrt(config.layers));
  config.set_real("logit_scale",
                  static_cast<double>(config.hidden) / top.positive("dim_model_base"));
  return llama_decoder(top, decoder);
}

TensorImport read_granite(const Section& top, Config& config) {
  read_granite_scales(top, config);
  const DecoderConfig decoder = read_silu_decoder(top, config);
  refuse_window(top, config);
  return llama_decoder(top, decoder);
}

// Reads a GraniteMoeHybrid config, which Granite 4's dense models use too. Mamba layers and experts
// are refused.
TensorImport read_granite4(const Section& top, Config& config) {
  top.only("num_local_experts", "0");
  if (!top.has("layer_types")) top.invalid("layer_types", "attention for each layer");
  for (const std::string& type : top.texts("layer_types")) {
    if (type != "attention" && type != "full_attention")
      top.refuse("layer_types", ": every layer must be attention");
  }
  if (top.text("position_embedding_type", "") != "rope") top.refuse("position_embedding_type");
  read_granite_scales(top, config);
  DecoderConfig decoder = read_silu_decoder(top, config, "shared_intermediate_size");
  decoder.attention.interleaved_rope = true;

  return pre_norm_decoder(decoder.attention, [width = decoder.ffn](Importer& in) {
    const SourceTensor both = in.take_matrix("shared_mlp.input_linear", {2 * width, in.hidden});
    in.put("ffn_gate.weight", row_range(both, 0, width));
    in.put("ffn_up.weight", row_range(both, width, width));
    in.linear("shared_mlp.output_linear", "ffn_down", {in.hidden, width});
  });
}

}  // namespace

std::vector<ModelClass> classes() {
  return {{"MiniCPMForCausalLM", "minicpm", "minicpm", read_minicpm},
          {"GraniteForCausalLM", "granite", "granite", read_granite},
          {"GraniteMoeHybridForCausalLM", "granitemoehybrid", "granite", read_granite4,
           R"({"num_local_experts": 8})"}};
}

}  // namespace onebit::models::granite

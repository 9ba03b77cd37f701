// Imports Granite and MiniCPM from transformers.

#include <algorithm>
#include <cmath>

#include "models/families/mamba/import.h"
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

// Reads the feed-forward block of the GraniteMoe classes: experts, a shared one of `shared_width`,
// or both. Without experts, the shared one is the layer's plain block.
TensorImport read_sparse_block(const Section& top, Config& config, int64_t shared_width) {
  const bool dense = top.size_or_zero("num_local_experts") == 0;
  ExpertConfig experts;
  if (!dense) {
    experts = read_experts(top, config, "num_local_experts", "intermediate_size");
    if (shared_width != 0) config.set_count("expert_shared_feed_forward_length", shared_width);
  } else if (shared_width == 0) {
    top.invalid("num_local_experts", "positive");
  }
  config.set_count("feed_forward_length", dense ? shared_width : experts.width);
  return [=](Importer& in) {
    const std::string module = "block_sparse_moe.";
    if (in.has(module + "router.layer.weight") && !dense) {  // the published checkpoints' names
      import_router(in, module + "router.layer", experts.count);
      import_joined_experts(in, module + "input_linear.weight", module + "output_linear.weight",
                            experts);
    } else if (!dense) {
      import_router(in, module + "router", experts.count);
      import_experts(in, module + "experts", experts);
    }
    if (shared_width == 0) return;
    const std::string suffix = dense ? "" : "_shexp";
    const SourceTensor both =
        in.take_matrix("shared_mlp.input_linear", {2 * shared_width, in.hidden});
    in.put("ffn_gate" + suffix + ".weight", row_range(both, 0, shared_width));
    in.put("ffn_up" + suffix + ".weight", row_range(both, shared_width, shared_width));
    in.linear("shared_mlp.output_linear", "ffn_down" + suffix, {in.hidden, shared_width});
  };
}

// Reads all but the feed-forward block and any Mamba layers.
AttentionConfig read_base(const Section& top, Config& config, bool has_rope) {
  read_granite_scales(top, config);
  read_shape(top, config);
  require_silu(top);
  AttentionConfig attention = read_attention(top, config);
  attention.interleaved_rope = true;
  if (has_rope) read_rope(top, rope_section(top), config, attention.head_dim);
  return attention;
}

TensorImport read_granite_moe(const Section& top, Config& config) {
  const AttentionConfig attention = read_base(top, config, true);
  refuse_window(top, config);
  return pre_norm_decoder(
      attention, read_sparse_block(top, config, top.size_or_zero("shared_intermediate_size")));
}

// Granite 4's one class covers three architectures, which llama.cpp's converter tells apart too.
TensorImport read_granite4(const Section& top, Config& config) {
  const std::vector<std::string> types = top.texts("layer_types");
  if (std::ssize(types) != top.count("num_hidden_layers"))
    top.invalid("layer_types", "one type for each layer");
  MetaValue::Integers kv_heads;
  for (const std::string& type : types) {
    const bool attends = type == "attention" || type == "full_attention";
    if (!attends && type != "mamba" && type != "linear_attention")
      top.refuse("layer_types", ": each layer must be mamba or attention");
    kv_heads.push_back(attends ? 1 : 0);
  }
  const bool has_rope = top.text("position_embedding_type", "") == "rope";
  if (!has_rope) top.only("position_embedding_type", R"("nope")");
  const bool hybrid = !has_rope || std::ranges::count(kv_heads, 0) != 0;
  const bool dense = top.size_or_zero("num_local_experts") == 0;
  config.set_architecture(hybrid ? "granitehybrid" : dense ? "granite" : "granitemoe");

  const AttentionConfig attention = read_base(top, config, has_rope);
  const TensorImport feed_forward =
      read_sparse_block(top, config, top.size("shared_intermediate_size"));
  if (!hybrid) return pre_norm_decoder(attention, feed_forward);

  config.set("rope.scaling.finetuned", MetaValue::boolean(has_rope));
  for (int64_t& heads : kv_heads) heads *= attention.kv_heads;
  config.set_list("attention.head_count_kv", kv_heads);
  mamba::MixerConfig mixer =
      mamba::set_mixer(config, {top.size("mamba_expand", 2) * config.hidden,
                                top.size("mamba_d_state", 256), top.size("mamba_d_conv", 4),
                                top.flag("mamba_proj_bias"), top.flag("mamba_conv_bias", true)});
  mamba::read_heads(top, config, mixer, "mamba_n_heads", top.size("mamba_n_groups", 1));
  mamba::read_step_limit(top, config, "time_step_limit");
  return [=](Importer& in) {
    in.decoder([&](int64_t layer) {
      in.norm("input_layernorm", "attn_norm");
      kv_heads[layer] != 0 ? import_attention(in, attention)
                           : mamba::import_mamba2_mixer(in, "mamba", mixer);
      in.norm("post_attention_layernorm", "ffn_norm");
      feed_forward(in);
    });
  };
}

}  // namespace

std::vector<ModelClass> classes() {
  constexpr std::string_view kMoe = R"({"num_local_experts": 8, "num_experts_per_tok": 2})";
  constexpr std::string_view kHybrid = R"({"num_local_experts": 8, "num_experts_per_tok": 2,
      "shared_intermediate_size": 1024, "mamba_n_heads": 128})";
  return {
      {"MiniCPMForCausalLM", "minicpm", "minicpm", read_minicpm},
      {"GraniteForCausalLM", "granite", "granite", read_granite},
      {"GraniteMoeForCausalLM", "granitemoe", "granitemoe", read_granite_moe, kMoe},
      {"GraniteMoeSharedForCausalLM", "granitemoeshared", "granitemoe", read_granite_moe, kMoe},
      {"GraniteMoeHybridForCausalLM", "granitemoehybrid", "granite", read_granite4, kHybrid},
      {"GraniteMoeHybridForCausalLM", "granitemoehybrid", "granitehybrid", read_granite4, kHybrid}};
}

}  // namespace onebit::models::granite

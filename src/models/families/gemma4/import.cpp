// Imports Gemma 4 from transformers.

#include <algorithm>

#include "models/families/gemma/import.h"
#include "models/import/blocks.h"

namespace onebit::models::gemma4 {
namespace {

struct Gemma4 {
  MetaValue::Integers slides;
  AttentionConfig sliding;
  AttentionConfig full;
  bool keys_are_values = false;  // full-attention layers reuse K as V
  int64_t first_sharing = 0;     // the first layer that reuses an earlier one's KV cache
  MetaValue::Integers widths;    // the width of each layer's dense feed-forward block
  int64_t input_width = 0;       // the width of the per-layer embedding
  ExpertConfig experts;
};

// Reads the head size and KV heads of the full-attention layers, from two global keys or from
// per_layer_config.
AttentionConfig read_full_heads(const Section& top, const Gemma4& model) {
  AttentionConfig full = model.sliding;
  if (!top.has("per_layer_config")) {
    full.head_dim = top.size("global_head_dim", 512);
    if (model.keys_are_values)
      full.kv_heads = top.size("num_global_key_value_heads", full.kv_heads);
    return full;
  }
  // The entries of per_layer_config are assumed to agree. If one does not, its layer's tensors fail
  // the shape check on import.
  const Section layers = top.section("per_layer_config");
  for (const std::string& index : layers.keys()) {
    const Section layer = layers.section(index);
    full.head_dim = layer.size("head_dim", full.head_dim);
    full.kv_heads = layer.size("num_key_value_heads", full.kv_heads);
    for (const std::string& key : layer.keys()) {
      if (!layer.was_read(key)) layer.refuse(key);
    }
  }
  return full;
}

// "Proportional" RoPE has the frequencies of a whole head, but rotates only the first pairs.
void read_gemma4_rope(const Section& top, Config& config, const Gemma4& model) {
  const Section parameters = top.section("rope_parameters");
  const Section rope = parameters.section("full_attention");
  if (rope.text("rope_type", "") != "proportional") rope.refuse("rope_type");
  rope.only("factor", "1");
  const int64_t width = model.full.head_dim;
  std::vector<float> divisors(width / 2, 1e30F);
  std::fill_n(divisors.begin(), read_rotary_dim(top, rope, width) / 2, 1.0F);
  config.vectors["rope_freqs.weight"] = std::move(divisors);
  config.set_real("rope.freq_base", rope.positive("rope_theta"));
  config.set_count("rope.dimension_count", width);
  config.set_count("rope.dimension_count_swa", model.sliding.head_dim);
  read_window_rope(parameters.section("sliding_attention"), config, 1e4);
}

void import_gemma4_layer(Importer& in, const Gemma4& model, int64_t layer) {
  const bool slides = model.slides[layer] != 0;
  const AttentionConfig& heads = slides ? model.sliding : model.full;
  const Shape keys{heads.kv_heads * heads.head_dim, in.hidden};
  gemma::import_norms(in);
  in.linear("self_attn.q_proj", "attn_q", {heads.heads * heads.head_dim, in.hidden},
            heads.qkv_bias);
  in.norm("self_attn.q_norm", "attn_q_norm", heads.head_dim);
  if (layer >= model.first_sharing) {
    in.drop("self_attn.k_");
    in.drop("self_attn.v_");
  } else {
    in.linear("self_attn.k_proj", "attn_k", keys, heads.qkv_bias);
    in.norm("self_attn.k_norm", "attn_k_norm", heads.head_dim);
    if (slides || !model.keys_are_values)
      in.linear("self_attn.v_proj", "attn_v", keys, heads.qkv_bias);
  }
  in.linear("self_attn.o_proj", "attn_output", {in.hidden, heads.heads * heads.head_dim},
            heads.output_bias);
  import_feed_forward(in, "mlp", model.widths[layer]);
  in.copy("layer_scalar", "layer_output_scale.weight", {1});
  if (model.experts.count != 0) {
    import_router(in, "router.proj", model.experts.count);
    in.copy("router.scale", "ffn_gate_inp.scale", {in.hidden});
    in.copy("router.per_expert_scale", "ffn_down_exps.scale", {model.experts.count});
    import_experts(in, "experts", model.experts, true);
    in.norm("post_feedforward_layernorm_1", "post_ffw_norm_1");
    in.norm("pre_feedforward_layernorm_2", "pre_ffw_norm_2");
    in.norm("post_feedforward_layernorm_2", "post_ffw_norm_2");
  }
  if (model.input_width != 0) {
    in.linear("per_layer_input_gate", "inp_gate", {model.input_width, in.hidden});
    in.linear("per_layer_projection", "proj", {in.hidden, model.input_width});
    in.norm("post_per_layer_input_norm", "post_norm");
  }
}

TensorImport read_gemma4(const Section& settings, Config& config) {
  const Section top = settings.with_defaults(R"({"vocab_size": 262144, "hidden_size": 2304,
      "intermediate_size": 9216, "num_hidden_layers": 30, "num_attention_heads": 8,
      "num_key_value_heads": 4, "head_dim": 256, "rope_parameters": {"full_attention":
      {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})");
  if (!top.holds("use_bidirectional_attention", R"("vision")"))
    top.only("use_bidirectional_attention", "null");
  Gemma4 model{gemma::read_common(top, config)};
  model.slides.back() = 0;  // transformers forces the last layer to full attention
  model.sliding = read_attention(top, config);
  model.keys_are_values = top.flag("attention_k_eq_v");
  model.full = read_full_heads(top, model);
  model.first_sharing = config.layers - config.set_count("attention.shared_kv_layers",
                                                         top.size_or_zero("num_kv_shared_layers"));
  model.input_width = config.set_count("embedding_length_per_layer_input",
                                       top.size_or_zero("hidden_size_per_layer_input"));
  if (top.flag("enable_moe_block")) {
    const char* width =
        top.has("expert_intermediate_size") ? "expert_intermediate_size" : "moe_intermediate_size";
    model.experts = read_experts(top, config, "num_experts", width, "top_k_experts");
  }
  MetaValue::Integers kv_heads;
  for (int64_t i = 0; i < config.layers; ++i) {
    kv_heads.push_back((model.slides[i] != 0 ? model.sliding : model.full).kv_heads);
    const bool doubled = top.flag("use_double_wide_mlp") && i >= model.first_sharing;
    model.widths.push_back(top.size("intermediate_size") * (doubled ? 2 : 1));
  }
  config.set_list("attention.head_count_kv", std::move(kv_heads));
  config.set_list("feed_forward_length", model.widths);
  config.set_list("attention.sliding_window_pattern", model.slides, MetaType::kBool);
  for (const std::string key : {"attention.key_length", "attention.value_length"}) {
    config.set_count(key, model.full.head_dim);
    config.set_count(key + "_swa", model.sliding.head_dim);
  }
  read_gemma4_rope(top, config, model);
  return [model, width = model.input_width * config.layers,
          vocabulary = config.vocabulary](Importer& in) {
    in.decoder([&](int64_t layer) { import_gemma4_layer(in, model, layer); });
    if (width == 0) return;
    in.copy(in.root() + "embed_tokens_per_layer.weight", "per_layer_token_embd.weight",
            {vocabulary, width});
    in.linear(in.root() + "per_layer_model_projection", "per_layer_model_proj", {width, in.hidden});
    in.norm(in.root() + "per_layer_projection_norm", "per_layer_proj_norm", model.input_width);
  };
}

}  // namespace

std::vector<ModelClass> classes() {
  constexpr std::string_view kPlain = R"({"max_position_embeddings": 131072,
      "sliding_window": 512, "hidden_size_per_layer_input": 256})";
  constexpr std::string_view kUnified =
      R"({"max_position_embeddings": 262144, "sliding_window": 1024})";
  return {
      {"Gemma4ForCausalLM", "gemma4_text", "gemma4", read_gemma4, kPlain},
      {"Gemma4ForConditionalGeneration", "gemma4", "gemma4", read_gemma4, kPlain},
      {"Gemma4UnifiedForCausalLM", "gemma4_unified_text", "gemma4", read_gemma4, kUnified},
      {"Gemma4UnifiedForConditionalGeneration", "gemma4_unified", "gemma4", read_gemma4, kUnified}};
}

}  // namespace onebit::models::gemma4

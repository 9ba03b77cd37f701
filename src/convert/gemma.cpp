#include <algorithm>
#include <cmath>
#include "convert/families.h"

namespace onebit::importers {
namespace {

// Returns, for each layer, whether it slides.
MetaValue::Integers read_gemma(const Section& top, Config& config) {
  read_shape(top, config);
  top.only("hidden_activation", R"("gelu_pytorch_tanh")");
  const auto cap = [&](const char* key) { config.set_real(key, top.positive(key, 0)); };
  cap("final_logit_softcapping");
  if (config.model_class.architecture == "gemma2") cap("attn_logit_softcapping");
  config.set_count("attention.sliding_window", top.count("sliding_window"));
  return read_layer_types(top, config, "sliding_attention", "full_attention",
                          top.size("sliding_window_pattern", 6));
}

void import_norms(Importer& in) {
  in.norm("input_layernorm", "attn_norm");
  in.norm("post_attention_layernorm", "post_attention_norm");
  in.norm("pre_feedforward_layernorm", "ffn_norm");
  in.norm("post_feedforward_layernorm", "post_ffw_norm");
}

TensorImport gemma2_or_3(const Section& top, Config& config, bool third) {
  const MetaValue::Integers slides = read_gemma(top, config);
  Attention attention = read_attention(top, config);
  attention.head_norms = third;
  const int64_t ffn = config.set_count("feed_forward_length", top.size("intermediate_size"));
  config.set_real("attention.scale", 1 / std::sqrt(top.positive("query_pre_attn_scalar")));
  read_rope(top, rope_section(top, "full_attention"), config, attention.head_width);

  // More readers know a period than a list.
  const int64_t period = std::ranges::find(slides, 0) - slides.begin() + 1;
  bool periodic = true;
  for (int64_t i = 0; i < config.layers; ++i)
    periodic &= (slides[i] == 0) == ((i + 1) % period == 0);
  if (periodic) {
    config.set_count("attention.sliding_window_pattern", period);
  } else {
    config.set_list("attention.sliding_window_pattern", slides, MetaType::kBool);
  }
  return [=](Importer& in) {
    in.norm_offset = 1;
    in.decoder([&](int64_t) {
      import_norms(in);
      import_attention(in, attention);
      import_feed_forward(in, "mlp", ffn);
    });
  };
}

struct Gemma4 {
  MetaValue::Integers slides;
  Attention sliding;
  Attention full;
  bool keys_are_values = false;  // in full layers
  int64_t first_sharing = 0;
  MetaValue::Integers widths;  // of each layer's dense block
  int64_t input_width = 0;
  Experts experts;
};

// The full layers' heads are given by two keys, or layer by layer.
Attention read_full_heads(const Section& top, const Gemma4& model) {
  Attention full = model.sliding;
  if (!top.has("per_layer_config")) {
    full.head_width = top.size("global_head_dim", 512);
    if (model.keys_are_values)
      full.kv_heads = top.size("num_global_key_value_heads", full.kv_heads);
    return full;
  }
  // A layer that differs from these has tensors of another shape, and is refused then.
  const Section layers = top.section("per_layer_config");
  for (const std::string& index : layers.keys()) {
    const Section layer = layers.section(index);
    full.head_width = layer.size("head_dim", full.head_width);
    full.kv_heads = layer.size("num_key_value_heads", full.kv_heads);
    for (const std::string& key : layer.keys()) {
      if (!layer.was_read(key)) layer.refuse(key);
    }
  }
  return full;
}

// "Proportional" RoPE has the frequencies of a whole head, but turns only the first pairs.
void read_gemma4_rope(const Section& top, Config& config, const Gemma4& model) {
  const Section parameters = top.section("rope_parameters");
  const Section rope = parameters.section("full_attention");
  if (rope.text("rope_type", "") != "proportional") rope.refuse("rope_type");
  rope.only("factor", "1");
  const int64_t width = model.full.head_width;
  std::vector<float> divisors(width / 2, 1e30F);
  std::fill_n(divisors.begin(), turned_dimensions(top, rope, width) / 2, 1.0F);
  config.vectors.emplace_back("rope_freqs.weight", std::move(divisors));
  config.set_real("rope.freq_base", rope.positive("rope_theta"));
  config.set_count("rope.dimension_count", width);
  config.set_count("rope.dimension_count_swa", model.sliding.head_width);
  read_window_rope(parameters.section("sliding_attention"), config, 1e4);
}

void import_gemma4_layer(Importer& in, const Gemma4& model, int64_t layer) {
  const bool slides = model.slides[layer] != 0;
  const Attention& heads = slides ? model.sliding : model.full;
  const Shape keys{heads.kv_heads * heads.head_width, in.hidden};
  import_norms(in);
  in.linear("self_attn.q_proj", "attn_q", {heads.heads * heads.head_width, in.hidden},
            heads.qkv_bias);
  in.norm("self_attn.q_norm", "attn_q_norm", heads.head_width);
  if (layer >= model.first_sharing) {
    in.drop("self_attn.k_");
    in.drop("self_attn.v_");
  } else {
    in.linear("self_attn.k_proj", "attn_k", keys, heads.qkv_bias);
    in.norm("self_attn.k_norm", "attn_k_norm", heads.head_width);
    if (slides || !model.keys_are_values)
      in.linear("self_attn.v_proj", "attn_v", keys, heads.qkv_bias);
  }
  in.linear("self_attn.o_proj", "attn_output", {in.hidden, heads.heads * heads.head_width},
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

}  // namespace

TensorImport gemma2(const Section& top, Config& config) { return gemma2_or_3(top, config, false); }

TensorImport gemma3(const Section& top, Config& config) {
  const Section sliding = top.section("rope_parameters").section("sliding_attention");
  read_window_rope(sliding, config, top.positive("rope_local_base_freq", 1e4));
  return gemma2_or_3(top, config, true);
}

TensorImport gemma4(const Section& top, Config& config) {
  if (!top.holds("use_bidirectional_attention", R"("vision")"))
    top.only("use_bidirectional_attention", "null");
  Gemma4 model{read_gemma(top, config)};
  model.slides.back() = 0;  // as transformers has it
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
    config.set_count(key, model.full.head_width);
    config.set_count(key + "_swa", model.sliding.head_width);
  }
  read_gemma4_rope(top, config, model);
  return [model, width = model.input_width * config.layers,
          vocabulary = config.vocabulary](Importer& in) {
    in.decoder([&](int64_t layer) { import_gemma4_layer(in, model, layer); });
    if (width == 0) return;
    in.copy("model.embed_tokens_per_layer.weight", "per_layer_token_embd.weight",
            {vocabulary, width});
    in.linear("model.per_layer_model_projection", "per_layer_model_proj", {width, in.hidden});
    in.norm("model.per_layer_projection_norm", "per_layer_proj_norm", model.input_width);
  };
}

}  // namespace onebit::importers

#include <cmath>
#include "convert/families.h"

namespace onebit::importers {
namespace {

struct Decoder {
  Attention attention;
  int64_t ffn = 0;
  bool ffn_bias = false;
};

Decoder read_decoder(const Section& top, Config& config,
                     const char* ffn_key = "intermediate_size") {
  read_shape(top, config);
  Decoder decoder{read_attention(top, config)};
  decoder.ffn = config.set_count("feed_forward_length", top.size(ffn_key));
  if (config.model_class.architecture != "bitnet-b1.58") require_silu(top);
  return decoder;
}

// With the usual RoPE and no window.
Decoder read_plain(const Section& top, Config& config, const char* ffn_key = "intermediate_size") {
  const Decoder decoder = read_decoder(top, config, ffn_key);
  refuse_window(top, config);
  read_rope(top, rope_section(top), config, decoder.attention.head_width);
  return decoder;
}

TensorImport pre_norm(const Attention& attention, const TensorImport& feed_forward) {
  return [=](Importer& in) {
    in.decoder([&](int64_t) {
      in.norm("input_layernorm", "attn_norm");
      import_attention(in, attention);
      in.norm("post_attention_layernorm", "ffn_norm");
      feed_forward(in);
    });
  };
}

TensorImport pre_norm(const Decoder& decoder) {
  return pre_norm(decoder.attention, [=](Importer& in) {
    import_feed_forward(in, "mlp", decoder.ffn, decoder.ffn_bias);
  });
}

TensorImport like_llama(const Section& top, Decoder decoder) {
  decoder.attention.adjacent_rope = true;
  decoder.ffn_bias = top.flag("mlp_bias");
  return pre_norm(decoder);
}

TensorImport with_sub_norms(const Decoder& decoder, const char* attention_norm,
                            const char* ffn_norm) {
  return pre_norm(decoder.attention, [=](Importer& in) {
    in.norm(attention_norm, "attn_sub_norm",
            decoder.attention.heads * decoder.attention.head_width);
    import_feed_forward(in, "mlp", decoder.ffn);
    in.norm(ffn_norm, "ffn_sub_norm", decoder.ffn);
  });
}

void read_granite_scales(const Section& top, Config& config) {
  config.set_real("attention.scale", top.positive("attention_multiplier", 1));
  config.set_real("embedding_scale", top.positive("embedding_multiplier", 1));
  config.set_real("residual_scale", top.positive("residual_multiplier", 1));
  config.set_real("logit_scale", top.positive("logits_scaling", 1));
}

}  // namespace

TensorImport llama(const Section& top, Config& config) {
  return like_llama(top, read_plain(top, config));
}

TensorImport mistral(const Section& top, Config& config) {
  if (const std::string type = top.text("model_type", "mistral");
      type != "mistral" && type != "ministral3") {
    top.refuse("model_type");
  }
  const Decoder decoder = read_decoder(top, config);
  read_window(top, config);
  const Section rope = rope_section(top);
  if (config.model_class.architecture == "mistral3") {
    if (const double damping = read_yarn_damping(rope); damping != 0) {
      rope.only("mscale", "1");
      config.set_real("rope.scaling.yarn_log_multiplier", damping);
    }
    if (rope.has("llama_4_scaling_beta") && !rope.holds("llama_4_scaling_beta", "0")) {
      config.set_real("attention.temperature_scale", rope.positive("llama_4_scaling_beta"));
      config.set_count("rope.scaling.original_context_length",
                       rope.count("original_max_position_embeddings"));
    }
  }
  read_rope(top, rope, config, decoder.attention.head_width);
  return like_llama(top, decoder);
}

TensorImport mixtral(const Section& top, Config& config) {
  Decoder decoder = read_decoder(top, config);
  decoder.attention.adjacent_rope = true;
  read_window(top, config);
  read_rope(top, rope_section(top), config, decoder.attention.head_width);
  const Experts experts = read_experts(top, config, "num_local_experts", "intermediate_size");
  return pre_norm(decoder.attention, [=](Importer& in) {
    const std::string module = in.has("mlp.gate.weight") ? "mlp" : "block_sparse_moe";
    import_router(in, module + ".gate", experts.count);
    import_experts(in, module + ".experts", experts);
  });
}

TensorImport qwen2(const Section& top, Config& config) {
  Decoder decoder = read_plain(top, config);
  decoder.attention.qkv_bias = true;
  decoder.attention.output_bias = false;
  return pre_norm(decoder);
}

TensorImport qwen3(const Section& top, Config& config) {
  Decoder decoder = read_plain(top, config);
  decoder.attention.head_norms = true;
  return pre_norm(decoder);
}

TensorImport qwen3moe(const Section& top, Config& config) {
  Decoder decoder = read_plain(top, config);
  decoder.attention.head_norms = true;
  top.only("decoder_sparse_step", "1");
  top.only("mlp_only_layers", "[]");
  const Experts experts = read_experts(top, config, "num_experts", "moe_intermediate_size");
  config.set("expert_weights_norm", MetaValue::boolean(top.flag("norm_topk_prob")));
  return pre_norm(decoder.attention, [=](Importer& in) {
    import_router(in, "mlp.gate", experts.count);
    import_experts(in, "mlp.experts", experts);
  });
}

TensorImport bitnet(const Section& top, Config& config) {
  if (config.ternary == Ternary::kNone) config.ternary = Ternary::kOnline;
  return with_sub_norms(read_plain(top, config), "self_attn.inner_attn_ln", "mlp.ffn_layernorm");
}

TensorImport bitnet_b158(const Section& top, Config& config) {
  top.only("hidden_act", R"("relu2")");
  return with_sub_norms(read_plain(top, config), "self_attn.attn_sub_norm", "mlp.ffn_sub_norm");
}

TensorImport minicpm(const Section& top, Config& config) {
  const Decoder decoder = read_decoder(top, config);
  refuse_window(top, config);
  read_long_rope(top, config, decoder.attention.head_width);
  config.set_real("embedding_scale", top.positive("scale_emb"));
  config.set_real("residual_scale", top.positive("scale_depth") / std::sqrt(config.layers));
  config.set_real("logit_scale",
                  static_cast<double>(config.hidden) / top.positive("dim_model_base"));
  return like_llama(top, decoder);
}

TensorImport granite(const Section& top, Config& config) {
  read_granite_scales(top, config);
  return llama(top, config);
}

// The class of Granite 4's hybrids, when it has neither Mamba layers nor experts.
TensorImport granite4(const Section& top, Config& config) {
  top.only("num_local_experts", "0");
  if (!top.has("layer_types")) top.invalid("layer_types", "attention for each layer");
  for (const std::string& type : top.texts("layer_types")) {
    if (type != "attention" && type != "full_attention")
      top.refuse("layer_types", ": every layer must be attention");
  }
  if (top.text("position_embedding_type", "") != "rope") top.refuse("position_embedding_type");
  read_granite_scales(top, config);
  Decoder decoder = read_decoder(top, config, "shared_intermediate_size");
  decoder.attention.adjacent_rope = true;
  read_rope(top, rope_section(top), config, decoder.attention.head_width);
  return pre_norm(decoder.attention, [width = decoder.ffn](Importer& in) {
    const SourceTensor both = in.take_matrix("shared_mlp.input_linear", {2 * width, in.hidden});
    in.put("ffn_gate.weight", row_range(both, 0, width));
    in.put("ffn_up.weight", row_range(both, width, width));
    in.linear("shared_mlp.output_linear", "ffn_down", {in.hidden, width});
  });
}

TensorImport phi3(const Section& top, Config& config) {
  const Decoder decoder = read_decoder(top, config);
  const Attention heads = decoder.attention;
  read_window(top, config);
  read_long_rope(top, config, turned_dimensions(top, rope_section(top), heads.head_width));
  return [=](Importer& in) {
    in.decoder([&](int64_t) {
      in.norm("input_layernorm", "attn_norm");
      in.linear("self_attn.qkv_proj", "attn_qkv",
                {(heads.heads + 2 * heads.kv_heads) * heads.head_width, in.hidden});
      in.linear("self_attn.o_proj", "attn_output", {in.hidden, heads.heads * heads.head_width});
      in.norm("post_attention_layernorm", "ffn_norm");
      in.linear("mlp.gate_up_proj", "ffn_up", {2 * decoder.ffn, in.hidden});
      in.linear("mlp.down_proj", "ffn_down", {in.hidden, decoder.ffn});
    });
  };
}

// Its matrices are stored with the input first.
TensorImport gpt2(const Section& top, Config& config) {
  read_shape(top, config, {"n_layer", "n_embd", "n_positions", "layer_norm_epsilon", 1024, 1e-5});
  if (config.hidden % config.set_count("attention.head_count", top.size("n_head")) != 0) {
    top.invalid("n_head", "a divisor of n_embd");
  }
  const int64_t ffn =
      config.set_count("feed_forward_length", top.size("n_inner", 4 * config.hidden));
  if (!top.holds("activation_function", R"("gelu_pytorch_tanh")"))
    top.only("activation_function", R"("gelu_new")");
  top.only("scale_attn_weights", "true");
  top.only("scale_attn_by_inverse_layer_idx", "false");
  return [ffn, positions = config.context](Importer& in) {
    const auto linear = [&](const std::string& module, const std::string& name, int64_t rows,
                            int64_t columns) {
      const auto transposed = [=](int64_t i) { return i % columns * rows + i / columns; };
      in.put(name + ".weight", pick_elements(in.take(module + ".weight", {columns, rows}),
                                             {rows, columns}, transposed));
      in.copy(module + ".bias", name + ".bias", {rows});
    };
    const auto layer = [&](int64_t) {
      in.drop("attn.bias");  // two masks
      in.drop("attn.masked_bias");
      in.norm("ln_1", "attn_norm");
      linear("attn.c_attn", "attn_qkv", 3 * in.hidden, in.hidden);
      linear("attn.c_proj", "attn_output", in.hidden, in.hidden);
      in.norm("ln_2", "ffn_norm");
      linear("mlp.c_fc", "ffn_up", ffn, in.hidden);
      linear("mlp.c_proj", "ffn_down", in.hidden, ffn);
    };
    const std::string root = in.has("wte.weight") ? "" : "transformer.";
    in.decoder(layer, {root, "wte", "h.", "ln_f"});
    const Shape table{positions, in.hidden};
    in.put("position_embd.weight", as_f32(in.take(root + "wpe.weight", table), table));
  };
}

}  // namespace onebit::importers

#include "models/import/blocks.h"

#include <algorithm>
#include <cmath>

namespace onebit::models {

void read_shape(const Section& top, Config& config, const ShapeKeys& keys) {
  config.layers = config.set_count("block_count", top.count(keys.layers));
  config.hidden = config.set_count("embedding_length", top.size(keys.hidden));
  config.vocabulary = config.set_count("vocab_size", top.count("vocab_size"));
  config.context =
      config.set_count("context_length", top.count(keys.context, keys.default_context));
  config.set_real(
      keys.layer_norms ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
      top.positive(keys.epsilon, keys.default_epsilon));
}

void require_silu(const Section& top) {
  if (top.text("hidden_act", "") != "swish") top.only("hidden_act", R"("silu")");
}

AttentionConfig read_attention(const Section& top, Config& config) {
  AttentionConfig attention{
      config.set_count("attention.head_count", top.size("num_attention_heads"))};
  attention.kv_heads =
      config.set_count("attention.head_count_kv", top.size("num_key_value_heads", attention.heads));
  const int64_t usual = config.hidden / attention.heads;
  attention.head_dim = config.set_count("attention.key_length", top.size("head_dim", usual));
  config.set_count("attention.value_length", attention.head_dim);
  if (attention.heads % attention.kv_heads != 0)
    top.invalid("num_key_value_heads", "a divisor of num_attention_heads");
  if (attention.head_dim % 2 != 0 || attention.head_dim > 4096)
    top.invalid("head_dim", "even and at most 4096");
  attention.qkv_bias = attention.output_bias = top.flag("attention_bias");
  return attention;
}

MetaValue::Integers read_layer_types(const Section& top, const Config& config, std::string_view yes,
                                     std::string_view no, int64_t period, const std::string& key) {
  if (config.layers > 1024) top.invalid("num_hidden_layers", "at most 1024");
  const std::vector<std::string> types = top.texts(key);
  if (top.has(key) && std::ssize(types) != config.layers)
    top.invalid(key, "one type for each layer");
  MetaValue::Integers result;
  for (int64_t i = 0; i < config.layers; ++i) {
    if (!types.empty() && types[i] != yes && types[i] != no) {
      top.refuse(key, ": each layer must be " + std::string(yes) + " or " + std::string(no));
    }
    result.push_back((types.empty() ? (i + 1) % period != 0 : types[i] == yes) ? 1 : 0);
  }
  return result;
}

const char* either_key(const Section& top, const char* name, const char* other) {
  return top.has(name) ? name : other;
}

void read_window(const Section& top, Config& config) {
  if (!top.has("sliding_window") || top.holds("sliding_window", "0")) return;
  const int64_t window = top.count("sliding_window");
  if (window < config.context) config.set_count("attention.sliding_window", window);
}

void refuse_window(const Section& top, const Config& config) {
  if (top.has("layer_types")) {
    const std::vector<std::string> types = top.texts("layer_types");
    if (std::ranges::count(types, "full_attention") != std::ssize(types))
      top.refuse("layer_types", ": every layer must be full_attention, with no sliding window");
  } else if (top.has("sliding_window") && !top.holds("sliding_window", "0") &&
             top.count("sliding_window") < config.context) {
    top.refuse("sliding_window");
  }
}

ExpertConfig read_experts(const Section& top, Config& config, const char* count_key,
                          const char* width_key, const char* used_key) {
  const int64_t count = top.size(
      top.has(count_key) || !top.has("num_local_experts") ? count_key : "num_local_experts");
  if (config.set_count("expert_used_count", top.size(used_key)) > count)
    top.invalid(used_key, "at most all experts");
  return {config.set_count("expert_count", count),
          config.set_count("expert_feed_forward_length", top.size(width_key))};
}

void set_sigmoid_routing(const Section& top, Config& config) {
  top.only("scoring_func", R"("sigmoid")");
  config.set_count("expert_gating_func", 2);
  config.set("expert_weights_norm", MetaValue::boolean(top.flag("norm_topk_prob", true)));
  config.set_real("expert_weights_scale", top.positive("routed_scaling_factor", 1));
}

DecoderConfig read_decoder(const Section& top, Config& config, const char* ffn_key) {
  read_shape(top, config);
  return {read_attention(top, config), config.set_count("feed_forward_length", top.size(ffn_key))};
}

DecoderConfig read_silu_decoder(const Section& top, Config& config, const char* ffn_key) {
  const DecoderConfig decoder = read_decoder(top, config, ffn_key);
  require_silu(top);
  read_rope(top, rope_section(top), config, decoder.attention.head_dim);
  return decoder;
}

TensorImport pre_norm_decoder(const AttentionConfig& attention, const TensorImport& feed_forward) {
  return [=](Importer& in) {
    in.decoder([&](int64_t) {
      in.norm("input_layernorm", "attn_norm");
      import_attention(in, attention);
      in.norm("post_attention_layernorm", "ffn_norm");
      feed_forward(in);
    });
  };
}

TensorImport pre_norm_decoder(const DecoderConfig& decoder) {
  return pre_norm_decoder(decoder.attention, [=](Importer& in) {
    import_feed_forward(in, "mlp", decoder.ffn, decoder.ffn_bias);
  });
}

TensorImport llama_decoder(const Section& top, DecoderConfig decoder) {
  decoder.attention.interleaved_rope = true;
  decoder.ffn_bias = top.flag("mlp_bias");
  return pre_norm_decoder(decoder);
}

IndexMap interleave_rope(int64_t head_dim) {
  return [head_dim](int64_t index) {
    const int64_t element = index % head_dim;
    const int64_t pair = element / 2;
    return index - element + pair + element % 2 * (head_dim / 2);
  };
}

void import_attention(Importer& in, const AttentionConfig& attention, const std::string& output,
                      const std::string& module) {
  const int64_t queries = attention.heads * attention.head_dim;
  const int64_t keys = attention.kv_heads * attention.head_dim;
  const IndexMap order =
      attention.interleaved_rope ? interleave_rope(attention.head_dim) : IndexMap();
  in.linear(module + "q_proj", "attn_q", {queries * attention.per_query, in.hidden},
            attention.qkv_bias, order);
  in.linear(module + "k_proj", "attn_k", {keys, in.hidden}, attention.qkv_bias, order);
  in.linear(module + "v_proj", "attn_v", {keys, in.hidden}, attention.qkv_bias);
  if (attention.head_norms) {
    in.norm(module + "q_norm", "attn_q_norm", attention.head_dim);
    in.norm(module + "k_norm", "attn_k_norm", attention.head_dim);
  }
  in.linear(module + output, "attn_output", {in.hidden, queries}, attention.output_bias);
}

void import_feed_forward(Importer& in, const std::string& module, int64_t width, bool bias,
                         const std::string& suffix) {
  in.linear(module + ".gate_proj", "ffn_gate" + suffix, {width, in.hidden}, bias);
  in.linear(module + ".up_proj", "ffn_up" + suffix, {width, in.hidden}, bias);
  in.linear(module + ".down_proj", "ffn_down" + suffix, {in.hidden, width}, bias);
}

void import_router(Importer& in, const std::string& module, int64_t experts) {
  SourceTensor router =
      map_values(in.take(module + ".weight", {experts, in.hidden}), std::identity());
  router.tensor.matrix.type = Type::kF32;
  in.put("ffn_gate_inp.weight", std::move(router));
}

void import_joined_experts(Importer& in, const std::string& gate_up, const std::string& down,
                           const ExpertConfig& experts, bool fused) {
  const int64_t width = experts.width;
  const SourceTensor both = in.take(gate_up, {experts.count, 2 * width, in.hidden});
  const auto part = [&](int64_t first) {
    return pick_rows(both, {experts.count, width, in.hidden}, [=](int64_t row) {
      const int64_t expert = row / width;
      return expert * 2 * width + first + row % width;
    });
  };
  if (fused) {
    in.put("ffn_gate_up_exps.weight", both);
  } else {
    in.put("ffn_gate_exps.weight", part(0));
    in.put("ffn_up_exps.weight", part(width));
  }
  in.copy(down, "ffn_down_exps.weight", {experts.count, in.hidden, width});
}

SourceTensor stack_experts(Importer& in, const std::string& module, const char* matrix,
                           const Shape& shape) {
  std::vector<SourceTensor> parts;
  parts.reserve(shape[0]);
  for (int64_t i = 0; i < shape[0]; ++i)
    parts.push_back(
        in.take_matrix(module + "." + std::to_string(i) + matrix, {shape[1], shape[2]}));
  return stack_rows(parts, shape);
}

void import_experts(Importer& in, const std::string& module, const ExpertConfig& experts,
                    bool fused) {
  if (in.has(module + ".gate_up_proj") || fused) {
    import_joined_experts(in, module + ".gate_up_proj", module + ".down_proj", experts, fused);
    return;
  }
  const Shape wide{experts.count, experts.width, in.hidden};
  const Shape narrow{experts.count, in.hidden, experts.width};
  const bool numbered = in.has(module + ".0.w1.weight");  // Mixtral's names
  in.put("ffn_gate_exps.weight", stack_experts(in, module, numbered ? ".w1" : ".gate_proj", wide));
  in.put("ffn_up_exps.weight", stack_experts(in, module, numbered ? ".w3" : ".up_proj", wide));
  in.put("ffn_down_exps.weight",
         stack_experts(in, module, numbered ? ".w2" : ".down_proj", narrow));
}

SourceTensor take_conv(Importer& in, const std::string& module, int64_t channels, int64_t kernel) {
  return as_f32(in.take(module + ".weight", {channels, 1, kernel}), {channels, kernel});
}

SourceTensor take_decay(Importer& in, const std::string& module, const Shape& shape) {
  return as_f32(
      map_values(in.take(module + ".A_log", shape), [](float value) { return -std::exp(value); }),
      shape);
}

}  // namespace onebit::models

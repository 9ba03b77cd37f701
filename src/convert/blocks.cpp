#include <algorithm>
#include <cmath>
#include "convert/families.h"

namespace onebit::importers {

void read_shape(const Section& top, Config& config, const ShapeKeys& keys) {
  config.layers = config.set_count("block_count", top.count(keys.layers));
  config.hidden = config.set_count("embedding_length", top.size(keys.hidden));
  config.vocabulary = config.set_count("vocab_size", top.count("vocab_size"));
  config.context =
      config.set_count("context_length", top.count(keys.context, keys.default_context));
  const bool layer_norms = config.model_class.architecture == "gpt2";
  config.set_real(layer_norms ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
                  top.positive(keys.epsilon, keys.default_epsilon));
}

void require_silu(const Section& top) {
  if (top.text("hidden_act", "") != "swish") top.only("hidden_act", R"("silu")");
}

Attention read_attention(const Section& top, Config& config) {
  Attention attention{config.set_count("attention.head_count", top.size("num_attention_heads"))};
  attention.kv_heads =
      config.set_count("attention.head_count_kv", top.size("num_key_value_heads", attention.heads));
  const int64_t usual = config.hidden / attention.heads;
  attention.head_width = config.set_count("attention.key_length", top.size("head_dim", usual));
  config.set_count("attention.value_length", attention.head_width);
  if (attention.heads % attention.kv_heads != 0)
    top.invalid("num_key_value_heads", "a divisor of num_attention_heads");
  if (attention.head_width % 2 != 0 || attention.head_width > 4096)
    top.invalid("head_dim", "even and at most 4096");
  attention.qkv_bias = attention.output_bias = top.flag("attention_bias");
  return attention;
}

void require_few_layers(const Section& top, const Config& config) {
  if (config.layers > 1024) top.invalid("num_hidden_layers", "at most 1024");
}

MetaValue::Integers read_layer_types(const Section& top, const Config& config, std::string_view yes,
                                     std::string_view no, int64_t period, const std::string& key) {
  require_few_layers(top, config);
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

void read_window(const Section& top, Config& config) {
  const int64_t window = top.has("sliding_window") ? top.count("sliding_window") : config.context;
  if (window < config.context) config.set_count("attention.sliding_window", window);
}

void refuse_window(const Section& top, const Config& config) {
  if (top.has("layer_types")) {
    if (std::ranges::count(top.texts("layer_types"), "full_attention") ==
        std::ssize(top.texts("layer_types")))
      return;
    top.refuse("layer_types", ": every layer must be full_attention, with no sliding window");
  }
  if (config.model_class.model_type.starts_with("qwen")) {
    const int64_t first_layer =
        top.has("max_window_layers") ? top.size_or_zero("max_window_layers") : 28;
    const bool all_layers = config.model_class.architecture == "qwen3moe";
    if (top.flag("use_sliding_window") && (all_layers || first_layer < config.layers))
      top.refuse("use_sliding_window");
  } else if (top.has("sliding_window") && top.count("sliding_window") < config.context) {
    top.refuse("sliding_window");
  }
}

Experts read_experts(const Section& top, Config& config, const char* count_key,
                     const char* width_key, const char* used_key) {
  const int64_t count = top.size(
      top.has(count_key) || !top.has("num_local_experts") ? count_key : "num_local_experts");
  if (config.set_count("expert_used_count", top.size(used_key)) > count)
    top.invalid(used_key, "at most all experts");
  return {config.set_count("expert_count", count),
          config.set_count("expert_feed_forward_length", top.size(width_key))};
}

IndexMap adjacent_pairs(int64_t run) {
  return [run](int64_t index) {
    const int64_t within = index % run;
    return index - within + within % 2 * (run / 2) + within / 2;
  };
}

void import_attention(Importer& in, const Attention& attention, const std::string& output) {
  const int64_t queries = attention.heads * attention.head_width;
  const int64_t keys = attention.kv_heads * attention.head_width;
  const IndexMap order =
      attention.adjacent_rope ? adjacent_pairs(attention.head_width) : IndexMap();
  in.linear("self_attn.q_proj", "attn_q", {queries * attention.per_query, in.hidden},
            attention.qkv_bias, order);
  in.linear("self_attn.k_proj", "attn_k", {keys, in.hidden}, attention.qkv_bias, order);
  in.linear("self_attn.v_proj", "attn_v", {keys, in.hidden}, attention.qkv_bias);
  if (attention.head_norms) {
    in.norm("self_attn.q_norm", "attn_q_norm", attention.head_width);
    in.norm("self_attn.k_norm", "attn_k_norm", attention.head_width);
  }
  in.linear("self_attn." + output, "attn_output", {in.hidden, queries}, attention.output_bias);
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

void import_experts(Importer& in, const std::string& module, const Experts& experts, bool joined) {
  const int64_t count = experts.count;
  const int64_t width = experts.width;
  const Shape wide{count, width, in.hidden};
  const Shape narrow{count, in.hidden, width};
  if (in.has(module + ".gate_up_proj") || joined) {
    const SourceTensor both = in.take(module + ".gate_up_proj", {count, 2 * width, in.hidden});
    const auto half = [&](int64_t first) {
      return pick_rows(both, wide,
                       [=](int64_t row) { return row / width * 2 * width + first + row % width; });
    };
    if (joined) {
      in.put("ffn_gate_up_exps.weight", both);
    } else {
      in.put("ffn_gate_exps.weight", half(0));
      in.put("ffn_up_exps.weight", half(width));
    }
    in.copy(module + ".down_proj", "ffn_down_exps.weight", narrow);
    return;
  }
  const bool numbered = in.has(module + ".0.w1.weight");  // Mixtral's names
  const auto stack = [&](const char* matrix, const Shape& shape) {
    std::vector<SourceTensor> parts;
    parts.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      parts.push_back(
          in.take_matrix(module + "." + std::to_string(i) + matrix, {shape[1], shape[2]}));
    }
    return stack_rows(parts, shape);
  };
  in.put("ffn_gate_exps.weight", stack(numbered ? ".w1" : ".gate_proj", wide));
  in.put("ffn_up_exps.weight", stack(numbered ? ".w3" : ".up_proj", wide));
  in.put("ffn_down_exps.weight", stack(numbered ? ".w2" : ".down_proj", narrow));
}

SourceTensor take_taps(Importer& in, const std::string& module, int64_t channels, int64_t taps) {
  return as_f32(in.take(module + ".weight", {channels, 1, taps}), {channels, taps});
}

SourceTensor take_decay(Importer& in, const std::string& module, const Shape& shape) {
  return as_f32(
      map_values(in.take(module + ".A_log", shape), [](float value) { return -std::exp(value); }),
      shape);
}

}  // namespace onebit::importers

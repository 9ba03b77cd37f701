#include <algorithm>
#include "convert/families.h"

namespace onebit::importers {
namespace {

struct DeltaNet {
  int64_t key_heads, value_heads, key_width, value_width, taps;

  // GGUF has value head r * key_heads + k where the checkpoint has k * repeats + r. The heads are
  // `width` wide, and come after `first` other rows.
  IndexMap order(int64_t width, int64_t first = 0) const {
    return [*this, width, first](int64_t index) {
      if (index < first) return index;
      const int64_t head = (index - first) / width;
      return index +
             (head % key_heads * (value_heads / key_heads) + head / key_heads - head) * width;
    };
  }
};

void import_delta_net(Importer& in, const DeltaNet& net) {
  const int64_t heads = net.value_heads;
  const int64_t keys = 2 * net.key_heads * net.key_width;
  const int64_t values = heads * net.value_width;
  in.linear("linear_attn.in_proj_qkv", "attn_qkv", {keys + values, in.hidden}, false,
            net.order(net.value_width, keys));
  in.linear("linear_attn.in_proj_z", "attn_gate", {values, in.hidden}, false,
            net.order(net.value_width));
  in.linear("linear_attn.in_proj_b", "ssm_beta", {heads, in.hidden}, false, net.order(1));
  in.linear("linear_attn.in_proj_a", "ssm_alpha", {heads, in.hidden}, false, net.order(1));
  const SourceTensor taps = take_taps(in, "linear_attn.conv1d", keys + values, net.taps);
  in.put("ssm_conv1d.weight",
         pick_rows(taps, {keys + values, net.taps}, net.order(net.value_width, keys)));
  in.put("ssm_a", pick_rows(take_decay(in, "linear_attn", {heads}), {heads}, net.order(1)));
  in.put("ssm_dt.bias", pick_rows(in.take("linear_attn.dt_bias", {heads}), {heads}, net.order(1)));
  in.copy("linear_attn.norm.weight", "ssm_norm.weight", {net.value_width});
  const bool rotated = in.is_rotated("linear_attn.out_proj.weight");
  const SourceTensor output = in.take_matrix("linear_attn.out_proj", {in.hidden, values});
  in.put("ssm_out.weight", rotated ? output : pick_columns(output, net.order(net.value_width)));
}

// The first block for multi-token prediction becomes one more layer, of attention.
void import_predictor(Importer& in, MetaValue::Integers recurrent,
                      const std::function<void(bool)>& import_layer) {
  Config& config = in.config();
  const std::string block = "blk." + std::to_string(config.layers) + ".";
  in.enter("mtp.layers.0.", block);
  import_layer(false);
  in.enter("mtp.", block + "nextn.");
  in.linear("fc", "eh_proj", {in.hidden, 2 * in.hidden});
  in.norm("pre_fc_norm_embedding", "enorm");
  in.norm("pre_fc_norm_hidden", "hnorm");
  in.norm("norm", "shared_head_norm");
  recurrent.push_back(0);
  config.set_list("attention.recurrent_layers", std::move(recurrent), MetaType::kBool);
  config.set_count("block_count", config.layers + 1);
  config.set_count("nextn_predict_layers", 1);
}

TensorImport qwen35_with(const Section& top, Config& config, const TensorImport& feed_forward) {
  read_shape(top, config);
  require_silu(top);
  top.only("attn_output_gate", "true");
  if (top.text("output_gate_type", "") != "swish") top.only("output_gate_type", R"("silu")");
  Attention attention = read_attention(top, config);
  attention.head_norms = true;
  attention.per_query = 2;

  // The sections say which position an image's pairs take. Text has the same one in all.
  const Section rope = rope_section(top);
  const int64_t turned = turned_dimensions(top, rope, attention.head_width);
  rope.numbers("mrope_section");
  rope.flag("mrope_interleaved");
  config.set_list("rope.dimension_sections",
                  {(turned / 2 + 2) / 3, (turned / 2 + 1) / 3, turned / 2 / 3, 0});
  read_rope(top, rope, config, turned);

  const DeltaNet net{config.set_count("ssm.group_count", top.size("linear_num_key_heads")),
                     config.set_count("ssm.time_step_rank", top.size("linear_num_value_heads")),
                     config.set_count("ssm.state_size", top.size("linear_key_head_dim")),
                     top.size("linear_value_head_dim"),
                     config.set_count("ssm.conv_kernel", top.size("linear_conv_kernel_dim"))};
  if (net.value_heads % net.key_heads != 0)
    top.invalid("linear_num_key_heads", "a divisor of linear_num_value_heads");
  config.set_count("ssm.inner_size", net.value_heads * net.value_width);
  const MetaValue::Integers recurrent = read_layer_types(
      top, config, "linear_attention", "full_attention", top.size("full_attention_interval", 4));
  config.set_count("full_attention_interval",
                   std::ranges::find(recurrent, 0) - recurrent.begin() + 1);
  config.set_list("attention.recurrent_layers", recurrent, MetaType::kBool);
  return [=](Importer& in) {
    in.norm_offset = 1;
    const auto import_layer = [&](bool is_recurrent) {
      in.norm("input_layernorm", "attn_norm");
      is_recurrent ? import_delta_net(in, net) : import_attention(in, attention);
      in.norm("post_attention_layernorm", "post_attention_norm");
      feed_forward(in);
    };
    in.decoder([&](int64_t layer) { import_layer(recurrent[layer] != 0); });
    if (in.has("mtp.fc.weight")) import_predictor(in, recurrent, import_layer);
  };
}

int64_t lfm2_width(const Section& top) {
  int64_t width = top.size(top.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size");
  if (!top.flag("block_auto_adjust_ff_dim", true)) return width;
  width = 2 * width / 3;
  const Section defaulted = top.with_defaults(R"({"block_ffn_dim_multiplier": 1})");
  if (!defaulted.has("block_ffn_dim_multiplier")) return width;
  const double factor = std::min(defaulted.positive("block_ffn_dim_multiplier"), 1e6);
  const int64_t multiple = top.size("block_multiple_of", 256);
  return (static_cast<int64_t>(factor * static_cast<double>(width)) + multiple - 1) / multiple *
         multiple;
}

// GGUF has one bias for the sum of the two scaled terms.
void import_residual_scales(Importer& in, const std::string& module, const std::string& block) {
  const Shape shape{in.hidden};
  const SourceTensor update_scale = in.take(module + ".hidden_states_scale", shape);
  const SourceTensor stream_scale = in.take(module + ".residual_scale", shape);
  const std::vector<float> update_factors = update_scale.values();
  const std::vector<float> stream_factors = stream_scale.values();
  const std::vector<float> update_bias = in.take(module + ".hidden_states_bias", shape).values();
  std::vector<float> bias = in.take(module + ".residual_bias", shape).values();
  for (size_t i = 0; i < bias.size(); ++i)
    bias[i] = update_bias[i] * update_factors[i] + bias[i] * stream_factors[i];
  in.put(block + "_res_scale_hs.weight", update_scale);
  in.put(block + "_resid_scale.weight", stream_scale);
  in.put(block + "_resid_scale.bias", float_tensor(std::move(bias), shape));
}

void import_convolved_attention(Importer& in, const Attention& attention) {
  const std::string module = "self_attn.qkv_proj.";
  const int64_t size = attention.head_width;
  const int64_t keys = attention.kv_heads * size;
  const int64_t channels = attention.heads * size + keys;
  in.linear(module + "q_proj", "attn_q", {attention.heads * size, in.hidden});
  in.linear(module + "k_proj", "attn_k", {keys, in.hidden});
  in.put("attn_v.weight",
         stack_rows({in.take_matrix(module + "v_proj_current", {keys / 2, in.hidden}),
                     in.take_matrix(module + "v_proj_delayed", {keys / 2, in.hidden})},
                    {keys, in.hidden}));
  in.put("ssm_conv1d.weight", take_taps(in, module + "conv_qk_depthwise", channels, 2));
  in.copy(module + "conv_qk_depthwise.bias", "ssm_conv1d.bias", {channels});
  const Shape by_tap{2, channels / size, size, size};
  const auto tap_first = [each = channels * size](int64_t i) { return i % each * 2 + i / each; };
  const SourceTensor mixing = in.take(module + "conv_qk_grouped.weight", {channels, size, 2});
  in.put("cca_conv_grp.weight", as_f32(pick_elements(mixing, by_tap, tap_first), by_tap));
  in.copy(module + "conv_qk_grouped.bias", "cca_conv_grp.bias", {channels});
  in.copy("self_attn.qk_norm.temp", "cca_temp.weight", {attention.kv_heads});
  in.linear("self_attn.o_proj", "attn_output", {in.hidden, attention.heads * size});
}

void import_router_network(Importer& in, int64_t width, int64_t classes, bool carries_state) {
  in.linear("mlp.gate.down_proj", "ffn_gate_inp", {width, in.hidden}, true);
  if (carries_state) in.copy("mlp.gate.router_states_scale", "ffn_router_eda.weight", {width});
  in.norm("mlp.gate.router_mlp.norm", "ffn_router_norm", width);
  in.linear("mlp.gate.router_mlp.fc1", "ffn_router_fc1", {width, width}, true);
  in.linear("mlp.gate.router_mlp.fc2", "ffn_router_fc2", {width, width}, true);
  in.linear("mlp.gate.router_mlp.out_proj", "ffn_router_out", {classes, width});
  in.copy("mlp.gate.balancing_biases", "exp_probs_b.bias", {classes});
}

}  // namespace

TensorImport qwen35(const Section& top, Config& config) {
  const int64_t width = config.set_count("feed_forward_length", top.size("intermediate_size"));
  return qwen35_with(top, config, [=](Importer& in) { import_feed_forward(in, "mlp", width); });
}

TensorImport qwen35moe(const Section& top, Config& config) {
  const Experts experts = read_experts(top, config, "num_experts", "moe_intermediate_size");
  const int64_t shared = config.set_count("expert_shared_feed_forward_length",
                                          top.size("shared_expert_intermediate_size"));
  return qwen35_with(top, config, [=](Importer& in) {
    import_router(in, "mlp.gate", experts.count);
    import_experts(in, "mlp.experts", experts);
    in.put("ffn_gate_inp_shexp.weight",
           as_f32(in.take("mlp.shared_expert_gate.weight", {1, in.hidden}), {in.hidden}));
    import_feed_forward(in, "mlp.shared_expert", shared, false, "_shexp");
  });
}

TensorImport lfm2(const Section& top, Config& config) {
  read_shape(top, config, {.epsilon = "norm_eps", .default_epsilon = 1e-5});
  if (top.has("tie_embedding")) config.tied = top.flag("tie_embedding");
  const Attention attention = read_attention(top, config);
  read_rope(top, rope_section(top), config, attention.head_width);
  const int64_t width = config.set_count("feed_forward_length", lfm2_width(top));
  const int64_t taps = config.set_count("shortconv.l_cache", top.size("conv_L_cache", 3));
  const bool bias = top.flag("conv_bias");

  MetaValue::Integers kv_heads = read_layer_types(top, config, "conv", "full_attention", 1);
  const bool by_index = !top.has("layer_types") && top.has("full_attn_idxs");
  for (int64_t i = 0; i < config.layers; ++i) {
    const bool attends =
        by_index ? std::ranges::count(top.numbers("full_attn_idxs"), i) != 0 : kv_heads[i] == 0;
    kv_heads[i] = attends ? attention.kv_heads : 0;
  }
  config.set_list("attention.head_count_kv", kv_heads);
  return [=](Importer& in) {
    const auto layer = [&](int64_t index) {
      in.norm("operator_norm", "attn_norm");
      if (kv_heads[index] != 0) {
        import_attention(in, attention, "out_proj");
        in.norm("self_attn.q_layernorm", "attn_q_norm", attention.head_width);
        in.norm("self_attn.k_layernorm", "attn_k_norm", attention.head_width);
      } else {
        in.linear("conv.in_proj", "shortconv.in_proj", {3 * in.hidden, in.hidden}, bias);
        in.put("shortconv.conv.weight", take_taps(in, "conv.conv", in.hidden, taps));
        if (bias) in.copy("conv.conv.bias", "shortconv.conv.bias", {in.hidden});
        in.linear("conv.out_proj", "shortconv.out_proj", {in.hidden, in.hidden}, bias);
      }
      in.norm("ffn_norm", "ffn_norm");
      in.linear("feed_forward.w1", "ffn_gate", {width, in.hidden});
      in.linear("feed_forward.w3", "ffn_up", {width, in.hidden});
      in.linear("feed_forward.w2", "ffn_down", {in.hidden, width});
    };
    in.decoder(layer, {.last_norm = "embedding_norm", .last_norm_name = "token_embd_norm"});
  };
}

TensorImport zaya1(const Section& top, Config& config) {
  read_shape(top, config);
  require_silu(top);
  for (const char* key : {"attention_bias", "lm_head_bias"}) top.only(key, "false");
  for (const char* key : {"cca_time0", "cca_time1"}) top.only(key, "2");
  config.set_count("ssm.conv_kernel", 2);
  const Attention attention = read_attention(top, config);
  const Experts experts = read_experts(top, config, "num_experts", "moe_intermediate_size");
  const int64_t router =
      config.set_count("router_hidden_size", top.size("router_hidden_size", 256));

  const Section parameters = top.section("rope_parameters");
  if (!parameters.has("hybrid")) parameters.invalid("hybrid", "the settings of RoPE");
  const Section rope = parameters.section("hybrid");
  read_rope(top, rope, config, turned_dimensions(top, rope, attention.head_width));
  const MetaValue::Integers slides = read_layer_types(top, config, "hybrid_sliding", "hybrid", 1);
  if (std::ranges::count(slides, 1) != 0) {
    const Section sliding = parameters.section("hybrid_sliding");
    config.set_count("attention.sliding_window", top.count("sliding_window"));
    config.set_list("attention.sliding_window_pattern", slides, MetaType::kBool);
    config.set_count("rope.dimension_count_swa",
                     turned_dimensions(top, sliding, attention.head_width));
    read_window_rope(sliding, config, 1e4);
  }
  return [=](Importer& in) {
    in.decoder([&](int64_t layer) {
      in.norm("input_layernorm", "attn_norm");
      import_convolved_attention(in, attention);
      import_residual_scales(in, "post_attention_residual_scale", "attn");
      in.norm("post_attention_layernorm", "ffn_norm");
      import_router_network(in, router, experts.count + 1, layer != 0);
      import_experts(in, "mlp.experts", experts, true);
      import_residual_scales(in, "post_mlp_residual_scale", "ffn");
    });
    in.copy("model.input_hidden_states_scale", "res_scale_in.weight", {in.hidden});
    in.copy("model.input_hidden_states_bias", "res_scale_in.bias", {in.hidden});
  };
}

}  // namespace onebit::importers

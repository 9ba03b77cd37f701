// Imports ZAYA1 from transformers.

#include <algorithm>

#include "models/import/blocks.h"

namespace onebit::models::zaya1 {
namespace {

// Imports the weights of a residual add. The checkpoint adds a bias to both the block's output and
// the residual stream, and then scales each. GGUF has one bias, which is added to their sum.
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

void import_convolved_attention(Importer& in, const AttentionConfig& attention) {
  const std::string module = "self_attn.qkv_proj.";
  const int64_t size = attention.head_dim;
  const int64_t keys = attention.kv_heads * size;
  const int64_t channels = attention.heads * size + keys;
  in.linear(module + "q_proj", "attn_q", {attention.heads * size, in.hidden});
  in.linear(module + "k_proj", "attn_k", {keys, in.hidden});
  in.put("attn_v.weight",
         stack_rows({in.take_matrix(module + "v_proj_current", {keys / 2, in.hidden}),
                     in.take_matrix(module + "v_proj_delayed", {keys / 2, in.hidden})},
                    {keys, in.hidden}));
  in.put("ssm_conv1d.weight", take_conv(in, module + "conv_qk_depthwise", channels, 2));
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

TensorImport read_zaya1(const Section& top, Config& config) {
  read_shape(top, config);
  require_silu(top);
  for (const char* key : {"attention_bias", "lm_head_bias"}) top.only(key, "false");
  for (const char* key : {"cca_time0", "cca_time1"}) top.only(key, "2");
  config.set_count("ssm.conv_kernel", 2);
  const AttentionConfig attention = read_attention(top, config);
  const ExpertConfig experts = read_experts(top, config, "num_experts", "moe_intermediate_size");
  const int64_t router =
      config.set_count("router_hidden_size", top.size("router_hidden_size", 256));

  const Section parameters = top.section("rope_parameters");
  if (!parameters.has("hybrid")) parameters.invalid("hybrid", "the settings of RoPE");
  const Section rope = parameters.section("hybrid");
  read_rope(top, rope, config, read_rotary_dim(top, rope, attention.head_dim));
  const MetaValue::Integers slides = read_layer_types(top, config, "hybrid_sliding", "hybrid", 1);
  if (std::ranges::count(slides, 1) != 0) {
    const Section sliding = parameters.section("hybrid_sliding");
    config.set_count("attention.sliding_window", top.count("sliding_window"));
    config.set_list("attention.sliding_window_pattern", slides, MetaType::kBool);
    config.set_count("rope.dimension_count_swa", read_rotary_dim(top, sliding, attention.head_dim));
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
    in.copy(in.root() + "input_hidden_states_scale", "res_scale_in.weight", {in.hidden});
    in.copy(in.root() + "input_hidden_states_bias", "res_scale_in.bias", {in.hidden});
  };
}

}  // namespace

std::vector<ModelClass> classes() {
  constexpr std::string_view kDefaults = R"({"max_position_embeddings": 131072,
      "rms_norm_eps": 1e-5, "head_dim": 128, "rope_theta": 5e6})";
  return {{"ZayaForCausalLM", "zaya", "zaya1", read_zaya1, kDefaults}};
}

}  // namespace onebit::models::zaya1

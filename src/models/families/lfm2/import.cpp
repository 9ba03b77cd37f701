// Imports LFM2 and its mixture of experts from transformers.

#include <algorithm>

#include "base/memory.h"
#include "models/import/blocks.h"

namespace onebit::models::lfm2 {
namespace {

int64_t read_ffn_width(const Section& top) {
  int64_t width = top.size(top.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size");
  if (!top.flag("block_auto_adjust_ff_dim", true)) return width;
  width = 2 * width / 3;

  if (!top.has("block_ffn_dim_multiplier")) return width;
  const double factor = std::min(top.positive("block_ffn_dim_multiplier"), 1e6);
  const int64_t multiple = top.size("block_multiple_of", 256);
  return round_up(static_cast<int64_t>(factor * static_cast<double>(width)), multiple);
}

void import_dense_block(Importer& in, int64_t width) {
  in.linear("feed_forward.w1", "ffn_gate", {width, in.hidden});
  in.linear("feed_forward.w3", "ffn_up", {width, in.hidden});
  in.linear("feed_forward.w2", "ffn_down", {in.hidden, width});
}

TensorImport read_layers(const Section& top, Config& config,
                         const std::function<void(Importer&, int64_t layer)>& feed_forward) {
  read_shape(top, config, {.epsilon = "norm_eps", .default_epsilon = 1e-5});
  if (top.has("tie_embedding")) config.tied = top.flag("tie_embedding");
  const AttentionConfig attention = read_attention(top, config);
  read_rope(top, rope_section(top), config, attention.head_dim);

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
        in.norm("self_attn.q_layernorm", "attn_q_norm", attention.head_dim);
        in.norm("self_attn.k_layernorm", "attn_k_norm", attention.head_dim);
      } else {
        in.linear("conv.in_proj", "shortconv.in_proj", {3 * in.hidden, in.hidden}, bias);
        in.put("shortconv.conv.weight", take_conv(in, "conv.conv", in.hidden, taps));
        if (bias) in.copy("conv.conv.bias", "shortconv.conv.bias", {in.hidden});
        in.linear("conv.out_proj", "shortconv.out_proj", {in.hidden, in.hidden}, bias);
      }
      in.norm("ffn_norm", "ffn_norm");
      feed_forward(in, index);
    };
    in.decoder(layer, {.last_norm = "embedding_norm", .last_norm_name = "token_embd_norm"});
  };
}

TensorImport read_lfm2(const Section& top, Config& config) {
  const int64_t width = config.set_count("feed_forward_length", read_ffn_width(top));
  return read_layers(top, config, [=](Importer& in, int64_t) { import_dense_block(in, width); });
}

TensorImport read_lfm2moe(const Section& top, Config& config) {
  const int64_t width = config.set_count("feed_forward_length", top.size("intermediate_size"));
  const int64_t dense_layers =
      config.set_count("leading_dense_block_count", top.size_or_zero("num_dense_layers"));
  const ExpertConfig experts = read_experts(top, config, "num_experts", "moe_intermediate_size");
  set_sigmoid_routing(top, config);
  const bool biased = top.flag("use_expert_bias", true);
  return read_layers(top, config, [=](Importer& in, int64_t layer) {
    if (layer < dense_layers) return import_dense_block(in, width);
    import_router(in, "feed_forward.gate", experts.count);
    if (biased) in.copy("feed_forward.expert_bias", "exp_probs_b.bias", {experts.count});
    import_experts(in, "feed_forward.experts", experts);
  });
}

}  // namespace

std::vector<ModelClass> classes() {
  constexpr std::string_view kDefaults =
      R"({"max_position_embeddings": 128000, "rope_theta": 1e6, "block_ffn_dim_multiplier": 1})";
  constexpr std::string_view kMoe =
      R"({"max_position_embeddings": 128000, "rope_theta": 1e6, "num_dense_layers": 2})";
  return {{"Lfm2ForCausalLM", "lfm2", "lfm2", read_lfm2, kDefaults},
          {"Lfm2MoeForCausalLM", "lfm2_moe", "lfm2moe", read_lfm2moe, kMoe}};
}

}  // namespace onebit::models::lfm2

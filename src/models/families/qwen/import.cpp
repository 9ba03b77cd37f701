// Imports Qwen2, Qwen3, Qwen3-MoE and the text models of Qwen-VL from transformers.

#include <algorithm>

#include "models/import/blocks.h"

namespace onebit::models::qwen {
namespace {

// With use_sliding_window, the layers from `first_sliding` on have a sliding window, unless
// layer_types says which do.
DecoderConfig read_qwen(const Section& top, Config& config, int64_t first_sliding) {
  const DecoderConfig decoder = read_decoder(top, config);
  require_silu(top);
  const Section rope = rope_section(top);
  const int64_t head_dim = decoder.attention.head_dim;
  read_rope(top, rope, config, config.repacked ? read_rotary_dim(top, rope, head_dim) : head_dim);
  if (!top.flag("use_sliding_window") || !top.has("sliding_window")) {
    if (top.has("layer_types")) refuse_window(top, config);
    return decoder;
  }
  MetaValue::Integers slides =
      read_layer_types(top, config, "sliding_attention", "full_attention", 1);
  for (int64_t i = first_sliding; i < config.layers && !top.has("layer_types"); ++i) slides[i] = 1;
  if (std::ranges::count(slides, 1) != 0) {
    config.set_count("attention.sliding_window", top.count("sliding_window"));
    config.set_list("attention.sliding_window_pattern", std::move(slides), MetaType::kBool);
  }
  return decoder;
}

TensorImport read_qwen2(const Section& top, Config& config) {
  DecoderConfig decoder = read_qwen(top, config, top.size_or_zero("max_window_layers"));
  decoder.attention.qkv_bias = true;
  decoder.attention.output_bias = false;
  return pre_norm_decoder(decoder);
}

TensorImport read_qwen3(const Section& top, Config& config) {
  DecoderConfig decoder = read_qwen(top, config, top.size_or_zero("max_window_layers"));
  decoder.attention.head_norms = true;
  return pre_norm_decoder(decoder);
}

TensorImport read_qwen2vl(const Section& top, Config& config) {
  read_mrope(rope_section(top), config, {16, 24, 24}, false);
  return read_qwen2(top, config);
}

TensorImport read_qwen3vl(const Section& top, Config& config) {
  read_mrope(rope_section(top), config, {24, 20, 20}, true);
  config.set_count("n_deepstack_layers", config.deepstack_layers);
  return read_qwen3(top, config);
}

// decoder_sparse_step and mlp_only_layers make some layers dense. Those have no router.
TensorImport read_qwen3moe(const Section& top, Config& config) {
  DecoderConfig decoder = read_qwen(top, config, 0);
  decoder.attention.head_norms = true;
  const bool all_sparse =
      top.size("decoder_sparse_step", 1) == 1 && top.numbers("mlp_only_layers").empty();
  const ExpertConfig experts = read_experts(top, config, "num_experts", "moe_intermediate_size");
  config.set("expert_weights_norm", MetaValue::boolean(top.flag("norm_topk_prob")));
  return pre_norm_decoder(decoder.attention, [=](Importer& in) {
    if (!all_sparse && !in.has("mlp.gate.weight"))
      return import_feed_forward(in, "mlp", decoder.ffn);
    import_router(in, "mlp.gate", experts.count);
    import_experts(in, "mlp.experts", experts);
  });
}

}  // namespace

std::vector<ModelClass> classes() {
  constexpr std::string_view kQwen2 =
      R"({"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28})";
  constexpr std::string_view kQwen3 = R"({"max_position_embeddings": 32768, "head_dim": 128,
      "sliding_window": 4096, "max_window_layers": 28})";
  constexpr std::string_view kQwen2Vl = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-5,
      "rope_theta": 1e6, "num_key_value_heads": 8, "sliding_window": 4096, "max_window_layers": 80})";
  constexpr std::string_view kQwen3Vl =
      R"({"max_position_embeddings": 128000, "head_dim": 128, "rope_theta": 5e5})";
  return {{"Qwen2ForCausalLM", "qwen2", "qwen2", read_qwen2, kQwen2},
          {"Qwen3ForCausalLM", "qwen3", "qwen3", read_qwen3, kQwen3},
          {"Qwen3MoeForCausalLM", "qwen3_moe", "qwen3moe", read_qwen3moe, kQwen2},
          {"Qwen2VLForConditionalGeneration", "qwen2_vl", "qwen2vl", read_qwen2vl, kQwen2Vl},
          {"Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl", "qwen2vl", read_qwen2vl, kQwen2Vl},
          {"Qwen3VLForConditionalGeneration", "qwen3_vl", "qwen3vl", read_qwen3vl, kQwen3Vl}};
}

}  // namespace onebit::models::qwen

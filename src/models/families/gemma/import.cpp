// Imports Gemma 2 and Gemma 3 from transformers.

#include <algorithm>
#include <cmath>

#include "models/families/gemma/import.h"
#include "models/import/blocks.h"

namespace onebit::models::gemma {
namespace {

TensorImport read_gemma(const Section& top, Config& config, bool head_norms) {
  const MetaValue::Integers slides = read_common(top, config);
  AttentionConfig attention = read_attention(top, config);
  attention.head_norms = head_norms;
  const int64_t ffn = config.set_count("feed_forward_length", top.size("intermediate_size"));
  config.set_real("attention.scale", 1 / std::sqrt(top.positive("query_pre_attn_scalar")));
  // Gemma 3's rope_scaling amends the full layers' rope_parameters, so their base still holds.
  const Section parameters = top.section("rope_parameters").section("full_attention");
  const Section rope = rope_section(top, "full_attention");
  read_rope(top, rope, config, attention.head_dim);
  if (parameters.has("rope_theta") && !rope.has("rope_theta"))
    config.set_real("rope.freq_base", parameters.positive("rope_theta"));

  // The pattern is written as a period if it has one, because older GGUF readers take no list.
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

TensorImport read_gemma2(const Section& top, Config& config) {
  config.set_real("attn_logit_softcapping", top.positive("attn_logit_softcapping", 0));
  return read_gemma(top, config, false);
}

TensorImport read_gemma3(const Section& top, Config& config) {
  const Section sliding = top.section("rope_parameters").section("sliding_attention");
  read_window_rope(sliding, config, top.positive("rope_local_base_freq", 1e4));
  return read_gemma(top, config, true);
}

}  // namespace

MetaValue::Integers read_common(const Section& top, Config& config) {
  read_shape(top, config);
  top.only("hidden_activation", R"("gelu_pytorch_tanh")");
  config.set_real("final_logit_softcapping", top.positive("final_logit_softcapping", 0));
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

std::vector<ModelClass> classes() {
  constexpr std::string_view kGemma2 = R"({"max_position_embeddings": 8192, "head_dim": 256,
      "num_key_value_heads": 4, "sliding_window": 4096, "sliding_window_pattern": 2,
      "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50, "final_logit_softcapping": 30})";
  constexpr std::string_view kGemma3 = R"({"vocab_size": 262208, "hidden_size": 2304,
      "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
      "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
      "sliding_window": 4096, "query_pre_attn_scalar": 256, "rope_theta": 1e6})";
  return {{"Gemma2ForCausalLM", "gemma2", "gemma2", read_gemma2, kGemma2},
          {"Gemma3ForCausalLM", "gemma3_text", "gemma3", read_gemma3, kGemma3},
          {"Gemma3ForConditionalGeneration", "gemma3", "gemma3", read_gemma3, kGemma3}};
}

}  // namespace onebit::models::gemma

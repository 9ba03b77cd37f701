// Imports Llama, Mistral, Mixtral, Ministral 3 and SmolLM3 from transformers.

#include "models/blocks/reader.h"
#include "models/import/blocks.h"

namespace onebit::models::llama {
namespace {

TensorImport read_llama(const Section& top, Config& config) {
  const DecoderConfig decoder = read_silu_decoder(top, config);
  // A Q4NX folder labels Mistral as llama, so there a sliding window is allowed.
  config.repacked ? read_window(top, config) : refuse_window(top, config);
  return llama_decoder(top, decoder);
}

// Idefics3 and SmolVLM have Llama as their text model.
TensorImport read_idefics3(const Section& top, Config& config) {
  top.only("model_type", R"("llama")");
  return read_llama(top, config);
}

TensorImport read_mistral(const Section& top, Config& config) {
  const DecoderConfig decoder = read_silu_decoder(top, config);
  read_window(top, config);
  return llama_decoder(top, decoder);
}

TensorImport read_mistral3(const Section& top, Config& config) {
  if (top.text("model_type", "mistral") != "mistral") top.only("model_type", R"("ministral3")");
  const Section rope = rope_section(top);
  if (const double mscale = read_yarn_mscale(rope); mscale != 0) {
    rope.only("mscale", "1");
    config.set_real("rope.scaling.yarn_log_multiplier", mscale);
  }
  if (rope.has("llama_4_scaling_beta") && !rope.holds("llama_4_scaling_beta", "0")) {
    config.set_real("attention.temperature_scale", rope.positive("llama_4_scaling_beta"));
    config.set_count("rope.scaling.original_context_length",
                     rope.count("original_max_position_embeddings"));
  }
  return read_mistral(top, config);
}

TensorImport read_mixtral(const Section& top, Config& config) {
  DecoderConfig decoder = read_silu_decoder(top, config);
  decoder.attention.interleaved_rope = true;
  read_window(top, config);

  const ExpertConfig experts = read_experts(top, config, "num_local_experts", "intermediate_size");
  return pre_norm_decoder(decoder.attention, [=](Importer& in) {
    const std::string module = in.has("mlp.gate.weight") ? "mlp" : "block_sparse_moe";
    import_router(in, module + ".gate", experts.count);
    import_experts(in, module + ".experts", experts);
  });
}

TensorImport read_smollm3(const Section& top, Config& config) {
  const DecoderConfig decoder = read_silu_decoder(top, config);
  if (top.flag("use_sliding_window") || top.has("layer_types")) refuse_window(top, config);
  if (config.layers > 1024) top.invalid("num_hidden_layers", "at most 1024");
  // Despite its name, this list has 1 for a layer with RoPE.
  const std::vector<double> listed = top.numbers("no_rope_layers");
  if (top.has("no_rope_layers") && std::ssize(listed) < config.layers)
    top.invalid("no_rope_layers", "1 or 0 for each layer");
  const int64_t interval = top.size("no_rope_layer_interval", 4);
  MetaValue::Integers pattern;
  for (int64_t i = 0; i < config.layers; ++i)
    pattern.push_back((listed.empty() ? (i + 1) % interval != 0 : listed[i] != 0) ? 1 : 0);
  config.set_list("attention.rope_pattern", std::move(pattern), MetaType::kBool);
  return llama_decoder(top, decoder);
}

}  // namespace

MatrixOrder matrix_order(Reader& model, std::string_view name, bool peft) {
  if (!peft || !(name.ends_with(".attn_q") || name.ends_with(".attn_k"))) return {};
  const int usual =
      model.count("embedding_length", 1 << 20) / model.count("attention.head_count", 1024);
  return {.rows = interleave_rope(model.count("attention.key_length", 1024, usual))};
}

std::vector<ModelClass> classes() {
  constexpr std::string_view kMistral = R"({"vocab_size": 32000, "hidden_size": 4096,
      "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
      "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})";
  constexpr std::string_view kMixtral = R"({"max_position_embeddings": 131072,
      "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8,
      "num_experts_per_tok": 2})";
  constexpr std::string_view kMinistral = R"({"vocab_size": 131072, "hidden_size": 4096,
      "intermediate_size": 14336, "num_hidden_layers": 34, "num_attention_heads": 32,
      "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
      "rms_norm_eps": 1e-5, "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6,
      "factor": 16, "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1,
      "llama_4_scaling_beta": 0.1}})";
  constexpr std::string_view kSmol =
      R"({"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6})";
  return {{"LlamaForCausalLM", "llama", "llama", read_llama},
          {"Idefics3ForConditionalGeneration", "idefics3", "llama", read_idefics3},
          {"SmolVLMForConditionalGeneration", "smolvlm", "llama", read_idefics3},
          {"MistralForCausalLM", "mistral", "llama", read_mistral, kMistral},
          {"MixtralForCausalLM", "mixtral", "llama", read_mixtral, kMixtral},
          {"Ministral3ForCausalLM", "ministral3", "mistral3", read_mistral3, kMinistral},
          {"Mistral3ForConditionalGeneration", "mistral3", "mistral3", read_mistral3, kMistral},
          {"SmolLM3ForCausalLM", "smollm3", "smollm3", read_smollm3, kSmol}};
}

}  // namespace onebit::models::llama

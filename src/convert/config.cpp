#include "convert/config.h"

#include "base/fail.h"
#include "convert/families.h"

namespace onebit {
namespace {

using namespace importers;

constexpr std::string_view kQwen = R"({"max_position_embeddings": 32768})";
constexpr std::string_view kQwen3 = R"({"max_position_embeddings": 32768, "head_dim": 128})";
constexpr std::string_view kQwen35 = R"({"max_position_embeddings": 32768, "head_dim": 256,
    "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})";
constexpr std::string_view kMistral =
    R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
    "sliding_window": 4096})";
constexpr std::string_view kMixtral =
    R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2})";
constexpr std::string_view kMinistral =
    R"({"max_position_embeddings": 262144, "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5, "head_dim": 128})";
constexpr std::string_view kGemma2 =
    R"({"max_position_embeddings": 8192, "head_dim": 256, "sliding_window": 4096,
    "sliding_window_pattern": 2, "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50,
    "final_logit_softcapping": 30})";
// Gemma 3's multimodal configs leave out every setting that has its default.
constexpr std::string_view kGemma3 =
    R"({"max_position_embeddings": 131072, "vocab_size": 262208, "hidden_size": 2304,
    "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "sliding_window": 4096, "sliding_window_pattern": 6, "query_pre_attn_scalar": 256,
    "rope_theta": 1e6})";
constexpr std::string_view kGemma4 =
    R"({"max_position_embeddings": 131072, "head_dim": 256, "sliding_window": 512,
    "hidden_size_per_layer_input": 256, "rope_theta": 1e6})";
constexpr std::string_view kGemma4Unified = R"({"max_position_embeddings": 262144, "head_dim": 256,
    "sliding_window": 1024, "rope_theta": 1e6})";
constexpr std::string_view kDeepSeek3 =
    R"({"scoring_func": "sigmoid", "topk_method": "noaux_tc", "n_group": 8,
    "topk_group": 4, "norm_topk_prob": true, "routed_scaling_factor": 2.5, "first_k_dense_replace": 3,
    "n_shared_experts": 1, "q_lora_rank": 1536})";
constexpr std::string_view kGlmLite =
    R"({"scoring_func": "sigmoid", "topk_method": "noaux_tc", "norm_topk_prob": true,
    "routed_scaling_factor": 1.8, "first_k_dense_replace": 1, "n_shared_experts": 1, "q_lora_rank": 768,
    "rms_norm_eps": 1e-5})";

constexpr ModelClass kClasses[] = {
    {"LlamaForCausalLM", "llama", "llama", llama},
    {"MistralForCausalLM", "mistral", "llama", mistral, kMistral},
    {"MixtralForCausalLM", "mixtral", "llama", mixtral, kMixtral},
    {"Ministral3ForCausalLM", "ministral3", "mistral3", mistral, kMinistral},
    {"Mistral3ForConditionalGeneration", "mistral3", "mistral3", mistral, kMinistral},
    {"Qwen2ForCausalLM", "qwen2", "qwen2", qwen2, kQwen},
    {"Qwen3ForCausalLM", "qwen3", "qwen3", qwen3, kQwen3},
    {"Qwen3MoeForCausalLM", "qwen3_moe", "qwen3moe", qwen3moe, kQwen},
    {"Qwen3_5ForCausalLM", "qwen3_5_text", "qwen35", qwen35, kQwen35},
    {"Qwen3_5ForConditionalGeneration", "qwen3_5", "qwen35", qwen35, kQwen35},
    {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", "qwen35moe", qwen35moe, kQwen35},
    {"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", "qwen35moe", qwen35moe, kQwen35},
    {"DeepseekV2ForCausalLM", "deepseek_v2", "deepseek2", deepseek2,
     R"({"n_shared_experts": 2, "q_lora_rank": 1536})"},
    {"DeepseekV3ForCausalLM", "deepseek_v3", "deepseek2", deepseek2, kDeepSeek3},
    {"Glm4MoeLiteForCausalLM", "glm4_moe_lite", "deepseek2", deepseek2, kGlmLite},
    {"BitNetForCausalLM", "bitnet", "bitnet-b1.58", bitnet_b158,
     R"({"rope_theta": 5e5, "rms_norm_eps": 1e-5})"},
    {"BitnetForCausalLM", "llama", "bitnet", bitnet},  // 1bitLLM's
    {"MiniCPMForCausalLM", "minicpm", "minicpm", minicpm},
    {"GraniteForCausalLM", "granite", "granite", granite},
    {"GraniteMoeHybridForCausalLM", "granitemoehybrid", "granite", granite4,
     R"({"num_local_experts": 8})"},
    {"Gemma2ForCausalLM", "gemma2", "gemma2", gemma2, kGemma2},
    {"Gemma3ForCausalLM", "gemma3_text", "gemma3", gemma3, kGemma3},
    {"Gemma3ForConditionalGeneration", "gemma3", "gemma3", gemma3, kGemma3},
    {"Gemma4ForCausalLM", "gemma4_text", "gemma4", gemma4, kGemma4},
    {"Gemma4ForConditionalGeneration", "gemma4", "gemma4", gemma4, kGemma4},
    {"Gemma4UnifiedForCausalLM", "gemma4_unified_text", "gemma4", gemma4, kGemma4Unified},
    {"Gemma4UnifiedForConditionalGeneration", "gemma4_unified", "gemma4", gemma4, kGemma4Unified},
    {"Phi3ForCausalLM", "phi3", "phi3", phi3,
     R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5})"},
    {"Lfm2ForCausalLM", "lfm2", "lfm2", lfm2,
     R"({"max_position_embeddings": 128000, "rope_theta": 1e6})"},
    {"GPT2LMHeadModel", "gpt2", "gpt2", gpt2},
    {"MambaForCausalLM", "mamba", "mamba", mamba},
    {"FalconMambaForCausalLM", "falcon_mamba", "mamba", mamba},
    {"Mamba2ForCausalLM", "mamba2", "mamba2", mamba2},
    {"Zamba2ForCausalLM", "zamba2", "zamba2", zamba2,
     R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5})"},
    {"ZayaForCausalLM", "zaya", "zaya1", zaya1,
     R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 128, "rope_theta": 5e6})"},
};

// Keys that some classes, or classes that are published under their names, use to change the
// arithmetic; and the value at which each changes nothing.
constexpr std::pair<const char*, std::string_view> kNeutralValues[] = {
    {"partial_rotary_factor", "1"},
    {"embedding_multiplier", "1"},
    {"residual_multiplier", "1"},
    {"logits_scaling", "1"},
    {"logit_scale", "1"},
    {"scale_emb", "1"},
    {"weight_bits", "1"},
    {"input_bits", "8"},
    {"attn_logit_softcapping", "null"},
    {"final_logit_softcapping", "null"},
    {"attention_multiplier", "null"},
    {"clip_qkv", "null"},
    {"query_pre_attn_scalar", "null"},
    {"scale_depth", "null"},
    {"attention_chunk_size", "null"},
    {"sparse_config", "null"},
    {"quantization", "null"},
    {"compression_config", "null"},
    {"no_rope_layers", "null"},
    {"per_layer_config", "{}"},
    {"rope_interleaved", "false"},
    {"use_bidirectional_attention", "false"},
    {"is_causal", "true"},
};

const ModelClass& class_of(const Section& top) {
  const std::vector<std::string> names = top.texts("architectures");
  for (const ModelClass& each : kClasses) {
    if (names.empty() ? top.text("model_type", "") == each.model_type
                      : names.size() == 1 && names[0] == each.name) {
      return each;
    }
  }
  if (names.empty() && !top.has("model_type")) top.invalid("architectures", "the model's class");
  top.refuse(names.empty() ? "model_type" : "architectures",
             "; `onebit archs` lists those that are");
}

Ternary ternary_of(const Section& top) {
  const Section section = top.section("quantization_config");
  if (section.keys().empty()) return Ternary::kNone;
  if (section.text("quant_method", "") != "bitnet") {
    constexpr std::string_view kAdvice = "; convert the model that this one was quantised from";
    if (section.has("quant_method")) section.refuse("quant_method", kAdvice);
    top.refuse("quantization_config", kAdvice);
  }
  section.only("use_rms_norm", "false");
  if (section.text("linear_class", "bitlinear") == "bitlinear") return Ternary::kDivided;
  section.only("linear_class", R"("autobitlinear")");
  if (section.text("quantization_mode", "offline") == "offline") return Ternary::kMultiplied;
  section.only("quantization_mode", R"("online")");
  section.only("modules_to_not_convert", R"(["lm_head"])");
  return Ternary::kOnline;
}

}  // namespace

std::vector<ModelClass> model_classes() { return {std::begin(kClasses), std::end(kClasses)}; }

void Config::set(std::string_view key, MetaValue value) {
  metadata.set(fmt::format("{}.{}", model_class.architecture, key), std::move(value));
}

int64_t Config::set_count(std::string_view key, int64_t value) {
  if (value > 1 << 30)
    fail(ErrorCode::kBadInput, "config.json makes {} {}, which is over 2^30", key, value);
  set(key, MetaValue::u32(value));
  return value;
}

void Config::set_real(std::string_view key, double value) {
  set(key, MetaValue::f32(static_cast<float>(value)));
}

void Config::set_list(std::string_view key, MetaValue::Integers values, MetaType type) {
  set(key, {type, true, std::move(values)});
}

Config read_config(const std::string& path) {
  const Section top = Section::open(path);
  Config config{class_of(top)};
  const ModelClass& model_class = config.model_class;
  const Section text = (model_class.is_multimodal() ? top.section("text_config") : top)
                           .with_defaults(model_class.defaults);
  config.metadata.set("general.architecture",
                      MetaValue::string(std::string(model_class.architecture)));
  config.ternary = ternary_of(top.has("quantization_config") ? top : text);
  for (const Section& each : {text, top}) {
    if (each.has("tie_word_embeddings")) config.tied = each.flag("tie_word_embeddings");
  }
  config.import_tensors = model_class.read(text, config);
  for (const auto& [key, neutral] : kNeutralValues) {
    if (!text.was_read(key)) text.only(key, neutral);
  }
  top.only("quantization", "null");
  return config;
}

}  // namespace onebit

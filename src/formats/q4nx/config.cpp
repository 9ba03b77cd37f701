#include "formats/q4nx/config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "quant/decode.h"

namespace onebit::q4nx {
namespace {

using Json = nlohmann::json;

struct ModelType {
  std::string_view architecture;
  std::string_view name;
};

constexpr ModelType kModelTypes[] = {{"llama", "llama"},           {"qwen2", "qwen2"},
                                     {"qwen3", "qwen3"},           {"qwen3moe", "qwen3_moe"},
                                     {"qwen35moe", "qwen3_5_moe"}, {"deepseek2", "deepseek_v2"},
                                     {"minicpm", "minicpm"}};

// A GGUF key that config.json holds under another name, with the same value.
struct Setting {
  const char* key;
  const char* name;
  MetaType type = MetaType::kU32;
  std::string_view only;  // a prefix of the architectures that it applies to
};

constexpr Setting kSettings[] = {
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"context_length", "max_position_embeddings"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", MetaType::kF32},
    {"attention.sliding_window", "sliding_window", MetaType::kU32, "llama"},
    {"expert_count", "num_experts", MetaType::kU32, "qwen3"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_weights_norm", "norm_topk_prob", MetaType::kBool},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size", MetaType::kU32,
     "qwen35moe"},
    {"full_attention_interval", "full_attention_interval", MetaType::kU32, "qwen35moe"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim", MetaType::kU32, "qwen35moe"},
    {"ssm.state_size", "linear_key_head_dim", MetaType::kU32, "qwen35moe"},
    {"ssm.group_count", "linear_num_key_heads", MetaType::kU32, "qwen35moe"},
    {"ssm.time_step_rank", "linear_num_value_heads", MetaType::kU32, "qwen35moe"},
    {"expert_count", "n_routed_experts", MetaType::kU32, "deepseek2"},
    {"expert_shared_count", "n_shared_experts", MetaType::kU32, "deepseek2"},
    {"expert_weights_scale", "routed_scaling_factor", MetaType::kF32, "deepseek2"},
    {"expert_group_count", "n_group", MetaType::kU32, "deepseek2"},
    {"expert_group_used_count", "topk_group", MetaType::kU32, "deepseek2"},
    {"leading_dense_block_count", "first_k_dense_replace", MetaType::kU32, "deepseek2"},
    {"attention.q_lora_rank", "q_lora_rank", MetaType::kU32, "deepseek2"},
    {"attention.kv_lora_rank", "kv_lora_rank", MetaType::kU32, "deepseek2"},
    {"rope.dimension_count", "qk_rope_head_dim", MetaType::kU32, "deepseek2"},
    {"embedding_scale", "scale_emb", MetaType::kF32, "minicpm"}};

// The settings within config.json's rope_scaling. Here Setting::only is the type of scaling.
constexpr Setting kRopeSettings[] = {
    {"rope.scaling.factor", "factor", MetaType::kF32, "linear"},
    {"rope.scaling.factor", "factor", MetaType::kF32, "yarn"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings", MetaType::kU32,
     "yarn"},
    {"rope.scaling.yarn_beta_fast", "beta_fast", MetaType::kF32, "yarn"},
    {"rope.scaling.yarn_beta_slow", "beta_slow", MetaType::kF32, "yarn"},
    {"rope.scaling.yarn_truncate", "truncate", MetaType::kBool, "yarn"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings", MetaType::kU32,
     "longrope"},
    {"rope.scaling.attn_factor", "attention_factor", MetaType::kF32, "longrope"}};

constexpr std::pair<const char*, const char*> kLongRope[] = {
    {"rope_factors_long.weight", "long_factor"}, {"rope_factors_short.weight", "short_factor"}};

// Builds config.json, and records which GGUF keys it has expressed so that it can refuse the rest.
class ConfigWriter {
 public:
  explicit ConfigWriter(const ModelFile& model)
      : model_(model), architecture_(model.metadata.string("general.architecture").value_or("")) {
    const auto* known = std::ranges::find(kModelTypes, architecture_, &ModelType::architecture);
    if (known == std::end(kModelTypes)) {
      fail(ErrorCode::kUnsupported,
           "the architecture {} has no Q4NX form here; llama, qwen2, qwen3, qwen3moe, qwen35moe, "
           "deepseek2 and minicpm do",
           printable(architecture_));
    }
    json_ = {{"model_type", known->name},
             {"hidden_act", "silu"},
             {"onebit_q4nx_version", kConverterVersion}};
  }

  std::string write() {
    copy(kSettings, architecture_, json_);
    const int64_t hidden = count("embedding_length");
    const int64_t layers = count("block_count") - count("nextn_predict_layers");
    const int64_t heads = count("attention.head_count");
    const int64_t size = count("attention.key_length", hidden / heads);
    json_["num_hidden_layers"] = layers;
    json_["num_key_value_heads"] = count("attention.head_count_kv", heads);
    json_["vocab_size"] = model_.find("token_embd.weight")->matrix.rows;
    json_["tie_word_embeddings"] = model_.find("output.weight") == nullptr;
    if (count("expert_count") != 0) {
      if (architecture_ == "llama") refuse("expert_count");
      json_["moe_intermediate_size"] =
          count("expert_feed_forward_length", count("feed_forward_length"));
      json_.emplace("intermediate_size", json_["moe_intermediate_size"]);
    }
    const int64_t value_size = count("attention.value_length", size);
    if (architecture_ == "deepseek2") {
      json_["qk_nope_head_dim"] =
          count("attention.key_length_mla", size) - count("rope.dimension_count");
      json_["v_head_dim"] = count("attention.value_length_mla", value_size);
      if (const int64_t gating = count("expert_gating_func"))
        json_["scoring_func"] = gating == 1 ? "softmax" : "sigmoid";
    } else {
      json_["head_dim"] = size;
      const int64_t rotary_dim = count("rope.dimension_count", size);
      // Q4NX reorders the rows of whole heads in these two families.
      if (rotary_dim != size && (architecture_ == "llama" || architecture_ == "minicpm"))
        refuse("RoPE over part of each head");
      if (rotary_dim != size)
        json_["partial_rotary_factor"] =
            static_cast<double>(rotary_dim) / static_cast<double>(size);
    }
    if (architecture_ == "qwen35moe") write_hybrid(layers);
    if (architecture_ == "minicpm") {
      const double root = std::sqrt(static_cast<double>(layers));
      json_["scale_depth"] = real("residual_scale", 1.4 / root) * root;
      json_["dim_model_base"] =
          static_cast<double>(hidden) / real("logit_scale", static_cast<double>(hidden) / 256);
    }
    write_rope();
    refuse_leftovers();
    return json_.dump(2) + "\n";
  }

 private:
  std::string take(const char* key) { return *taken_.insert(architecture_ + "." + key).first; }
  double real(const char* key, double otherwise) {
    return model_.metadata.real(take(key)).value_or(otherwise);
  }

  int64_t count(const char* key, int64_t otherwise = 0) {
    const MetaValue* value = model_.metadata.find(take(key));
    if (value != nullptr && value->is_array) refuse(key);
    return model_.metadata.integer(take(key)).value_or(otherwise);
  }

  [[noreturn]] void refuse(std::string_view key) const {
    fail(ErrorCode::kUnsupported, "Q4NX cannot express this {} model's {}", architecture_,
         printable(key));
  }

  void copy(std::span<const Setting> settings, std::string_view kind, Json& to) {
    for (const Setting& setting : settings) {
      if (!kind.starts_with(setting.only) || model_.metadata.find(take(setting.key)) == nullptr)
        continue;
      if (setting.type == MetaType::kBool)
        to[setting.name] = *model_.metadata.boolean(take(setting.key));
      if (setting.type == MetaType::kF32) to[setting.name] = real(setting.key, 0);
      if (setting.type == MetaType::kU32) to[setting.name] = count(setting.key);
    }
  }

  void write_hybrid(int64_t layers) {
    const int64_t interval = count("full_attention_interval", 4);
    json_["linear_value_head_dim"] = count("ssm.inner_size") / count("ssm.time_step_rank");
    const MetaValue::Integers* listed =
        model_.metadata.integers(take("attention.recurrent_layers"));
    for (int64_t i = 0; i < layers; ++i) {
      const bool recurrent = (i + 1) % interval != 0;
      if (listed != nullptr && (listed->at(i) != 0) != recurrent)
        refuse("attention.recurrent_layers");
      json_["layer_types"].push_back(recurrent ? "linear_attention" : "full_attention");
    }
  }

  void write_rope() {
    json_["rope_theta"] = real("rope.freq_base", 10000);
    std::string kind = model_.metadata.string(take("rope.scaling.type")).value_or("linear");
    if (kind == "none" || real("rope.scaling.factor", 0) == 0) kind.clear();
    Json rope;
    if (model_.find(kLongRope[0].first) != nullptr) {
      if (!kind.empty() && real("rope.scaling.factor", 1) != 1) refuse("rope.scaling.factor");
      kind = "longrope";
      rope["attention_factor"] = 1;
      for (const auto& [tensor, name] : kLongRope)
        rope[name] = decode_matrix(model_.find(tensor)->matrix);
    }
    take("rope.scaling.original_context_length");
    if (kind.empty()) return;
    rope["rope_type"] = kind;
    copy(kRopeSettings, kind, rope);
    if (kind == "yarn") {
      // build_program() accepts a yarn_attn_factor only if it is YaRN's usual magnitude (above 1,
      // and so no extra multiplier) or its inverse (a multiplier that cancels it).
      const double multiplier = real("rope.scaling.attn_factor", 1) *
                                std::min(real("rope.scaling.yarn_attn_factor", 1), 1.0);
      if (multiplier != 1) rope["attn_factor"] = multiplier;
    }
    if (architecture_ == "deepseek2" && real("rope.scaling.yarn_log_multiplier", 0) != 0) {
      rope["mscale"] = rope["mscale_all_dim"] = 10 * real("rope.scaling.yarn_log_multiplier", 0);
    }
    json_["rope_scaling"] = rope;
  }

  // Throws for any key that config.json does not express. The model has passed build_program(), so
  // a key whose value is 0 is a feature that is switched off, and is let through.
  void refuse_leftovers() {
    for (const char* key : {"vocab_size", "rope.dimension_sections", "rope.scaling.finetuned",
                            "pooling_type", "attention.causal", "attention.layer_norm_epsilon",
                            "tensor_data_layout", "rope.section_order"}) {
      take(key);
    }
    for (const char* key : {"rope.scaling.attn_factor", "expert_weights_scale",
                            "expert_gating_func", "expert_group_count", "expert_group_used_count",
                            "embedding_scale", "logit_scale", "residual_scale"}) {
      if (model_.metadata.real(architecture_ + "." + key) == 1) take(key);
    }
    for (const auto& [key, value] : model_.metadata.entries()) {
      if (key.starts_with("prism.hadamard.")) refuse("Hadamard rotation");
      if (!key.starts_with(architecture_ + ".") || taken_.contains(key)) continue;
      const bool numeric = !value.is_array && value.type != MetaType::kString;
      if (!numeric || model_.metadata.real(key) != 0) refuse(key);
    }
  }

  const ModelFile& model_;
  const std::string architecture_;
  std::set<std::string> taken_;
  Json json_;
};

}  // namespace

bool has_form(std::string_view architecture) {
  return std::ranges::count(kModelTypes, architecture, &ModelType::architecture) != 0;
}

std::string write_config(const ModelFile& model) { return ConfigWriter(model).write(); }

}  // namespace onebit::q4nx

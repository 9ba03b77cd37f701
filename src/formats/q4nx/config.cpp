#include "formats/q4nx/config.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "quant/decode.h"

namespace onebit::q4nx {
namespace {

using Json = nlohmann::json;

// By architecture. The first for each is the one written.
constexpr std::pair<std::string_view, std::string_view> kModelTypes[] = {
    {"llama", "llama"},           {"qwen2", "qwen2"},           {"qwen3", "qwen3"},
    {"qwen3moe", "qwen3_moe"},    {"qwen35moe", "qwen3_5_moe"}, {"qwen35moe", "qwen3_5_moe_text"},
    {"deepseek2", "deepseek_v2"}, {"deepseek2", "deepseek_v3"}, {"minicpm", "minicpm"}};

// A key that config.json has under another name, with the same value.
struct Twin {
  const char* key;
  const char* name;
  MetaType type = MetaType::kU32;
  std::string_view only;  // an architecture, or the start of some
};

constexpr Twin kTwins[] = {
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

// Within rope_scaling. `only` is the kind of scaling.
constexpr Twin kRopeTwins[] = {
    {"rope.scaling.factor", "factor", MetaType::kF32, "linear"},
    {"rope.scaling.factor", "factor", MetaType::kF32, "yarn"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings", MetaType::kU32,
     "yarn"},
    {"rope.scaling.yarn_beta_fast", "beta_fast", MetaType::kF32, "yarn"},
    {"rope.scaling.yarn_beta_slow", "beta_slow", MetaType::kF32, "yarn"},
    {"rope.scaling.yarn_truncate", "truncate", MetaType::kBool, "yarn"},
    {"rope.scaling.yarn_attn_factor", "attention_factor", MetaType::kF32, "yarn"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings", MetaType::kU32,
     "longrope"},
    {"rope.scaling.attn_factor", "attention_factor", MetaType::kF32, "longrope"}};

constexpr std::pair<const char*, const char*> kLongRope[] = {
    {"rope_factors_long.weight", "long_factor"}, {"rope_factors_short.weight", "short_factor"}};

const Json& member(const Json& object, const char* name) {
  static const Json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

double number(const Json& object, const char* name, std::optional<double> otherwise = {}) {
  const Json& value = member(object, name);
  if (value.is_null() && otherwise) return *otherwise;
  if (!value.is_number() || value < 0 || value > 1e9)
    fail(ErrorCode::kBadInput, "'{}' must be a number from 0 to 1e9", name);
  return value.get<double>();
}

std::string text(const Json& object, const char* name, const std::string& otherwise = {}) {
  return member(object, name).is_string() ? member(object, name).get<std::string>() : otherwise;
}

class ConfigReader {
 public:
  explicit ConfigReader(const Json& root)
      : json_(member(root, "text_config").is_object() ? root["text_config"] : root) {
    const std::string type = text(json_, "model_type", text(root, "model_type"));
    const auto* known = std::ranges::find(kModelTypes, type,
                                          &std::pair<std::string_view, std::string_view>::second);
    if (known == std::end(kModelTypes)) {
      fail(ErrorCode::kUnsupported, "a Q4NX folder with the model_type '{}' is not supported",
           printable(type));
    }
    architecture_ = known->first;
    const double version = number(root, "onebit_q4nx_version", 0);
    if (version > kConverterVersion)
      fail(ErrorCode::kUnsupported, "it was written by a newer onebit");
    config_.ours = version > 0;
  }

  Config read() {
    if (const std::string activation = text(json_, "hidden_act", "silu"); activation != "silu") {
      fail(ErrorCode::kUnsupported, "'hidden_act' is '{}', and only 'silu' is supported",
           printable(activation));
    }
    if (member(json_, "use_sliding_window") == true)
      fail(ErrorCode::kUnsupported, "'use_sliding_window' is not supported");
    config_.metadata.set("general.architecture", MetaValue::string(architecture_));
    const double hidden = number(json_, "hidden_size");
    const double layers = number(json_, "num_hidden_layers");
    const double heads = std::max(1.0, number(json_, "num_attention_heads"));
    set_count("block_count", layers);
    set_count("vocab_size", number(json_, "vocab_size"));
    set_count("attention.head_count_kv", heads);
    if (architecture_ == "qwen35moe") {
      set_count("full_attention_interval", 4);
      set_count("ssm.inner_size",
                number(json_, "linear_num_value_heads") * number(json_, "linear_value_head_dim"));
    }
    copy(kTwins, architecture_, json_);
    const bool modern = member(json_, "rope_parameters").is_object();
    const Json& rope = member(json_, modern ? "rope_parameters" : "rope_scaling");
    double turned = 0;
    if (architecture_ == "deepseek2") {
      turned = read_deepseek();
    } else {
      const double size = number(json_, "head_dim", hidden / heads);
      turned = std::round(
          size * number(rope, "partial_rotary_factor", number(json_, "partial_rotary_factor", 1)));
      if (turned != size && (architecture_ == "llama" || architecture_ == "minicpm")) {
        fail(ErrorCode::kUnsupported,
             "Q4NX has no order of rows for RoPE over part of a Llama's head");
      }
      set_count("attention.key_length", size);
      set_count("attention.value_length", size);
      set_count("rope.dimension_count", turned);
    }
    if (architecture_ == "minicpm") {
      set_real("residual_scale",
               number(json_, "scale_depth", 1.4) / std::sqrt(std::max(1.0, layers)));
      set_real("logit_scale", hidden / std::max(1e-9, number(json_, "dim_model_base", 256)));
    }
    read_rope(rope, turned);
    return std::move(config_);
  }

 private:
  void set(const char* key, MetaValue value) {
    config_.metadata.set(architecture_ + "." + key, std::move(value));
  }
  void set_count(const char* key, double value) {
    set(key, MetaValue::u32(static_cast<uint32_t>(std::min(value, 1e9))));
  }
  void set_real(const char* key, double value) {
    set(key, MetaValue::f32(static_cast<float>(value)));
  }

  void copy(std::span<const Twin> twins, std::string_view kind, const Json& from) {
    for (const Twin& twin : twins) {
      if (!kind.starts_with(twin.only) || member(from, twin.name).is_null()) continue;
      if (twin.type == MetaType::kBool)
        set(twin.key, MetaValue::boolean(member(from, twin.name) == true));
      if (twin.type == MetaType::kF32) set_real(twin.key, number(from, twin.name));
      if (twin.type == MetaType::kU32) set_count(twin.key, number(from, twin.name));
    }
  }

  double read_deepseek() {
    const double turned = number(json_, "qk_rope_head_dim");
    set_count("attention.key_length_mla", number(json_, "qk_nope_head_dim") + turned);
    set_count("attention.value_length_mla", number(json_, "v_head_dim"));
    const std::string scoring = text(json_, "scoring_func");
    if (!scoring.empty())
      set_count("expert_gating_func", scoring == "softmax" ? 1 : scoring == "sigmoid" ? 2 : 3);
    return turned;
  }

  void read_rope(const Json& rope, double turned) {
    const double base = number(rope, "rope_theta", number(json_, "rope_theta", 10000));
    set_real("rope.freq_base", base);
    const std::string kind = text(rope, "rope_type", text(rope, "type", "default"));
    if (kind == "default") return;
    if (kind == "llama3")
      return read_llama3(rope, base, static_cast<int>(std::min(turned, 1024.0)));
    set("rope.scaling.type",
        MetaValue::string(kind));  // the program refuses one that it does not know
    copy(kRopeTwins, kind, rope);
    if (rope.contains("mscale_all_dim"))
      set_real("rope.scaling.yarn_log_multiplier", 0.1 * number(rope, "mscale_all_dim"));
    if (kind != "longrope") return;
    for (const auto& [tensor, name] : kLongRope) {
      for (const Json& factor : member(rope, name)) {
        if (!factor.is_number()) fail(ErrorCode::kBadInput, "'{}' must be a list of numbers", name);
        config_.vectors[tensor].push_back(
            static_cast<float>(std::clamp(factor.get<double>(), 0.0, 1e9)));
      }
    }
    const double original = number(rope, "original_max_position_embeddings", 0);
    const double ratio = number(json_, "max_position_embeddings") / std::max(1.0, original);
    if (!rope.contains("attention_factor") && original > 1 && ratio > 1) {
      set_real("rope.scaling.attn_factor", std::sqrt(1 + std::log(ratio) / std::log(original)));
    }
  }

  // Pairs that turn seldom over the original context are slowed by the whole factor, and those that
  // turn often are not.
  void read_llama3(const Json& rope, double base, int turned) {
    const double factor = std::max(1.0, number(rope, "factor"));
    const double low = number(rope, "low_freq_factor", 1);
    const double span = std::max(1e-9, number(rope, "high_freq_factor", 4) - low);
    const double context = number(rope, "original_max_position_embeddings", 8192);
    for (int i = 0; i < turned; i += 2) {
      const double turns =
          context * std::pow(std::max(1.0, base), -1.0 * i / turned) / (2 * std::numbers::pi);
      const double kept = std::clamp((turns - low) / span, 0.0, 1.0);
      config_.vectors["rope_freqs.weight"].push_back(
          static_cast<float>(1 / ((1 - kept) / factor + kept)));
    }
  }

  const Json& json_;
  std::string architecture_;
  Config config_;
};

// It remembers the keys that it has expressed, so that any other can be refused.
class ConfigWriter {
 public:
  explicit ConfigWriter(const ModelFile& model)
      : model_(model), architecture_(model.metadata.string("general.architecture").value_or("")) {
    const auto* known = std::ranges::find(kModelTypes, architecture_,
                                          &std::pair<std::string_view, std::string_view>::first);
    if (known == std::end(kModelTypes)) {
      fail(ErrorCode::kUnsupported,
           "the architecture {} has no Q4NX form here; llama, qwen2, qwen3, qwen3moe, qwen35moe, "
           "deepseek2 and minicpm "
           "do",
           printable(architecture_));
    }
    json_ = {{"model_type", known->second},
             {"hidden_act", "silu"},
             {"onebit_q4nx_version", kConverterVersion}};
  }

  std::string write() {
    copy(kTwins, architecture_, json_);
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
      const int64_t turned = count("rope.dimension_count", size);
      if (turned != size)
        json_["partial_rotary_factor"] = static_cast<double>(turned) / static_cast<double>(size);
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

  void copy(std::span<const Twin> twins, std::string_view kind, Json& to) {
    for (const Twin& twin : twins) {
      if (!kind.starts_with(twin.only) || model_.metadata.find(take(twin.key)) == nullptr) continue;
      if (twin.type == MetaType::kBool) to[twin.name] = *model_.metadata.boolean(take(twin.key));
      if (twin.type == MetaType::kF32) to[twin.name] = real(twin.key, 0);
      if (twin.type == MetaType::kU32) to[twin.name] = count(twin.key);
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
    copy(kRopeTwins, kind, rope);
    if (architecture_ == "deepseek2" && real("rope.scaling.yarn_log_multiplier", 0) != 0) {
      rope["mscale"] = rope["mscale_all_dim"] = 10 * real("rope.scaling.yarn_log_multiplier", 0);
    }
    json_["rope_scaling"] = rope;
  }

  // The program has built, so a key that is 0 is one that is switched off.
  void refuse_leftovers() {
    for (const char* key :
         {"vocab_size", "rope.dimension_sections", "rope.scaling.finetuned", "pooling_type",
          "attention.causal", "attention.layer_norm_epsilon", "tensor_data_layout"}) {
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

Config read_config(std::string_view text) {
  Json root;
  try {
    root = Json::parse(text);
  } catch (const Json::exception& error) {
    fail(ErrorCode::kBadInput, "it is not valid JSON: {}", printable(error.what(), 240));
  }
  if (!root.is_object()) fail(ErrorCode::kBadInput, "it does not hold a JSON object");
  return ConfigReader(root).read();
}

std::string write_config(const ModelFile& model) { return ConfigWriter(model).write(); }

}  // namespace onebit::q4nx

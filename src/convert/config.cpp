#include "convert/config.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"

namespace onebit {
namespace {

using Json = nlohmann::json;

constexpr Family kFamilies[] = {
    {.class_name = "LlamaForCausalLM", .model_type = "llama", .architecture = "llama", .adjacent_rope = true},
    {.class_name = "Qwen2ForCausalLM",
     .model_type = "qwen2",
     .architecture = "qwen2",
     .qkv_bias = true,
     .context = 32768},
    {.class_name = "Qwen3ForCausalLM",
     .model_type = "qwen3",
     .architecture = "qwen3",
     .qk_norm = true,
     .context = 32768,
     .head_width = 128},
    {.class_name = "BitNetForCausalLM",
     .model_type = "bitnet",
     .architecture = "bitnet-b1.58",
     .activation = "relu2",
     .attention_sub_norm = "self_attn.attn_sub_norm",
     .ffn_sub_norm = "mlp.ffn_sub_norm",
     .rope_base = 5e5,
     .epsilon = 1e-5},
    {.class_name = "BitnetForCausalLM",  // 1bitLLM's
     .model_type = "llama",
     .architecture = "bitnet",
     .always_ternary = true,
     .attention_sub_norm = "self_attn.inner_attn_ln",
     .ffn_sub_norm = "mlp.ffn_layernorm"},
};

constexpr size_t kMaxBytes = size_t{1} << 20;
constexpr int kMaxDepth = 32;
constexpr int64_t kMaxCount = int64_t{1} << 30;

// One JSON object of the config. A key whose value is null counts as absent.
class Section {
 public:
  Section(const Json& json, const std::string& path, std::string prefix = "")
      : json_(json), path_(path), prefix_(std::move(prefix)) {}

  const Json& json() const { return json_; }

  const Json* find(const std::string& key) const {
    const auto found = json_.find(key);
    return found == json_.end() || found->is_null() ? nullptr : &*found;
  }

  // Empty if absent.
  Section section(const std::string& key) const {
    static const Json kEmpty = Json::object();
    const Json* value = find(key);
    if (value != nullptr && !value->is_object()) invalid(key, "an object");
    return {value != nullptr ? *value : kEmpty, path_, prefix_ + key + "."};
  }

  // The getters need the key to be present if they have no fallback.

  double positive(const std::string& key, std::optional<double> fallback = {}) const {
    const Json* value = find(key);
    if (value == nullptr && fallback) return *fallback;
    const double number = value != nullptr && value->is_number() ? value->get<double>() : 0;
    if (number < 1e-30 || number > 1e30) invalid(key, "a positive number");
    return number;
  }

  int64_t count(const std::string& key, std::optional<double> fallback = {}) const {
    const double number = positive(key, fallback);
    if (number != std::floor(number) || number < 1 || number > kMaxCount) invalid(key, "a whole number up to 2^30");
    return static_cast<int64_t>(number);
  }

  bool flag(const std::string& key) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_boolean()) invalid(key, "true or false");
    return value != nullptr && value->get<bool>();
  }

  std::string text(const std::string& key, std::string_view fallback) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_string()) invalid(key, "a string");
    return value != nullptr ? value->get<std::string>() : std::string(fallback);
  }

  // Refuses any value but the one that changes nothing.
  void only(const std::string& key, const Json& neutral) const {
    if (const Json* value = find(key); value != nullptr && *value != neutral) refuse(key);
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view advice = "") const {
    fail(ErrorCode::kUnsupported, "{}: {}{} is {}, which is not implemented{}", path_, prefix_, printable(key),
         shown(key), advice);
  }

  [[noreturn]] void invalid(const std::string& key, std::string_view wanted) const {
    fail(ErrorCode::kBadInput, "{}: {}{} is {}; it must be {}", path_, prefix_, key, shown(key), wanted);
  }

 private:
  std::string shown(const std::string& key) const {
    return find(key) != nullptr ? printable(find(key)->dump()) : "missing";
  }

  const Json& json_;
  const std::string& path_;
  std::string prefix_;
};

Json parse(const std::string& path) {
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) fail(ErrorCode::kBadInput, "{} is nested more than {} deep", path, kMaxDepth);
    return true;
  };
  try {
    Json json = Json::parse(read_text_file(path, kMaxBytes), limit_depth);
    if (!json.is_object()) fail(ErrorCode::kBadInput, "{} is not a JSON object", path);
    return json;
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    fail(ErrorCode::kBadInput, "{} is not valid JSON: {}", path, printable(what.substr(what.find(' ') + 1), 200));
  }
}

const Family& family_of(const Section& top) {
  const Json* classes = top.find("architectures");
  std::string known;
  for (const Family& family : kFamilies) {
    if (classes != nullptr ? *classes == Json::array({family.class_name})
                           : top.text("model_type", "") == family.model_type) {
      return family;
    }
    known += fmt::format("{} {}", known.empty() ? "; these are:" : ",", family.class_name);
  }
  if (classes == nullptr && top.find("model_type") == nullptr) top.invalid("architectures", "the model's class");
  top.refuse(classes != nullptr ? "architectures" : "model_type", known);
}

// Keys that these classes, or classes that are published under their names, use to change the arithmetic.
void refuse_other_arithmetic(const Section& top, const Config& config) {
  if (config.family->activation != "silu" || top.text("hidden_act", "") != "swish") {
    top.only("hidden_act", config.family->activation);
  }
  for (const char* key : {"partial_rotary_factor", "embedding_multiplier", "residual_multiplier", "logits_scaling",
                          "logit_scale", "scale_emb", "weight_bits"}) {
    top.only(key, 1);
  }
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping", "attention_multiplier", "clip_qkv",
                          "query_pre_attn_scalar", "scale_depth", "attention_chunk_size", "quantization",
                          "compression_config", "no_rope_layers"}) {
    top.only(key, nullptr);
  }
  top.only("per_layer_config", Json::object());
  top.only("rope_interleaved", false);
  top.only("is_causal", true);
  top.only("input_bits", 8);
}

void refuse_sliding_window(const Section& top, const Config& config, int64_t context) {
  if (const Json* types = top.find("layer_types")) {
    for (const Json& type : *types) {
      if (type != "full_attention")
        top.refuse("layer_types", ": every layer must be full_attention, with no sliding window");
    }
    return;
  }
  if (top.find("sliding_window") == nullptr && !top.flag("use_sliding_window")) return;
  if (config.family->model_type.starts_with("qwen")) {
    const Json* first_layer = top.find("max_window_layers");
    if (!top.flag("use_sliding_window") || (first_layer != nullptr ? *first_layer : Json(28)) >= config.layers) return;
    top.refuse("use_sliding_window");
  }
  if (top.count("sliding_window") < context) top.refuse("sliding_window");
}

Ternary ternary_of(const Section& top, const Family& family) {
  const Section section = top.section("quantization_config");
  if (section.json().empty()) return family.always_ternary ? Ternary::kOnline : Ternary::kNone;
  if (section.text("quant_method", "") != "bitnet") {
    constexpr std::string_view kAdvice = "; convert the model that this one was quantised from";
    if (section.find("quant_method") != nullptr) section.refuse("quant_method", kAdvice);
    top.refuse("quantization_config", kAdvice);
  }
  section.only("use_rms_norm", false);
  if (section.text("linear_class", "bitlinear") == "bitlinear") return Ternary::kDivided;
  section.only("linear_class", "autobitlinear");
  if (section.text("quantization_mode", "offline") == "offline") return Ternary::kMultiplied;
  section.only("quantization_mode", "online");
  section.only("modules_to_not_convert", Json::array({"lm_head"}));
  return Ternary::kOnline;
}

void set(Config& config, std::string_view key, MetaValue value) {
  config.metadata.set(fmt::format("{}.{}", config.family->architecture, key), std::move(value));
}

// Long waves are slowed by `factor`, short ones are kept, and those between are blended.
std::vector<float> llama3_factors(const Section& rope, int64_t head_width, double base, int64_t original_context) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high < low) rope.invalid("high_freq_factor", "at least low_freq_factor");
  std::vector<float> factors;
  for (int64_t i = 0; i < head_width; i += 2) {
    const double wavelength = 2 * std::numbers::pi * std::pow(base, static_cast<double>(i) / head_width);
    const double turns = original_context / wavelength;
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    factors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return factors;
}

// GGUF readers run YaRN with the paper's settings only.
void refuse_other_yarn(const Section& rope, double factor) {
  if (factor < 1) rope.refuse("factor");
  rope.only("beta_fast", 32);
  rope.only("beta_slow", 1);
  rope.only("truncate", true);
  const double usual = 1 + 0.1 * std::log(factor);
  if (std::abs(rope.positive("attention_factor", usual) - usual) > 1e-6) rope.refuse("attention_factor");
}

void read_rope(const Section& top, int64_t context, Config& config) {
  const Section rope = top.section(top.section("rope_scaling").json().empty() ? "rope_parameters" : "rope_scaling");
  const std::string type = rope.text("rope_type", rope.text("type", "default"));
  if (type != "default" && type != "linear" && type != "llama3" && type != "yarn") {
    rope.refuse(rope.find("rope_type") != nullptr ? "rope_type" : "type", "; these are: default, linear, llama3, yarn");
  }
  constexpr std::string_view kKnown[] = {"rope_type",
                                         "type",
                                         "rope_theta",
                                         "factor",
                                         "original_max_position_embeddings",
                                         "beta_fast",
                                         "beta_slow",
                                         "truncate",
                                         "low_freq_factor",
                                         "high_freq_factor",
                                         "finetuned",
                                         "attention_factor",
                                         "partial_rotary_factor"};
  for (const auto& [key, value] : rope.json().get_ref<const Json::object_t&>()) {
    if (!value.is_null() && std::ranges::find(kKnown, key) == std::end(kKnown)) rope.refuse(key);
  }
  rope.only("partial_rotary_factor", 1);

  const double base = rope.positive("rope_theta", top.positive("rope_theta", config.family->rope_base));
  set(config, "rope.freq_base", MetaValue::f32(static_cast<float>(base)));
  set(config, "rope.dimension_count", MetaValue::u32(config.head_width));
  if (type == "default") return;

  const std::string original_key = "original_max_position_embeddings";
  const int64_t original = top.count(original_key, rope.count(original_key, context));
  if (type == "llama3") {
    if (config.family->architecture != "llama") rope.refuse("rope_type", " outside the llama family");
    config.rope_factors = llama3_factors(rope, config.head_width, base, original);
    return;
  }
  const double factor =
      type == "yarn" ? rope.positive("factor", static_cast<double>(context) / original) : rope.positive("factor");
  set(config, "rope.scaling.type", MetaValue::string(type));
  set(config, "rope.scaling.factor", MetaValue::f32(static_cast<float>(factor)));
  if (type == "yarn") {
    refuse_other_yarn(rope, factor);
    set(config, "rope.scaling.original_context_length", MetaValue::u32(original));
  }
}

void read_sizes(const Section& top, Config& config) {
  config.layers = top.count("num_hidden_layers");
  config.hidden = top.count("hidden_size");
  config.ffn = top.count("intermediate_size");
  config.vocabulary = top.count("vocab_size");
  config.heads = top.count("num_attention_heads");
  config.kv_heads = top.count("num_key_value_heads", config.heads);
  const int64_t usual = config.family->head_width != 0 ? config.family->head_width : config.hidden / config.heads;
  config.head_width = top.count("head_dim", usual);
  if (config.heads % config.kv_heads != 0) top.invalid("num_key_value_heads", "a divisor of num_attention_heads");
  if (config.head_width % 2 != 0 || config.head_width > 4096) top.invalid("head_dim", "even and at most 4096");

  set(config, "block_count", MetaValue::u32(config.layers));
  set(config, "embedding_length", MetaValue::u32(config.hidden));
  set(config, "feed_forward_length", MetaValue::u32(config.ffn));
  set(config, "vocab_size", MetaValue::u32(config.vocabulary));
  set(config, "attention.head_count", MetaValue::u32(config.heads));
  set(config, "attention.head_count_kv", MetaValue::u32(config.kv_heads));
  set(config, "attention.key_length", MetaValue::u32(config.head_width));
  set(config, "attention.value_length", MetaValue::u32(config.head_width));
}

}  // namespace

Config read_config(const std::string& path) {
  const Json json = parse(path);
  const Section top(json, path);
  const Family& family = family_of(top);
  Config config{&family};
  config.metadata.set("general.architecture", MetaValue::string(std::string(family.architecture)));
  config.ternary = ternary_of(top, family);
  read_sizes(top, config);
  config.attention_bias = !family.qkv_bias && top.flag("attention_bias");
  config.ffn_bias = family.architecture == "llama" && top.flag("mlp_bias");
  if (top.find("tie_word_embeddings") != nullptr) config.tied = top.flag("tie_word_embeddings");

  const int64_t context = top.count("max_position_embeddings", family.context);
  const auto epsilon = static_cast<float>(top.positive("rms_norm_eps", family.epsilon));
  set(config, "context_length", MetaValue::u32(context));
  set(config, "attention.layer_norm_rms_epsilon", MetaValue::f32(epsilon));
  refuse_other_arithmetic(top, config);
  refuse_sliding_window(top, config, context);
  read_rope(top, context, config);
  return config;
}

}  // namespace onebit

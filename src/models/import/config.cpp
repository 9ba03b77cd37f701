#include "models/import/config.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/fail.h"
#include "models/family.h"

namespace onebit::models {
namespace {

// Settings that change the arithmetic in some classes, or in custom code that is published under
// their names, each with the value at which it changes nothing.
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

const ModelClass* class_of_type(std::string_view model_type) {
  const auto found = std::ranges::find(model_classes(), model_type, &ModelClass::model_type);
  return found != model_classes().end() ? &*found : nullptr;
}

// Returns a class's lower-case name without its head: "qwen3" for Qwen3ForCausalLM and Qwen3Model.
// Returns an empty string for any other head, such as a classifier.
std::string class_stem(std::string_view name) {
  for (const std::string_view head :
       {"ForCausalLM", "ForConditionalGeneration", "LMHeadModel", "TextModel", "Model"}) {
    if (!name.ends_with(head)) continue;
    std::string stem(name.substr(0, name.size() - head.size()));
    for (char& c : stem) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return stem;
  }
  return {};
}

// Finds the model's class. transformers goes by model_type alone, but here the class's name must
// agree, because custom code with other arithmetic is often published under the model_type that it
// derives from.
const ModelClass& class_of(const Section& top) {
  const std::vector<std::string> names = top.texts("architectures");
  const ModelClass* by_type = class_of_type(top.text("model_type", ""));
  if (by_type != nullptr && (names.empty() || by_type->encoder)) return *by_type;
  if (names.size() == 1) {
    const auto by_name = std::ranges::find(model_classes(), names[0], &ModelClass::name);
    if (by_name != model_classes().end()) return *by_name;
    if (by_type != nullptr && class_stem(names[0]) == class_stem(by_type->name)) return *by_type;
  }
  if (names.empty() && !top.has("model_type")) top.invalid("architectures", "the model's class");
  top.refuse(names.empty() ? "model_type" : "architectures",
             "; `onebit archs` lists those that are");
}

// Returns the text model's settings, with its class's defaults. A multimodal config nests them in
// text_config.
Section text_settings(const Section& top, const ModelClass& model_class) {
  if (!top.has("text_config")) return top.with_defaults(model_class.defaults);
  const Section text = top.section("text_config");
  const ModelClass* text_class = class_of_type(text.text("model_type", ""));
  return text.with_defaults((text_class != nullptr ? *text_class : model_class).defaults);
}

// transformers would apply a PEFT adapter that lies in the model's folder, so ignoring one would
// give another model.
void refuse_adapter(const std::filesystem::path& folder) {
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return std::filesystem::exists(folder / name, ignored);
  };
  if (has("adapter_config.json") &&
      (has("adapter_model.safetensors") || has("adapter_model.bin"))) {
    fail(ErrorCode::kUnsupported,
         "{} holds a PEFT adapter: name a base model that has no adapter_config.json, and give "
         "this folder to --lora",
         folder.string());
  }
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

void Config::set_architecture(std::string_view name) {
  model_class.architecture = name;
  metadata.set("general.architecture", MetaValue::string(std::string(name)));
}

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

Config read_config(const Section& top, bool repacked) {
  Config config{class_of(top), repacked};
  const ModelClass& model_class = config.model_class;
  const Section text = text_settings(top, model_class);
  config.set_architecture(model_class.architecture);
  config.ternary = ternary_of(top.has("quantization_config") ? top : text);
  for (const Section& each : {text, top}) {
    if (each.has("tie_word_embeddings")) config.tied = each.flag("tie_word_embeddings");
  }
  if (top.text("model_type", "").starts_with("qwen3_vl")) {
    const Section vision =
        top.section("vision_config").with_defaults(R"({"deepstack_visual_indexes": [8, 16, 24]})");
    config.deepstack_layers = std::ssize(vision.numbers("deepstack_visual_indexes"));
  }
  config.import_tensors = model_class.read(text, config);
  for (const auto& [key, neutral] : kNeutralValues) {
    if (!text.was_read(key)) text.only(key, neutral);
  }
  top.only("quantization", "null");
  return config;
}

Config read_config(const std::string& path) {
  refuse_adapter(std::filesystem::path(path).parent_path());
  return read_config(Section::open(path));
}

bool is_encoder_config(const std::string& path) {
  try {
    return class_of(Section::open(path)).encoder;
  } catch (const Error&) {
    return false;  // read_config reports the error
  }
}

}  // namespace onebit::models

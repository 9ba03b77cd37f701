#include "models/import/checkpoint.h"

#include <cstdint>
#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "models/import/importer.h"
#include "tokenizer/tokenizer_json.h"

namespace onebit::models {
namespace {

constexpr size_t kMaxSettingsBytes = size_t{8} << 20;

// Returns GGUF's pooling_type. Older files have a flag for each mode in place of pooling_mode.
int64_t read_pooling(const Section& pooling) {
  std::vector<std::string> modes = pooling.texts("pooling_mode");
  for (const std::string name : {"cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens",
                                 "weightedmean_tokens", "lasttoken"}) {
    if (pooling.flag("pooling_mode_" + name)) modes.push_back(name);
  }
  std::string mode;
  for (const std::string& each : modes) mode += (mode.empty() ? "" : " and ") + each;
  if (!pooling.flag("include_prompt", true))
    pooling.refuse("include_prompt", ": pooling without the prompt");
  if (mode == "mean" || mode == "mean_tokens") return 1;
  if (mode == "cls" || mode == "cls_token") return 2;
  if (mode == "lasttoken") return 3;
  fail(ErrorCode::kUnsupported, "pooling by '{}' is not implemented", printable(mode));
}

void read_modules(const std::string& folder, const JsonField& modules, Config& config) {
  for (const JsonField& module : modules) {
    const std::string& type = module["type"].text();
    if (type.ends_with(".Transformer") || type.ends_with(".Normalize")) continue;
    if (!type.ends_with(".Pooling")) Section(module).refuse("type");
    const std::string name = module["path"].text() + "/config.json";
    const std::string path = fmt::format("{}/{}", folder, name);
    if (std::error_code ignored;
        name.find("..") != std::string::npos || !std::filesystem::exists(path, ignored)) {
      fail(ErrorCode::kNotFound, "{}: {}, which says how the model pools, is missing", folder,
           printable(name));
    }
    config.set_count("pooling_type", read_pooling(Section::open(path)));
  }
}

void read_prompts(const std::string& folder, Config& config) {
  const Section settings = Section::open_optional(folder + "/config_sentence_transformers.json");
  if (!settings.text("default_prompt_name", "").empty()) settings.refuse("default_prompt_name");
  settings.only("truncate_dim", "null");
  for (const auto& [name, key] :
       {std::pair("query", "onebit.query_prefix"), std::pair("passage", "onebit.document_prefix"),
        std::pair("document", "onebit.document_prefix")}) {
    const std::string prompt = settings.section("prompts").text(name, "");
    if (!prompt.empty()) config.set(key, MetaValue::string(prompt));
  }
}

// Reads sentence-transformers' input settings. onebit.window gets max_seq_length, the length that
// the model was tuned for, if that is less than its context.
void read_input_settings(const std::string& folder, Config& config) {
  const Section settings = Section::open_optional(folder + "/sentence_bert_config.json");
  const JsonField tokenizer_config =
      JsonField::open_optional(folder + "/tokenizer_config.json", kMaxSettingsBytes);
  const Section tokenizer(tokenizer_config);
  const bool lowers =
      tokenizer.flag("do_lower_case") &&
      tokenizer.text("tokenizer_class", "").find("BertTokenizer") != std::string::npos;
  if (settings.flag("do_lower_case") && !lowers)
    settings.refuse("do_lower_case", " for a cased tokenizer");
  for (const char* key : {"query_length", "document_length", "query_expansion"})
    settings.only(key, "null");
  settings.only("processing_kwargs", "{}");
  if (const Section inputs = settings.section("modality_config"); inputs.has("message"))
    inputs.refuse("message", ": embedding through the chat template");

  const JsonField limit = tokenizer_config["model_max_length"];
  const double window = settings.positive("max_seq_length", limit.real().value_or(0));
  if (window >= 1 && window < static_cast<double>(config.context))
    config.set_count("onebit.window", static_cast<int64_t>(window));
}

}  // namespace

Source open_checkpoint(const std::string& folder) {
  Config config = read_config(folder + "/config.json");
  Safetensors stored = open_safetensors(
      folder, Section::open(folder + "/config.json").text("transformers_weights", ""));
  Importer importer(folder, config, std::move(stored.tensors));
  config.import_tensors(importer);
  std::vector<SourceTensor> tensors = importer.finish();

  const JsonField modules = JsonField::open_optional(folder + "/modules.json", kMaxSettingsBytes);
  if (modules || config.model_class.encoder) {
    read_modules(folder, modules, config);
    read_prompts(folder, config);
    read_input_settings(folder, config);
  }
  import_tokenizer(folder, tensors.front().tensor.matrix.rows, config.metadata);
  import_sampling(folder, config.metadata);
  return {std::move(config.metadata), std::move(tensors), std::move(stored.files)};
}

void import_sampling(const std::string& folder, Metadata& metadata) {
  struct Setting {
    const char* name;  // the key in generation_config.json
    const char* key;   // the GGUF key, after "general.sampling."
    MetaType type = MetaType::kF32;
  };
  // The settings that llama.cpp's converter carries over. Where two give one key, the later wins.
  constexpr Setting kSettings[] = {{"sequence", "sequence", MetaType::kString},
                                   {"temperature", "temp"},
                                   {"top_k", "top_k", MetaType::kI32},
                                   {"top_p", "top_p"},
                                   {"min_p", "min_p"},
                                   {"xtc_probability", "xtc_probability"},
                                   {"xtc_threshold", "xtc_threshold"},
                                   {"penalty_last_n", "penalty_last_n", MetaType::kI32},
                                   {"repetition_penalty", "penalty_repeat"},
                                   {"penalty_repeat", "penalty_repeat"},
                                   {"mirostat", "mirostat", MetaType::kI32},
                                   {"mirostat_tau", "mirostat_tau"},
                                   {"mirostat_eta", "mirostat_eta"}};
  const JsonField settings =
      JsonField::open_optional(folder + "/generation_config.json", kMaxSettingsBytes);
  for (const auto& [name, key, type] : kSettings) {
    const JsonField field = settings[name];
    if (!field) continue;
    MetaValue value{type};
    if (type == MetaType::kString) value.items = MetaValue::Strings{field.text()};
    if (type == MetaType::kI32) value.items = MetaValue::Integers{*field.integer(-1, INT32_MAX)};
    if (type == MetaType::kF32) value.items = MetaValue::Reals{*field.number()};
    metadata.set(std::string("general.sampling.") + key, std::move(value));
  }
}

}  // namespace onebit::models

#include "hub/choose.h"

#include <array>
#include <charconv>
#include <map>

#include "hub/words.h"

namespace onebit::hub {
namespace {

// Four bits come first because an ordinary model's repository may also offer ruinous one- and
// two-bit files. The repository of a model trained at low bits has none at four, so there the
// packed file beats its wide copies.
constexpr std::array kPreference{"Q4_K_M", "Q4_K_S", "Q4_K",   "Q4_0",  "Q5_K_M", "Q5_K_S",
                                 "Q5_K",   "Q5_0",   "Q6_K",   "PQ2_0", "Q2_0",   "Q2_0_g64",
                                 "TQ2_0",  "I2_S",   "PTQ1_0", "TQ1_0", "Q1_0",   "Q8_0",
                                 "F16",    "FP16",   "BF16",   "F32"};

struct Shard {
  std::string stem;
  size_t count = 0;  // of the set; 0 for a file that stands alone
};

// `name` has no extension.
Shard parse_shard(const std::string& name) {
  const size_t of = name.rfind("-of-");
  if (of == std::string::npos || of == 0) return {name};
  const size_t dash = name.find_last_not_of("0123456789", of - 1);
  size_t count = 0;
  const char* end = name.data() + name.size();
  const bool counted = std::from_chars(name.data() + of + 4, end, count).ptr == end && count > 0;
  if (!counted || dash == std::string::npos || dash + 1 == of || name[dash] != '-') return {name};
  return {name.substr(0, dash), count};
}

// "Q2_0" is a tag of "a-Q2_0" and "a_q2_0-mtp", but not of "a-PQ2_0" or "a-Q2_0_g64".
bool has_tag(std::string_view stem, std::string_view tag) {
  const std::string name = "/" + upper(stem) + "/";
  const std::string wanted = upper(tag);
  for (size_t at = name.find(wanted, 1); at != std::string::npos; at = name.find(wanted, at + 1)) {
    if (std::string_view("-./_").find(name[at - 1]) != std::string_view::npos &&
        std::string_view("-./").find(name[at + wanted.size()]) != std::string_view::npos) {
      return true;
    }
  }
  return false;
}

// Of the matching models: a whole one, then the shortest name (variants add words), then the fewest
// files.
template <class Predicate>
const GgufModel* best(const std::vector<GgufModel>& models, Predicate matches) {
  const auto rank = [](const GgufModel& model) {
    return std::tuple(!model.whole, model.stem.size(), model.files.size());
  };
  const GgufModel* chosen = nullptr;
  for (const GgufModel& model : models) {
    if (matches(model) && (chosen == nullptr || rank(model) < rank(*chosen))) chosen = &model;
  }
  return chosen;
}

}  // namespace

std::vector<GgufModel> gguf_models(const Paths& paths) {
  constexpr std::string_view kExtension = ".gguf";
  std::map<std::pair<std::string, size_t>, Paths> sets;
  for (const std::string& path : paths) {
    if (!path.ends_with(kExtension) || upper(path).find("MMPROJ") != std::string::npos) continue;
    const Shard shard = parse_shard(path.substr(0, path.size() - kExtension.size()));
    const auto tagged = [&](const char* tag) { return has_tag(shard.stem, tag); };
    if (upper(path).find("IMATRIX") != std::string::npos &&
        std::ranges::none_of(kPreference, tagged))
      continue;
    sets[{shard.stem, shard.count}].push_back(path);
  }
  std::vector<GgufModel> models;
  for (auto& [key, files] : sets) {
    std::ranges::sort(files);
    models.push_back({key.first, files, files.size() >= key.second});
  }
  return models;
}

const GgufModel* choose_gguf(const std::vector<GgufModel>& models, std::string_view quant) {
  const auto by_tag = [&](std::string_view tag) {
    return best(models, [&](const GgufModel& model) { return has_tag(model.stem, tag); });
  };
  if (quant.empty()) {
    for (const char* tag : kPreference) {
      if (const GgufModel* model = by_tag(tag); model != nullptr && model->whole) return model;
    }
    return models.size() == 1 ? models.data() : nullptr;
  }
  if (quant.ends_with(".gguf")) {
    const auto named = [&](const std::string& path) {
      return ("/" + path).ends_with("/" + std::string(quant));
    };
    return best(models,
                [&](const GgufModel& model) { return std::ranges::any_of(model.files, named); });
  }
  const GgufModel* model = by_tag(quant);
  return model != nullptr ? model
                          : by_tag(std::string(quant) + "_M");  // llama.cpp's Q4_K is Q4_K_M
}

std::string quant_of(const std::vector<GgufModel>& models, const GgufModel& model) {
  std::string last_word = model.stem.substr(model.stem.find_last_of("-./") + 1);
  const bool is_type = last_word.find('_') != std::string::npos ||
                       std::ranges::count(kPreference, upper(last_word)) > 0;
  return is_type && choose_gguf(models, last_word) == &model ? last_word : model.files.front();
}

SafetensorsModel safetensors_model(const Paths& paths) {
  constexpr std::string_view kExtension = ".safetensors";
  const auto has = [&](const char* name) { return std::ranges::find(paths, name) != paths.end(); };
  SafetensorsModel model;
  for (const char* name :
       {"config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
        "chat_template.jinja", "chat_template.json", "tokenizer.json", "hadamard_packing.json",
        "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json",
        "1_Pooling/config.json"}) {
    if (has(name)) model.files.emplace_back(name);
  }
  if (has("model.safetensors")) {
    model.files.emplace_back("model.safetensors");
    model.has_weights = true;
  } else {
    if (has("model.safetensors.index.json"))
      model.files.emplace_back("model.safetensors.index.json");
    std::map<size_t, size_t> found;  // by the size of the set
    for (const std::string& path : paths) {
      if (!path.ends_with(kExtension) || path.find('/') != std::string::npos ||
          path.starts_with("consolidated"))
        continue;
      const size_t count = parse_shard(path.substr(0, path.size() - kExtension.size())).count;
      if (count == 0) continue;
      model.files.push_back(path);
      ++found[count];
    }
    model.has_weights = !found.empty();
    if (!has("model.safetensors.index.json")) model.missing = "model.safetensors.index.json";
    if (std::ranges::none_of(found, [](const auto& set) { return set.second >= set.first; })) {
      model.missing = found.empty() ? "model.safetensors" : "some of its shards";
    }
  }
  for (const char* name : {"tokenizer.json", "config.json"}) {
    if (!has(name)) model.missing = name;
  }
  return model;
}

}  // namespace onebit::hub

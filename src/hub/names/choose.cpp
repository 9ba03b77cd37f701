#include "hub/names/choose.h"

#include <array>
#include <charconv>
#include <map>

#include "hub/strings.h"

namespace onebit::hub {
namespace {

// The quantisation types to choose from, best first, when the user names none. Four bits come first
// because an ordinary model's repository may also offer one- and two-bit files of poor quality. The
// repository of a model trained at low bits has none at four, so there the low-bit file comes
// before its Q8_0 and F16 copies.
constexpr std::array kPreference{
    "Q4_K_M", "Q4_K_XL",   "Q4_K_L", "Q4_K_S",  "Q4_K",    "Q4_0",     "IQ4_XS", "IQ4_NL", "Q4_1",
    "MXFP4",  "MXFP4_MOE", "Q5_K_M", "Q5_K_XL", "Q5_K_L",  "Q5_K_S",   "Q5_K",   "Q5_0",   "Q5_1",
    "Q6_K",   "Q6_K_XL",   "Q6_K_L", "PQ2_0",   "Q2_0",    "Q2_0_g64", "TQ2_0",  "I2_S",   "PTQ1_0",
    "TQ1_0",  "Q1_0",      "Q8_0",   "Q8_K_XL", "Q3_K_XL", "Q3_K_L",   "Q3_K_M", "IQ3_M",  "Q3_K_S",
    "Q3_K",   "IQ3_S",     "IQ3_XS", "IQ3_XXS", "F16",     "FP16",     "BF16",   "F32"};

// A file with one of these words in its name is a draft model for speculative decoding.
constexpr std::array kDrafterWords{"DFLASH", "DFLASH2", "DSPARK", "EAGLE3"};

// These words mark a file as a companion (a draft model, adapter or projector), but only if another
// file of the repository lacks the word. Full models have them too: every file of a repository may
// be named "x-MTP-Q4_K_M".
constexpr std::array kCompanionWords{"MTP", "DRAFT", "ASSISTANT", "LORA", "ADAPTER", "PROJECTOR"};

constexpr std::array<std::string_view, 11> kOptionalFiles{
    "generation_config.json",    "tokenizer_config.json",
    "special_tokens_map.json",   "added_tokens.json",
    "chat_template.jinja",       "chat_template.json",
    "hadamard_packing.json",     "modules.json",
    "sentence_bert_config.json", "config_sentence_transformers.json",
    "1_Pooling/config.json"};

struct Shard {
  std::string stem;
  size_t count = 0;  // the number of shards in its set; 0 for an unsplit file
};

// Splits "x-00001-of-00003", which has no extension, into "x" and 3.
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

// The path's runs of letters and digits, in upper case.
std::vector<std::string> words_of(std::string_view path) {
  std::vector<std::string> words(1);
  for (const char c : upper(path)) {
    if ((c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9')) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

bool has_word(std::string_view path, std::string_view word) {
  return std::ranges::count(words_of(path), word) > 0;
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// Whether a GGUF is an importance matrix and not a model. "x-IQ4_XS-imatrix" is a model that was
// quantised with one. "imatrix-x", "x.imatrix" and "x-BF16-imatrix" are the matrix itself, since
// types of 8 bits and up are made without one.
bool is_importance_matrix(std::string_view stem) {
  const std::string name = upper(file_name(stem));
  if (name.find("IMATRIX") == std::string::npos) return false;
  if (name.starts_with("IMATRIX") || name.ends_with(".IMATRIX")) return true;
  return std::ranges::none_of(words_of(name), [](std::string_view word) {
    if (word.starts_with("IQ") || word.starts_with("TQ")) word.remove_prefix(1);
    return word.size() >= 2 && word[0] == 'Q' && word[1] >= '1' && word[1] <= '6';
  });
}

void mark_companions(std::vector<GgufModel>& models) {
  for (GgufModel& model : models) {
    for (const char* word : kDrafterWords) {
      if (has_word(model.stem, word)) model.companion = word;
    }
    // A draft head alone is named "mtp-x", or lies in a folder "MTP".
    if (words_of(file_name(model.stem)).front() == "MTP" || upper(model.stem).starts_with("MTP/"))
      model.companion = "MTP";
  }
  for (const char* word : kCompanionWords) {
    const auto is_plain = [&](const GgufModel& model) {
      return model.companion.empty() && !has_word(model.stem, word);
    };
    if (std::ranges::none_of(models, is_plain)) continue;
    for (GgufModel& model : models) {
      if (model.companion.empty() && !is_plain(model)) model.companion = word;
    }
  }
}

// The best of the matching models: one with all its shards, then the shortest name (variants add
// words), then the fewest files.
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
    if (is_importance_matrix(shard.stem)) continue;
    sets[{shard.stem, shard.count}].push_back(path);
  }
  std::vector<GgufModel> models;
  for (auto& [key, files] : sets) {
    std::ranges::sort(files);
    models.push_back({key.first, files, files.size() >= key.second});
  }
  mark_companions(models);
  return models;
}

const GgufModel* choose_gguf(const std::vector<GgufModel>& models, std::string_view quant) {
  const auto by_tag = [&](std::string_view tag) {
    return best(models, [&](const GgufModel& model) {
      return has_tag(model.stem, tag) &&
             (model.companion.empty() || has_word(tag, model.companion));
    });
  };
  if (quant.empty()) {
    for (const char* tag : kPreference) {
      if (const GgufModel* model = by_tag(tag); model != nullptr && model->whole) return model;
    }
    const auto is_model = [](const GgufModel& model) { return model.companion.empty(); };
    return std::ranges::count_if(models, is_model) == 1 ? best(models, is_model) : nullptr;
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

Paths mmproj_files(const Paths& paths) {
  Paths found;
  for (const std::string& path : paths) {
    if (path.ends_with(".gguf") && upper(path).find("MMPROJ") != std::string::npos)
      found.push_back(path);
  }
  return found;
}

std::string choose_mmproj(const Paths& paths) {
  const Paths found = mmproj_files(paths);
  for (const char* type : {"F16", "BF16", "F32", "Q8_0"}) {
    for (const std::string& path : found) {
      if (has_tag(path.substr(0, path.rfind('.')), type)) return path;
    }
  }
  return found.empty() ? "" : found.front();
}

std::span<const std::string_view> optional_files() { return kOptionalFiles; }

SafetensorsModel safetensors_model(const Paths& paths) {
  constexpr std::string_view kExtension = ".safetensors";
  const auto has = [&](const char* name) { return std::ranges::find(paths, name) != paths.end(); };
  SafetensorsModel model;
  for (const char* name : {"config.json", "tokenizer.json"}) {
    if (has(name)) model.files.emplace_back(name);
  }
  for (const std::string& path : paths) {
    const bool named_template =
        path.starts_with("additional_chat_templates/") && path.ends_with(".jinja");
    const bool pooling = path.ends_with("_Pooling/config.json");
    const bool processor = path == "preprocessor_config.json" || path == "processor_config.json";
    if (named_template || pooling || processor || std::ranges::count(kOptionalFiles, path) > 0)
      model.files.push_back(path);
  }
  if (has("model.safetensors")) {
    model.files.emplace_back("model.safetensors");
    model.has_weights = true;
  } else {
    if (has("model.safetensors.index.json"))
      model.files.emplace_back("model.safetensors.index.json");
    std::map<size_t, size_t> found;  // shards in a set -> how many of them are here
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

#include "hub/stores/inventory.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "base/log.h"
#include "hub/digest.h"
#include "hub/names/catalogue.h"
#include "hub/stores/conversions.h"
#include "hub/stores/ollama.h"
#include "hub/stores/repo_cache.h"
#include "hub/strings.h"
#include "os/file.h"

namespace onebit::hub {
namespace {

using Kind = ModelName::Kind;

struct StoreNames {
  std::string_view name;
  std::string_view title;
};

// Indexed by Store.
constexpr std::array<StoreNames, 5> kStores{{{"huggingface", "the Hugging Face cache"},
                                             {"onebit", "onebit's cache"},
                                             {"llama.cpp", "llama.cpp's cache"},
                                             {"lmstudio", "LM Studio's store"},
                                             {"ollama", "Ollama's store"}}};

// Takes a prefix such as "ollama:" off `name`.
std::optional<Store> take_store_prefix(std::string_view& name) {
  for (size_t i = 0; i < kStores.size(); ++i) {
    const std::string prefix = fmt::format("{}:", kStores[i].name);
    if (!name.starts_with(prefix) || name.substr(prefix.size()) == "latest") continue;
    name.remove_prefix(prefix.size());
    return static_cast<Store>(i);
  }
  return std::nullopt;
}

std::string short_name(const std::string& repo) {
  const CatalogueEntry* entry = find_by_repo(repo);
  return entry != nullptr && entry->repo == repo ? entry->name : repo;
}

// Sets the time and the digest from the file that identifies the model.
StoredModel identified_by(const fs::path& file, StoredModel model) {
  const os::FileStatus status = os::status(file.string()).value_or(os::FileStatus{});
  model.modified = status.modified.seconds;
  model.digest = linked_blob(file);
  if (!is_hex(model.digest, 64)) {
    model.digest = sha256_of(fmt::format("{} {} {}.{}", file.string(), status.bytes,
                                         status.modified.seconds, status.modified.nanoseconds));
  }
  return model;
}

uint64_t total_size(const RepoCopy& copy, const Paths& files) {
  uint64_t bytes = 0;
  for (const std::string& file : files) bytes += size_or_zero(copy.path_of(file));
  return bytes;
}

StoredModel describe_gguf(const RepoCopy& copy, const std::vector<GgufModel>& models,
                          const GgufModel& gguf) {
  const fs::path first = copy.path_of(gguf.files.front());
  const bool has_repo = copy.repo.find('/') != std::string::npos;
  StoredModel model{.name = has_repo ? gguf_name(copy.repo, models, gguf) : copy.repo,
                    .kind = gguf.whole ? "gguf" : "partial",
                    .bytes = total_size(copy, gguf.files),
                    .path = gguf.whole ? first.string() : "",
                    .store = copy.store,
                    .is_companion = !gguf.companion.empty()};
  if (!gguf.whole) model.problem = printable(model.name, 400) + " lacks some of its shards";
  return identified_by(first, std::move(model));
}

std::optional<StoredModel> choose_in(const RepoCopy& copy, std::string_view quant) {
  const std::vector<GgufModel> models = gguf_models(copy.files);
  const GgufModel* model = choose_gguf(models, quant);
  if (model == nullptr || !model->whole) return std::nullopt;
  return describe_gguf(copy, models, *model);
}

// One repository of the Hugging Face cache.
class Downloaded {
 public:
  Downloaded(const Settings& settings, const std::string& repo)
      : cache_(settings, repo),
        copy_{Store::kHuggingFace, repo, cache_.snapshot(), cache_.files()},
        ggufs_(gguf_models(copy_.files)) {}

  void add_all(std::vector<StoredModel>& models) const {
    for (const GgufModel& each : ggufs_) models.push_back(gguf(each));
    if (std::optional<StoredModel> model = safetensors()) models.push_back(std::move(*model));
    if (const uint64_t bytes = cache_.partial_bytes(); bytes > 0) {
      models.push_back({.name = short_name(copy_.repo),
                        .kind = "partial",
                        .bytes = bytes,
                        .store = Store::kHuggingFace,
                        .problem = "the download of " + copy_.repo + " was interrupted"});
    }
  }

  std::optional<StoredModel> choose(std::string_view quant) const {
    if (const GgufModel* model = choose_gguf(ggufs_, quant))
      return model->whole ? std::optional(gguf(*model)) : std::nullopt;
    return quant.empty() ? safetensors() : std::nullopt;
  }

 private:
  StoredModel gguf(const GgufModel& chosen) const {
    StoredModel model = describe_gguf(copy_, ggufs_, chosen);
    model.fetched_by_onebit = std::ranges::all_of(chosen.files, [&](const std::string& file) {
      return cache_.is_own_download(copy_.path_of(file));
    });
    return model;
  }

  std::optional<StoredModel> safetensors() const {
    const SafetensorsModel model = safetensors_model(copy_.files);
    if (!model.missing.empty()) return std::nullopt;
    const fs::path weights = copy_.path_of(model.files.back());
    return identified_by(weights, {.name = short_name(copy_.repo),
                                   .kind = "safetensors",
                                   .bytes = total_size(copy_, model.files),
                                   .path = copy_.folder.string(),
                                   .store = Store::kHuggingFace,
                                   .fetched_by_onebit = cache_.is_own_download(weights)});
  }

  const RepoCache cache_;
  const RepoCopy copy_;
  const std::vector<GgufModel> ggufs_;
};

StoredModel describe_conversion(const ModelName& source, const Conversions::File& file) {
  const std::string name =
      source.kind == Kind::kRepo ? short_name(source.location) : source.location;
  return identified_by(file.path, {.name = name + ":" + file.type,
                                   .kind = "converted",
                                   .bytes = size_or_zero(file.path),
                                   .path = file.path.string(),
                                   .fetched_by_onebit = true});
}

std::optional<StoredModel> find_conversion(const Settings& settings, const ModelName& source,
                                           std::string_view type) {
  for (const Conversions::File& file : Conversions(settings, source).files()) {
    if (same_name(file.type, type)) return describe_conversion(source, file);
  }
  return std::nullopt;
}

// A folder's conversion is listed as FOLDER:TYPE. Only the text is compared, so that no name makes
// onebit look at a path.
std::optional<StoredModel> find_converted_folder(const Settings& settings, std::string_view name) {
  const size_t colon = name.rfind(':');
  for (const ModelName& source : Conversions::sources(settings)) {
    if (source.kind == Kind::kFolder && source.location == name.substr(0, colon))
      return find_conversion(settings, source, name.substr(colon + 1));
  }
  return std::nullopt;
}

}  // namespace

std::string_view store_name(Store store) { return kStores[static_cast<size_t>(store)].name; }
std::string_view store_title(Store store) { return kStores[static_cast<size_t>(store)].title; }

std::string gguf_name(const std::string& repo, const std::vector<GgufModel>& models,
                      const GgufModel& model) {
  const CatalogueEntry* entry = find_by_repo(repo);
  if (entry != nullptr && !entry->file.empty() && choose_gguf(models, entry->file) == &model)
    return short_name(repo);
  return short_name(repo) + ":" + quant_of(models, model);
}

Inventory::Inventory(Settings settings)
    : settings_(std::move(settings)),
      copies_(llama_cpp_copies(settings_)),
      ollama_(ollama_models(settings_)) {
  std::ranges::move(lm_studio_copies(settings_), std::back_inserter(copies_));
}

std::vector<StoredModel> Inventory::all() const {
  std::vector<StoredModel> models;
  for (const std::string& repo : RepoCache::stored_repos(settings_))
    Downloaded(settings_, repo).add_all(models);
  for (const ModelName& source : Conversions::sources(settings_)) {
    for (const Conversions::File& file : Conversions(settings_, source).files())
      models.push_back(describe_conversion(source, file));
  }
  for (const RepoCopy& copy : copies_) {
    const std::vector<GgufModel> ggufs = gguf_models(copy.files);
    for (const GgufModel& gguf : ggufs) {
      StoredModel model = with_unique_name(describe_gguf(copy, ggufs, gguf));
      // Of two copies in one store, only the first can be named.
      const std::optional<StoredModel> found = search(model.name);
      if (!found || found->path == model.path || model.path.empty())
        models.push_back(std::move(model));
    }
  }
  for (const StoredModel& model : ollama_) models.push_back(with_unique_name(model));
  std::ranges::stable_sort(models, {}, &StoredModel::name);
  return models;
}

std::optional<StoredModel> Inventory::find(const std::string& name) const {
  std::optional<StoredModel> model = search(name);
  if (!model && without_latest(name) != name) model = search(without_latest(name));
  return model && is_read_only(model->store) ? with_unique_name(std::move(*model)) : model;
}

std::optional<StoredModel> Inventory::find_downloaded(const ModelName& name) const {
  std::optional<StoredModel> model = Downloaded(settings_, name.location).choose(name.quant);
  return model ? model : find_conversion(settings_, name, name.quant);
}

StoredModel Inventory::with_unique_name(StoredModel model) const {
  const std::optional<StoredModel> found = search(model.name);
  if (found ? found->store != model.store : !model.path.empty())
    model.name = fmt::format("{}:{}", store_name(model.store), model.name);
  return model;
}

std::optional<StoredModel> Inventory::search(std::string_view name) const {
  const std::optional<Store> only = take_store_prefix(name);
  const auto allows = [&](Store store) { return only.value_or(store) == store; };
  const ModelName wanted = split_repo_name(name);
  // A name of the catalogue keeps its meaning, whatever another program calls by it.
  const bool is_reserved = !only && find_by_name(name) != nullptr;

  std::optional<StoredModel> model = find_repo(wanted, only);
  if (!model && allows(Store::kOnebit)) model = find_converted_folder(settings_, name);
  if (!model && allows(Store::kOllama) && !is_reserved) model = find_in_ollama(name);
  if (!model && allows(Store::kOllama) && is_repo_name(wanted.location)) {
    const std::string tag = wanted.quant.empty() ? "latest" : wanted.quant;
    model = find_in_ollama(fmt::format("hf.co/{}:{}", wanted.location, tag));
  }
  if (const CatalogueEntry* entry = find_by_ollama_name(name); !model && entry != nullptr)
    model = find_repo({Kind::kRepo, entry->repo, entry->file}, only);
  if (!model && allows(Store::kLmStudio) && !is_reserved) model = find_lm_studio_key(name);
  return model;
}

std::optional<StoredModel> Inventory::find_repo(const ModelName& name,
                                                std::optional<Store> only) const {
  std::optional<StoredModel> model;
  if (is_repo_name(name.location) && !(only && is_read_only(*only))) model = find_downloaded(name);
  for (const RepoCopy& copy : copies_) {
    if (!model && only.value_or(copy.store) == copy.store && same_name(copy.repo, name.location))
      model = choose_in(copy, name.quant);
  }
  return model;
}

std::optional<StoredModel> Inventory::find_in_ollama(std::string_view name) const {
  const std::string wanted = shortest_ollama_name(name);
  for (const StoredModel& model : ollama_) {
    if (same_name(model.name, wanted)) return model;
  }
  return std::nullopt;
}

// LM Studio calls a model by its repository, without the owner and "-GGUF", and optionally @QUANT.
std::optional<StoredModel> Inventory::find_lm_studio_key(std::string_view key) const {
  const size_t at = std::min(key.find('@'), key.size());
  for (const RepoCopy& copy : copies_) {
    const std::string repo = copy.repo.substr(copy.repo.find('/') + 1);
    const bool matches = same_name(repo, key.substr(0, at)) ||
                         same_name(repo, fmt::format("{}-GGUF", key.substr(0, at)));
    if (copy.store != Store::kLmStudio || !matches) continue;
    if (auto model = choose_in(copy, key.substr(std::min(at + 1, key.size())))) return model;
  }
  return std::nullopt;
}

}  // namespace onebit::hub

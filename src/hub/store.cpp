#include "hub/store.h"

#include "base/fail.h"
#include "base/log.h"
#include "hub/catalogue.h"
#include "hub/conversions.h"
#include "hub/repo_cache.h"
#include "hub/strings.h"

namespace onebit::hub {
namespace {

using Kind = ModelName::Kind;

uint64_t total_size(const fs::path& folder, const Paths& paths) {
  uint64_t bytes = 0;
  for (const std::string& path : paths) bytes += size_or_zero(folder / path);
  return bytes;
}

std::string short_name(const std::string& repo) {
  const CatalogueEntry* entry = find_by_repo(repo);
  return entry != nullptr && entry->repo == repo ? entry->name : repo;
}

std::string gguf_name(const std::string& repo, const std::vector<GgufModel>& models,
                      const GgufModel& model) {
  const CatalogueEntry* entry = find_by_repo(repo);
  if (entry != nullptr && entry->file == model.files.front()) return short_name(repo);
  return short_name(repo) + ":" + quant_of(models, model);
}

void add_repo(const Settings& settings, const std::string& repo, std::vector<StoredModel>& stored) {
  const RepoCache cache(settings, repo);
  const fs::path snapshot = cache.snapshot();
  const Paths paths = cache.files();
  const std::vector<GgufModel> models = gguf_models(paths);
  for (const GgufModel& model : models) {
    stored.push_back({gguf_name(repo, models, model), model.whole ? "gguf" : "partial",
                      total_size(snapshot, model.files),
                      model.whole ? (snapshot / model.files.front()).string() : ""});
  }
  if (const SafetensorsModel model = safetensors_model(paths); model.missing.empty()) {
    stored.push_back(
        {short_name(repo), "safetensors", total_size(snapshot, model.files), snapshot.string()});
  }
  if (const uint64_t bytes = cache.partial_bytes(); bytes > 0)
    stored.push_back({short_name(repo), "partial", bytes});
}

// Returns the bytes freed, and sets `found` if there was anything to remove.
uint64_t remove_conversions(const Settings& settings, const ModelName& name, bool& found) {
  const std::optional<Type> type = type_from_name(name.quant);
  if (!type && !name.quant.empty()) return 0;
  const Conversions conversions(settings, name);
  const size_t before = conversions.files().size();
  const uint64_t freed = conversions.remove(type);
  found |= conversions.files().size() < before;
  return freed;
}

// Returns the bytes freed, and sets `found` if there was anything to remove.
uint64_t remove_downloads(const Settings& settings, const ModelName& name, bool all, bool& found) {
  const RepoCache cache(settings, name.location);
  const Paths paths = cache.files_of_any_commit();
  const std::vector<GgufModel> models = gguf_models(paths);
  const SafetensorsModel safetensors = safetensors_model(paths);
  const size_t stored = models.size() + (safetensors.has_weights ? 1 : 0);

  Paths doomed;
  bool others_stay = false;
  if (name.quant.empty()) {
    if (stored > 1 && !all) {
      std::vector<std::string> names(safetensors.has_weights ? 1 : 0, "its safetensors");
      for (const GgufModel& model : models)
        names.push_back(gguf_name(name.location, models, model));
      fail(ErrorCode::kUsage, "{} has {} models stored ({}); name one, or add --all", name.location,
           stored, join(names));
    }
    if (safetensors.has_weights) doomed = safetensors.files;
    for (const GgufModel& model : models)
      doomed.insert(doomed.end(), model.files.begin(), model.files.end());
  } else {
    if (const GgufModel* model = choose_gguf(models, name.quant)) doomed = model->files;
    others_stay = stored > (doomed.empty() ? 0 : 1);
  }
  // An interrupted download is named only by its hash, so its model is unknown. It is removed with
  // the repository's last model.
  if (doomed.empty() && (others_stay || cache.partial_bytes() == 0)) return 0;
  found = true;
  return cache.remove(doomed, !others_stay);
}

// As parse_model_name, but it also knows a converted folder that has since gone.
ModelName parse_stored_name(const Settings& settings, const std::string& model) {
  const size_t colon = model.rfind(':');
  for (const ModelName& source : Conversions::sources(settings)) {
    const std::string& folder = source.location;
    if (source.kind != Kind::kFolder) continue;
    if (model == folder) return {Kind::kFolder, folder};
    if (model.substr(0, colon) == folder) return {Kind::kFolder, folder, model.substr(colon + 1)};
  }
  return parse_model_name(model);
}

}  // namespace

std::vector<StoredModel> stored_models() {
  const Settings settings = settings_from_environment();
  std::vector<StoredModel> stored;
  for (const std::string& repo : RepoCache::stored_repos(settings))
    add_repo(settings, repo, stored);
  for (const ModelName& source : Conversions::sources(settings)) {
    const std::string name =
        source.kind == Kind::kRepo ? short_name(source.location) : source.location;
    for (const Conversions::File& file : Conversions(settings, source).files()) {
      stored.push_back(
          {name + ":" + file.type, "converted", size_or_zero(file.path), file.path.string()});
    }
  }
  std::ranges::stable_sort(stored, {}, &StoredModel::name);
  return stored;
}

uint64_t remove_model(const std::string& model, bool all) {
  const Settings settings = settings_from_environment();
  ModelName name = parse_stored_name(settings, model);
  if (all) name.quant.clear();
  bool found = false;
  uint64_t freed = 0;
  if (name.kind == Kind::kRepo) freed += remove_downloads(settings, name, all, found);
  if (name.kind != Kind::kFile) freed += remove_conversions(settings, name, found);
  if (found) return freed;
  if (name.kind == Kind::kRepo)
    fail(ErrorCode::kNotFound, "{} is not stored; see `onebit list`", printable(model));
  fail(ErrorCode::kBadInput,
       "{} is a path, and onebit removes only the models that `onebit list` names",
       printable(model, 400));
}

}  // namespace onebit::hub

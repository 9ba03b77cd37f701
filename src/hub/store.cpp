#include "hub/store.h"

#include <algorithm>
#include <iterator>

#include "base/fail.h"
#include "base/log.h"
#include "hub/names/suggestion.h"
#include "hub/stores/conversions.h"
#include "hub/stores/inventory.h"
#include "hub/stores/repo_cache.h"
#include "hub/strings.h"

namespace onebit::hub {
namespace {

using Kind = ModelName::Kind;

[[noreturn]] void fail_read_only(const StoredModel& model) {
  fail(ErrorCode::kBadInput, "{} is in {}, which onebit never changes; remove it with that program",
       printable(model.name, 400), store_title(model.store));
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
  if (!others_stay) std::ranges::copy(mmproj_files(paths), std::back_inserter(doomed));
  return cache.remove(doomed,
                      others_stay ? RepoCache::Reach::kFiles : RepoCache::Reach::kFilesAndPartials);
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
  return parse_model_name(model, stored_names);
}

}  // namespace

std::vector<StoredModel> stored_models() { return Inventory(settings_from_environment()).all(); }

std::vector<std::string> stored_names() {
  std::vector<std::string> names;
  for (const StoredModel& model : stored_models()) {
    if (!model.path.empty()) names.push_back(model.name);
  }
  return names;
}

std::optional<StoredModel> find_stored_model(const std::string& name) {
  return Inventory(settings_from_environment()).find(name);
}

StoredModel require_stored_model(const std::string& name) {
  if (std::optional<StoredModel> model = find_stored_model(name)) return *model;
  if (!parse_repo_name(name))
    fail(ErrorCode::kNotFound, "{}", describe_unknown_name(name, stored_names()));
  fail(ErrorCode::kNotFound, "'{}' is not on this machine; pull it first.{}", printable(name),
       model_suggestion(name, stored_names()));
}

std::optional<StoredModel> find_in_other_stores(const std::string& model) {
  if (model.empty() || names_a_path(model) || fs::path(model).has_root_path()) return std::nullopt;
  std::optional<StoredModel> found = find_stored_model(model);
  return found && is_read_only(found->store) ? found : std::nullopt;
}

uint64_t remove_fetched_model(const std::string& name) {
  const StoredModel model = require_stored_model(name);
  if (is_read_only(model.store)) fail_read_only(model);
  if (!model.fetched_by_onebit) {
    fail(ErrorCode::kBadInput,
         "onebit has no record of downloading {}; `onebit rm` removes it all the same",
         printable(model.name, 400));
  }
  const Settings settings = settings_from_environment();
  bool found = false;
  if (model.kind == "converted")
    return remove_conversions(settings, parse_stored_name(settings, model.name), found);
  const ModelName repo = split_repo_name(model.name);
  const RepoCache cache(settings, repo.location);
  const Paths paths = cache.files();
  if (model.kind == "safetensors") {
    return cache.remove(safetensors_model(paths).files, RepoCache::Reach::kOwnDownloads) +
           remove_conversions(settings, repo, found);
  }
  const std::vector<GgufModel> models = gguf_models(paths);
  const GgufModel* chosen = choose_gguf(models, repo.quant);
  if (chosen == nullptr) return 0;
  Paths doomed = chosen->files;
  if (models.size() == 1) std::ranges::copy(mmproj_files(paths), std::back_inserter(doomed));
  return cache.remove(doomed, RepoCache::Reach::kOwnDownloads);
}

uint64_t remove_model(const std::string& model, bool all) {
  if (const std::optional<StoredModel> other = find_in_other_stores(model)) fail_read_only(*other);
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

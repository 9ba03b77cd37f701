#include "hub/resolve.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "convert/convert.h"
#include "hub/names/catalogue.h"
#include "hub/stores/conversions.h"
#include "hub/stores/inventory.h"
#include "hub/stores/partial_snapshot.h"
#include "hub/stores/repo_cache.h"
#include "hub/strings.h"
#include "models/import/config.h"
#include "os/file.h"

namespace onebit {
namespace hub {
namespace {

using Kind = ModelName::Kind;

constexpr std::string_view kOffline = "--offline or HF_HUB_OFFLINE forbids downloading";

// A model's own files on this machine.
struct Source {
  fs::path path;  // a GGUF file, or a folder
  bool safetensors = false;
};

// What to fetch of a repository.
struct Plan {
  RepoCache::Update update;
  bool safetensors = false;
};

std::optional<Type> convertible_type(std::string_view name) {
  const std::optional<Type> type = type_from_name(name);
  return type && std::ranges::count(convertible_types(), *type) > 0 ? type : std::nullopt;
}

Source local_source(const ModelName& name) {
  const fs::path path = name.location;
  if (name.kind == Kind::kFile) {
    if (path.extension() != ".safetensors") return {path};
    fail(ErrorCode::kBadInput,
         "{} is one part of a model; name its folder, which also holds config.json", name.location);
  }
  if (is_file(path / "model.q4nx")) return {path};
  std::vector<std::string> ggufs;
  for (const fs::path& child : children(path)) {
    if (child.extension() == ".safetensors") return {path, true};
    if (child.extension() == ".gguf" && ggufs.size() < 8)
      ggufs.push_back(printable(child.string(), 400));
  }
  fail(ErrorCode::kBadInput, "the folder {} holds no safetensors{}", name.location,
       ggufs.empty() ? "" : "; for a GGUF, name the file: " + join(ggufs));
}

void announce_choice(const ModelName& name, const fs::path& file) {
  if (!name.quant.ends_with(".gguf")) log_info("Using " + printable(file.filename().string(), 400));
}

std::optional<Source> stored_source(const RepoCache& cache, const ModelName& name) {
  const Paths paths = cache.files();
  const std::vector<GgufModel> models = gguf_models(paths);
  if (const GgufModel* model = choose_gguf(models, name.quant)) {
    if (!model->whole) return std::nullopt;
    return Source{cache.snapshot() / model->files.front()};
  }
  if (safetensors_model(paths).missing.empty() &&
      (name.quant.empty() || convertible_type(name.quant))) {
    return Source{cache.snapshot(), true};
  }
  return std::nullopt;
}

[[noreturn]] void fail_no_model(const ModelName& name, const std::vector<GgufModel>& models) {
  if (models.empty())
    fail(ErrorCode::kUnsupported, "{} holds neither a GGUF model nor safetensors", name.location);
  constexpr size_t kMaxShown = 40;
  std::vector<std::string> choices;
  for (size_t i = 0; i < std::min(models.size(), kMaxShown); ++i)
    choices.push_back(quant_of(models, models[i]));
  if (models.size() > kMaxShown) choices.emplace_back("...");
  fail(ErrorCode::kNotFound, "{} has no {}; after a colon, name one of: {}", name.location,
       name.quant.empty() ? "file of a preferred type" : printable(name.quant), join(choices));
}

std::vector<RemoteFile> listing_of(const Settings& settings, const ModelName& name) {
  try {
    if (!settings.offline) return list_files(settings, name.location, "main");
    fail(ErrorCode::kNotFound, "{}{}{} is not stored on this machine, and {} it", name.location,
         name.quant.empty() ? "" : ":", printable(name.quant), kOffline);
  } catch (const Error& error) {
    // If the "owner" of owner/repo is also a local folder, a mistyped path is the likelier cause.
    if (!name.may_be_path || !is_folder(fs::path(name.location).parent_path())) throw;
    fail(error.code(), "{} As a repository: {}", describe_missing_path(name.location),
         error.what());
  }
}

Paths paths_of(const std::vector<RemoteFile>& listing) {
  Paths paths;
  paths.reserve(listing.size());
  for (const RemoteFile& file : listing) paths.push_back(file.path);
  return paths;
}

// An update that stores the `chosen` files of the listing. Its commit is not set.
RepoCache::Update update_for(const std::vector<RemoteFile>& listing, const Paths& chosen) {
  RepoCache::Update update;
  for (const std::string& path : chosen) {
    const RemoteFile& file = *std::ranges::find(listing, path, &RemoteFile::path);
    if (file.hash.empty()) fail(ErrorCode::kIo, "the Hub gives no valid hash to check {} by", path);
    update.wanted.push_back(file);
  }
  // The repository's other stored models stay usable at a new commit.
  const Paths safetensors = safetensors_model(paths_of(listing)).files;
  for (const RemoteFile& file : listing) {
    if (file.path.ends_with(".gguf") || std::ranges::count(safetensors, file.path) > 0)
      update.carried.push_back(file);
  }
  for (const std::string_view path : optional_files()) {
    if (!chosen.back().ends_with(".gguf") && std::ranges::count(chosen, path) == 0)
      update.absent.emplace_back(path);
  }
  return update;
}

// With `with_tower`, a GGUF model's mmproj comes too.
Plan plan_fetch(const Settings& settings, const ModelName& name, bool with_tower) {
  const std::vector<RemoteFile> listing = listing_of(settings, name);
  const Paths paths = paths_of(listing);
  Plan plan;
  Paths chosen;
  const std::vector<GgufModel> models = gguf_models(paths);
  const SafetensorsModel safetensors = safetensors_model(paths);
  if (const GgufModel* model = choose_gguf(models, name.quant)) {
    if (!model->whole)
      fail(ErrorCode::kBadInput, "{} lacks some shards of {}", name.location, model->stem);
    announce_choice(name, model->files.front());
    chosen = model->files;
    if (std::string tower = choose_mmproj(paths);
        with_tower && model->companion.empty() && !tower.empty())
      chosen.push_back(std::move(tower));
  } else if (safetensors.has_weights &&
             (models.empty() || name.quant.empty() || convertible_type(name.quant))) {
    if (!name.quant.empty()) parse_convertible_type(name.quant);
    if (!safetensors.missing.empty()) {
      fail(ErrorCode::kUnsupported, "{} cannot be converted: it lacks {}", name.location,
           safetensors.missing);
    }

    chosen = safetensors.files;
    plan.safetensors = true;
  } else {
    fail_no_model(name, models);
  }

  plan.update = update_for(listing, chosen);
  plan.update.commit = main_commit(settings, name.location, plan.update.wanted.back());
  return plan;
}

// Fetches the small files that another program left out of the stored commit. It asks the Hub once,
// without retries, so that a machine with no network is not kept waiting.
void complete_snapshot(const Settings& settings, const RepoCache& cache, const std::string& repo,
                       const ProgressFn& progress) {
  if (is_known_complete(cache)) return;
  if (settings.offline) return check_unverified_snapshot(cache, repo, kOffline);
  const std::string commit = cache.snapshot().filename().string();
  std::vector<RemoteFile> listing;
  try {
    Settings impatient = settings;
    impatient.retry = false;
    impatient.stall_seconds = std::min(settings.stall_seconds, 10L);
    // Some mirrors list only main.
    const bool is_main = main_commit(impatient, repo, {"config.json"}) == commit;
    listing = list_files(impatient, repo, is_main ? "main" : commit);
  } catch (const Error& error) {
    return check_unverified_snapshot(cache, repo, error.what());
  }
  const SafetensorsModel model = safetensors_model(paths_of(listing));
  if (!model.missing.empty())
    fail(ErrorCode::kIo, "the Hub lists no {} in {}", model.missing, repo);
  RepoCache::Update update = update_for(listing, model.files);
  update.commit = commit;
  std::erase_if(update.wanted,
                [&](const RemoteFile& file) { return is_file(cache.snapshot() / file.path); });
  update.carried.clear();
  if (update.wanted.empty() && !os::may(os::Use::kReadAndWrite, cache.snapshot().string())) return;
  cache.fetch(update, progress);
}

// Throws if a downloaded config.json describes a model that cannot be converted. That file arrives
// first, so this saves downloading the weights.
void refuse_unconvertible(const std::string& repo, const RemoteFile& file, const fs::path& blob) {
  if (file.path != "config.json") return;
  try {
    models::read_config(blob.string());
  } catch (const Error& error) {
    std::string_view reason = error.what();
    if (reason.starts_with(blob.string())) reason.remove_prefix(blob.string().size());
    fail(error.code(), "{}/config.json{}", repo, reason);
  }
}

// Finds the model on this machine, downloading it if need be. With `refresh` it is compared with
// the Hub even if it is stored.
Source find_source(const Settings& settings, const ModelName& name, bool refresh,
                   const ProgressFn& progress) {
  if (name.kind != Kind::kRepo) return local_source(name);
  const RepoCache cache(settings, name.location);
  if (const std::optional<Source> stored = stored_source(cache, name);
      stored && (!refresh || settings.offline)) {
    if (refresh) log_info("Offline, so the stored model was not compared with the Hub's");
    if (stored->safetensors) {
      complete_snapshot(settings, cache, name.location, progress);
    } else {
      announce_choice(name, stored->path);
    }
    return *stored;
  }
  Plan plan = plan_fetch(settings, name, refresh);
  plan.update.verify_stored = refresh;
  if (!refresh) plan.update.inspect = std::bind_front(refuse_unconvertible, name.location);
  cache.fetch(plan.update, progress);
  if (plan.safetensors) return {cache.snapshot(), true};
  return {cache.snapshot() / plan.update.wanted.front().path};
}

// Q8_0 is close to the original at half its size, and TQ2_0 holds a ternary model exactly.
Type default_type(const fs::path& folder) {
  const std::string config = (folder / "config.json").string();
  return models::read_config(config).ternary == models::Ternary::kNone ? Type::kQ8_0 : Type::kTQ2_0;
}

std::string as_gguf(const Settings& settings, const ModelName& name, const Source& source,
                    const ProgressFn& progress) {
  if (!source.safetensors) return source.path.string();
  const Type type =
      name.quant.empty() ? default_type(source.path) : parse_convertible_type(name.quant);
  return Conversions(settings, name).get(source.path, type, progress).string();
}

Settings settings_for(const ResolveOptions& options) {
  Settings settings = settings_from_environment();
  settings.cancelled = options.cancelled;
  return settings;
}

// Parses a MODEL argument that is in no other program's store.
ModelName parse_argument(const std::string& model) {
  ModelName name = parse_model_name(model, stored_names);
  if (const CatalogueEntry* entry = find_by_ollama_name(model);
      entry != nullptr && name.kind == Kind::kRepo) {
    log_info(fmt::format("{} is Ollama's name for {}", model, entry->name));
  }
  return name;
}

ModelName parse_remote_name(const std::string& model) {
  ModelName name = parse_argument(model);
  if (name.kind != Kind::kRepo)
    fail(ErrorCode::kUsage, "{} is a path on this machine: there is nothing to pull", model);
  return name;
}

// The file of a MODEL argument that is in another program's store, if it is.
std::optional<std::string> path_in_other_store(const std::string& model) {
  const std::optional<StoredModel> found = find_in_other_stores(model);
  if (!found) return std::nullopt;
  std::string path = loadable_path(*found);
  log_info(fmt::format("Using {} from {}", printable(found->name, 400), store_title(found->store)));
  return path;
}

std::string pull(const Settings& settings, const ModelName& name, const ProgressFn& progress) {
  const Source source = find_source(settings, name, true, progress);
  return name.quant.empty() ? source.path.string() : as_gguf(settings, name, source, progress);
}

}  // namespace

std::string loadable_path(const StoredModel& model, const ResolveOptions& options) {
  if (model.path.empty()) fail(ErrorCode::kBadInput, "{}", model.problem);
  if (model.kind != "safetensors") return model.path;
  const Settings settings = settings_for(options);
  const ModelName name = split_repo_name(model.name);
  if (const RepoCache cache(settings, name.location); !is_known_complete(cache))
    check_unverified_snapshot(cache, name.location, "only a pull may download");
  return as_gguf(settings, name, {model.path, true}, options.progress);
}

StoredModel pull_by_name(const std::string& name, const ResolveOptions& options) {
  const Settings settings = settings_for(options);
  const Inventory inventory(settings);
  if (std::optional<StoredModel> found = inventory.find(name);
      found && is_read_only(found->store)) {
    loadable_path(*found);
    return *found;
  }
  const std::optional<ModelName> repo = parse_repo_name(name);
  if (!repo) fail(ErrorCode::kNotFound, "{}", describe_unknown_name(name, stored_names()));
  pull(settings, *repo, options.progress);
  std::optional<StoredModel> pulled = inventory.find_downloaded(*repo);
  if (!pulled) fail(ErrorCode::kIo, "{} was removed while it was pulled", printable(name));
  return *pulled;
}

}  // namespace hub

using namespace hub;

std::string resolve_model(const std::string& model, const ResolveOptions& options) {
  if (std::optional<std::string> path = path_in_other_store(model)) return *path;
  const ModelName name = parse_argument(model);
  if (name.kind == Kind::kFile) return local_source(name).path.string();
  const Settings settings = settings_for(options);
  return as_gguf(settings, name, find_source(settings, name, false, options.progress),
                 options.progress);
}

std::string pull_model(const std::string& model, const ResolveOptions& options) {
  if (std::optional<std::string> path = path_in_other_store(model)) {
    if (parse_repo_name(model)) {
      log_info(fmt::format("Nothing was downloaded. `onebit pull huggingface:{}` fetches a copy.",
                           printable(model, 400)));
    }
    return *path;
  }
  return pull(settings_for(options), parse_remote_name(model), options.progress);
}

uint64_t bytes_to_pull(const std::string& model) {
  if (path_in_other_store(model)) return 0;
  const ModelName name = parse_remote_name(model);
  const Settings settings = settings_from_environment();
  const RepoCache cache(settings, name.location);
  if (settings.offline && stored_source(cache, name)) return 0;
  return cache.bytes_missing(plan_fetch(settings, name, true).update.wanted);
}

ModelSource find_model_source(const std::string& model, const ResolveOptions& options) {
  if (std::optional<std::string> path = path_in_other_store(model)) return {*path};
  const ModelName name = parse_argument(model);
  const Source source = find_source(settings_for(options), name, false, options.progress);
  ModelSource found{source.path.string()};
  if (!source.safetensors) return found;
  if (!name.quant.empty()) found.type = parse_convertible_type(name.quant);
  if (name.kind == Kind::kRepo) found.name = fs::path(name.location).filename().string();
  return found;
}

Type parse_convertible_type(std::string_view name) {
  if (const std::optional<Type> type = convertible_type(name)) return *type;
  std::vector<std::string> names;
  for (const Type type : convertible_types()) names.emplace_back(type_info(type).name);
  fail(ErrorCode::kUsage, "cannot convert to '{}'; the types are {}", printable(name), join(names));
}

}  // namespace onebit

#include "hub/stores/conversions.h"

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "convert/convert.h"
#include "hub/digest.h"
#include "hub/stores/repo_cache.h"
#include "hub/strings.h"
#include "models/vision/import.h"
#include "os/file.h"

namespace onebit::hub {
namespace {

constexpr std::string_view kRoot = "converted-v1";
// A file in each folder of conversions that names their source: owner/repo, or the absolute path of
// a folder.
constexpr std::string_view kSourceNote = "source";

constexpr std::string_view kTower = "mmproj";  // in place of a type, in the vision tower's name

std::string short_hash(std::string_view text) { return sha256_of(text).substr(0, 16); }

// Changes whenever a file that conversion reads does. A file in the Hub's cache is known by its
// hash. For any other, the change time catches a copy that kept the old modification time.
std::string fingerprint(const fs::path& folder) {
  std::string facts = fmt::format("converter {}\n", kConverterVersion);
  std::vector<fs::path> paths;
  for (const fs::path& child : children(folder)) {
    paths.push_back(child);
    const std::string name = child.filename().string();
    if (name.ends_with("_Pooling") || name == "additional_chat_templates")
      std::ranges::copy(children(child), std::back_inserter(paths));
  }
  for (const fs::path& path : paths) {
    const fs::path extension = path.extension();
    if (extension != ".safetensors" && extension != ".json" && extension != ".jinja") continue;
    const std::optional<os::FileStatus> status = os::status(path.string());
    if (!status) continue;
    facts += fmt::format("{} {} {}.{} ", path.filename().string(), status->bytes,
                         status->modified.seconds, status->modified.nanoseconds);
    const std::string blob = linked_blob(path);
    const bool hashed = is_hex(blob, 64) || is_hex(blob, 40);
    facts +=
        hashed ? blob : fmt::format("{}.{}", status->changed.seconds, status->changed.nanoseconds);
  }
  return short_hash(facts);
}

// The folder's canonical path, which is also found for a folder that has been deleted.
std::string canonical_folder(const std::string& path) {
  const fs::path result = fs::weakly_canonical(fs::absolute(path));
  return (result.has_filename() ? result : result.parent_path()).string();
}

// Converts the checkpoint's vision tower, if it has one that is implemented. The text model serves
// without it, so a failure is only a warning.
void convert_tower(const fs::path& folder, const fs::path& output) {
  try {
    if (is_file(output) || !models::has_known_tower(folder.string())) return;
    const std::string print = fingerprint(folder);
    log_info(convert(folder.string(), output.string(), {.mmproj = true}).summary());
    if (fingerprint(folder) != print) remove_file(output);
  } catch (const Error& error) {
    log_warning(fmt::format("the vision tower was not converted: {}", error.what()));
  }
}

}  // namespace

Conversions::Conversions(const Settings& settings, const ModelName& source) : source_(source) {
  const bool local = source.kind == ModelName::Kind::kFolder;
  if (local) source_.location = canonical_folder(source.location);
  const std::string name =
      local ? "folder--" + short_hash(source_.location) : repo_folder_name(source_.location);
  folder_ = settings.onebit_cache / kRoot / name;
  lock_ = settings.onebit_cache / kRoot / ".locks" / name;
}

std::vector<ModelName> Conversions::sources(const Settings& settings) {
  std::vector<ModelName> found;
  for (const fs::path& folder : children(settings.onebit_cache / kRoot)) {
    if (!is_file(folder / kSourceNote)) continue;
    const std::string location = read_file((folder / kSourceNote).string(), 1 << 16);
    if (fs::path(location).is_absolute()) found.push_back({ModelName::Kind::kFolder, location});
    if (is_repo_name(location)) found.push_back({ModelName::Kind::kRepo, location});
  }
  return found;
}

fs::path Conversions::get(const fs::path& folder, Type type, const ProgressFn& progress) const {
  const std::string_view type_name = type_info(type).name;
  const std::string print = fingerprint(folder);
  fs::path output = folder_ / fmt::format("{}-{}.gguf", type_name, print);
  const fs::path tower = folder_ / fmt::format("{}-{}.gguf", kTower, print);
  if (is_file(output)) {
    convert_tower(folder, tower);
    return output;
  }

  const FileLock lock(lock_, FileLock::Mode::kExclusive, source_.location);
  if (is_file(output)) return output;
  for (const fs::path& path : children(folder_)) {
    if (!path.string().ends_with(print + ".gguf")) remove_file(path);
  }
  const bool local = source_.kind == ModelName::Kind::kFolder;
  write_small_file(folder_ / kSourceNote, source_.location);
  log_info(fmt::format(
      "Converting {} to {}, once{}", printable(source_.location, 400), type_name,
      source_.quant.empty() ? " (add :F16 or :Q4_K to the name for another type)" : ""));
  ConvertOptions options{.type = type};
  if (!local) options.name = fs::path(source_.location).filename().string();
  options.progress = [&](uint64_t done, uint64_t total) {
    if (progress) progress({"Converting", done, total, false});
  };
  log_info(convert(folder.string(), output.string(), options).summary());
  convert_tower(folder, tower);
  if (fingerprint(folder) != print) {
    remove_file(output);
    fail(ErrorCode::kIo, "{} changed while it was being converted; try again", folder.string());
  }
  return output;
}

std::vector<Conversions::File> Conversions::files() const {
  std::vector<File> found;
  for (const fs::path& path : children(folder_)) {
    const std::string name = path.filename().string();
    if (path.extension() == ".gguf" && !name.starts_with(kTower))
      found.push_back({name.substr(0, name.rfind('-')), path});
  }
  return found;
}

uint64_t Conversions::remove(std::optional<Type> type) const {
  if (!is_folder(folder_)) return 0;
  const FileLock lock(lock_, FileLock::Mode::kExclusive, source_.location);
  uint64_t freed = 0;
  for (const File& file : files()) {
    if (!type || file.type == type_info(*type).name) freed += remove_file(file.path);
  }
  if (files().empty()) {
    for (const fs::path& path : children(folder_)) {
      const uint64_t bytes = remove_file(path);
      if (path.extension() == ".gguf") freed += bytes;
    }
    remove_empty_folders(folder_);
  }
  return freed;
}

}  // namespace onebit::hub

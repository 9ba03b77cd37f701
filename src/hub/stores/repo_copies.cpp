#include "hub/stores/repo_copies.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/json.h"
#include "hub/stores/repo_cache.h"
#include "hub/strings.h"

namespace onebit::hub {
namespace {

constexpr size_t kMaxSettingsBytes = size_t{4} << 20;

// The repositories that a flat cache's manifest=OWNER=REPO=TAG.json files name.
std::vector<std::string> repos_with_manifests(const std::vector<fs::path>& paths) {
  constexpr std::string_view kPrefix = "manifest=";
  std::vector<std::string> repos;
  for (const fs::path& path : paths) {
    const std::string name = path.filename().string();
    if (!name.starts_with(kPrefix) || std::ranges::count(name, '=') != 3) continue;
    std::string& repo =
        repos.emplace_back(name.substr(kPrefix.size(), name.rfind('=') - kPrefix.size()));
    repo[repo.find('=')] = '/';
  }
  return repos;
}

std::string flat_prefix(std::string repo) {
  std::ranges::replace(repo, '/', '_');
  return repo + "_";
}

// The repository of OWNER_REPO_FILE, or "" if the name does not tell. Each part may itself hold
// underscores, so a file without a manifest is placed only if its repository ends in "GGUF".
std::string repo_of_flat_file(const std::string& name, const std::vector<std::string>& known) {
  std::string longest;
  for (const std::string& repo : known) {
    if (name.starts_with(flat_prefix(repo)) && repo.size() > longest.size()) longest = repo;
  }
  if (!longest.empty()) return longest;
  const size_t slash = name.find('_');
  const size_t last_word = upper(name).find("GGUF_", slash);
  if (last_word == std::string::npos) return {};
  return name.substr(0, last_word + 4).replace(slash, 1, "/");
}

void add_flat_cache(const fs::path& folder, std::vector<RepoCopy>& copies) {
  const std::vector<fs::path> paths = children(folder);
  const std::vector<std::string> known = repos_with_manifests(paths);
  std::map<std::string, Paths> by_repo;
  for (const fs::path& path : paths) {
    if (path.extension() != ".gguf" || !is_file(path)) continue;
    const std::string name = path.filename().string();
    const std::string repo = repo_of_flat_file(name, known);
    by_repo[repo].push_back(name.substr(repo.empty() ? 0 : repo.size() + 1));
  }
  for (const auto& [repo, files] : by_repo) {
    if (!repo.empty()) {
      copies.push_back({Store::kLlamaCpp, repo, folder, files, flat_prefix(repo)});
      continue;
    }
    for (const GgufModel& model : gguf_models(files))
      copies.push_back({Store::kLlamaCpp, model.stem, folder, model.files});
  }
}

// The folders that may hold LM Studio's models. Its home can move, and so can the models alone.
std::vector<fs::path> lm_studio_folders(const fs::path& home) {
  std::vector<fs::path> homes{home / ".lmstudio", home / ".cache" / "lm-studio"};
  std::vector<fs::path> folders;
  try {
    if (const fs::path pointer = home / ".lmstudio-home-pointer"; is_file(pointer))
      homes.emplace(homes.begin(), trim(read_text_file(pointer.string(), kMaxSettingsBytes)));
    for (const fs::path& each : homes) {
      if (!each.is_absolute() || !is_file(each / "settings.json")) continue;
      const JsonField chosen =
          JsonField::open((each / "settings.json").string(), kMaxSettingsBytes)["downloadsFolder"];
      if (chosen) folders.emplace_back(chosen.text());
    }
  } catch (const Error& error) {
    log_warning(fmt::format("only LM Studio's usual folders are searched: {}", error.what()));
  }
  for (const fs::path& each : homes) folders.push_back(each / "models");
  return folders;
}

// Leaves out those that are relative or absent, and all but the first name for one folder.
std::vector<fs::path> distinct_folders(const std::vector<fs::path>& candidates) {
  std::vector<fs::path> folders;
  for (const fs::path& path : candidates) {
    const auto is_same = [&](const fs::path& other) { return same_folder(path, other); };
    if (path.is_absolute() && is_folder(path) && std::ranges::none_of(folders, is_same))
      folders.push_back(path);
  }
  return folders;
}

}  // namespace

std::vector<RepoCopy> llama_cpp_copies(const Settings& settings) {
  std::vector<RepoCopy> copies;
  for (const fs::path& folder : distinct_folders(settings.llama_cpp_caches)) {
    Settings there = settings;
    there.hub_cache = folder;
    if (!same_folder(folder, settings.hub_cache)) {
      for (const std::string& repo : RepoCache::stored_repos(there)) {
        const RepoCache cache(there, repo);
        copies.push_back({Store::kLlamaCpp, repo, cache.snapshot(), cache.files()});
      }
    }
    add_flat_cache(folder, copies);
  }
  return copies;
}

std::vector<RepoCopy> lm_studio_copies(const Settings& settings) {
  std::vector<RepoCopy> copies;
  if (settings.home.empty()) return copies;
  for (const fs::path& folder : distinct_folders(lm_studio_folders(settings.home))) {
    for (const fs::path& owner : children(folder)) {
      for (const fs::path& repo : children(owner)) {
        copies.push_back({Store::kLmStudio,
                          owner.filename().string() + "/" + repo.filename().string(), repo,
                          files_under(repo)});
      }
    }
  }
  return copies;
}

}  // namespace onebit::hub

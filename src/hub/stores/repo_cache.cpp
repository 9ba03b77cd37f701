#include "hub/stores/repo_cache.h"

#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "hub/names/model_name.h"
#include "hub/remote/download.h"
#include "hub/strings.h"
#include "os/file.h"
#include "os/process.h"

namespace onebit::hub {
namespace {

constexpr std::string_view kPrefix = "models--";
// A repository's lock file. Downloads hold it shared, and removal holds it exclusively.
constexpr std::string_view kRepoLock = "onebit.lock";

// What onebit records of a blob that it has downloaded. It no longer matches once another program
// has fetched the blob again.
std::string receipt_text(const fs::path& blob) {
  const os::FileTime time = os::status(blob.string()).value_or(os::FileStatus{}).modified;
  return fmt::format("{}.{:09}\n", time.seconds, time.nanoseconds);
}

}  // namespace

std::string repo_folder_name(const std::string& repo) {
  const size_t slash = repo.find('/');
  return fmt::format("{}{}--{}", kPrefix, repo.substr(0, slash), repo.substr(slash + 1));
}

Paths files_under(const fs::path& folder) {
  Paths paths;
  for (const fs::path& child : children(folder)) {
    if (is_file(child)) paths.push_back(child.filename().string());
    if (!is_folder(child) || !linked_blob(child).empty()) continue;
    for (const std::string& path : files_under(child))
      paths.push_back(child.filename().string() + "/" + path);
  }
  return paths;
}

RepoCache::RepoCache(const Settings& settings, std::string repo)
    : settings_(settings),
      repo_(std::move(repo)),
      folder_(settings.hub_cache / repo_folder_name(repo_)),
      locks_(settings.hub_cache / ".locks" / repo_folder_name(repo_)) {}

std::vector<std::string> RepoCache::stored_repos(const Settings& settings) {
  std::vector<std::string> repos;
  for (const fs::path& folder : children(settings.hub_cache)) {
    std::string name = folder.filename().string();
    if (!name.starts_with(kPrefix)) continue;
    name.erase(0, kPrefix.size());
    if (const size_t dashes = name.find("--"); dashes != std::string::npos)
      name.replace(dashes, 2, "/");
    if (is_repo_name(name)) repos.push_back(name);
  }
  return repos;
}

fs::path RepoCache::snapshot() const {
  const fs::path ref = folder_ / "refs" / "main";
  const std::string commit(is_file(ref) && os::may(os::Use::kRead, ref.string())
                               ? trim(read_file(ref.string(), 1 << 16))
                               : "");
  return is_hex(commit, 40) ? folder_ / "snapshots" / commit : fs::path();
}

Paths RepoCache::files() const { return files_under(snapshot()); }

Paths RepoCache::files_of_any_commit() const {
  std::set<std::string> paths;
  for (const fs::path& commit : children(folder_ / "snapshots")) {
    for (const std::string& path : files_under(commit)) paths.insert(path);
  }
  return {paths.begin(), paths.end()};
}

std::optional<bool> RepoCache::has_remote_file(std::string_view path) const {
  const std::string commit = snapshot().filename().string();
  if (is_file(snapshot() / path)) return true;
  if (is_file(folder_ / ".no_exist" / commit / path)) return false;
  // huggingface_hub keeps the listing of a commit that snapshot_download has fetched from.
  const fs::path listing = folder_ / "trees" / (commit + ".json");
  if (!is_file(listing)) return std::nullopt;
  const auto tree = nlohmann::json::parse(read_file(listing.string(), 64 << 20), nullptr, false);
  if (!tree.contains("files")) return std::nullopt;
  return tree["files"].contains(path);
}

bool RepoCache::fetched_by_onebit() const { return is_file(locks_ / kRepoLock); }

bool RepoCache::is_own_download(const fs::path& entry) const {
  const std::string hash = linked_blob(entry);
  const fs::path note = receipt(hash);
  return is_file(note) && os::may(os::Use::kRead, note.string()) &&
         read_file(note.string()) == receipt_text(folder_ / "blobs" / hash);
}

uint64_t RepoCache::partial_bytes() const {
  std::set<std::string> linked;
  for (const fs::path& commit : children(folder_ / "snapshots")) {
    for (const std::string& path : files_under(commit)) linked.insert(linked_blob(commit / path));
  }
  uint64_t bytes = 0;
  for (const fs::path& path : children(folder_ / "blobs")) {
    if (!linked.contains(path.filename().string())) bytes += size_or_zero(path);
  }
  return bytes;
}

bool RepoCache::has_blob(const RemoteFile& file) const {
  return !file.hash.empty() && is_file(blob(file)) && size_or_zero(blob(file)) == file.size;
}

uint64_t RepoCache::bytes_missing(const std::vector<RemoteFile>& wanted) const {
  uint64_t bytes = 0;
  for (const RemoteFile& file : wanted) {
    if (!has_blob(file))
      bytes += file.size - std::min(file.size, size_or_zero(partial_path(blob(file))));
  }
  return bytes;
}

void RepoCache::link(const std::string& commit, const RemoteFile& file) const {
  const fs::path entry = folder_ / "snapshots" / commit / file.path;
  if (linked_blob(entry) == file.hash && is_file(entry)) return;
  make_folders(entry.parent_path());
  const std::string temporary = fmt::format("{}.{}.tmp", blob(file).string(), os::process_id());
  os::remove_file(temporary);
  if (!os::make_link(blob(file).string(),
                     blob(file).lexically_relative(entry.parent_path()).string(), temporary) ||
      !os::replace_file(temporary, entry.string())) {
    fail(ErrorCode::kIo, "cannot make the link {}: {}", entry.string(), std::strerror(errno));
  }
}

void RepoCache::fetch_blob(const Update& update, const RemoteFile& file,
                           const ProgressFn& progress) const {
  const FileLock lock(locks_ / (file.hash + ".lock"), FileLock::Mode::kExclusive, file.path);
  if (has_blob(file) && (!update.verify_stored || verify(blob(file), file, progress))) return;
  if (is_file(blob(file)))
    log_warning(fmt::format("the stored {} is damaged; fetching it again", file.path));
  remove_file(blob(file));
  download(settings_, file_url(settings_, repo_, update.commit, file.path), file, blob(file),
           progress);
  write_small_file(receipt(file.hash), receipt_text(blob(file)));
}

void RepoCache::fetch(const Update& update, const ProgressFn& progress) const {
  const FileLock in_use(locks_ / kRepoLock, FileLock::Mode::kShared, repo_);
  if (const uint64_t bytes = bytes_missing(update.wanted); bytes > 0) {
    require_space(settings_.hub_cache, bytes, repo_);
    log_info(fmt::format("Downloading {} of {}", format_bytes(bytes), repo_));
  }
  make_folders(folder_ / "blobs");
  make_folders(folder_ / "snapshots");
  for (const RemoteFile& file : update.wanted) {
    fetch_blob(update, file, progress);
    if (update.inspect) update.inspect(file, blob(file));
  }
  for (const RemoteFile& file : update.wanted) link(update.commit, file);
  for (const RemoteFile& file : update.carried) {
    if (has_blob(file)) link(update.commit, file);
  }
  for (const std::string& path : update.absent)
    write_small_file(folder_ / ".no_exist" / update.commit / path, "");
  write_small_file(folder_ / "refs" / "main", update.commit);
}

uint64_t RepoCache::remove(const Paths& paths, Reach reach) const {
  const bool partials = reach == Reach::kFilesAndPartials;
  if (!is_folder(folder_)) return 0;
  const FileLock alone(locks_ / kRepoLock, FileLock::Mode::kExclusive, repo_);
  uint64_t freed = 0;
  std::set<std::string> released;
  std::set<std::string> kept;
  for (const fs::path& commit : children(folder_ / "snapshots")) {
    for (const std::string& path : files_under(commit)) {
      const bool goes = std::ranges::find(paths, path) != paths.end() &&
                        (reach != Reach::kOwnDownloads || is_own_download(commit / path));
      (goes ? released : kept).insert(linked_blob(commit / path));
      if (goes) freed += remove_file(commit / path);
    }
  }
  for (const fs::path& path : children(folder_ / "blobs")) {
    const std::string hash = path.filename().string().substr(0, path.filename().string().find('.'));
    if (kept.contains(path.filename().string()) || !(partials || released.contains(hash))) continue;
    if (!is_hex(hash, 64) && !is_hex(hash, 40)) continue;
    // huggingface_hub may be fetching it.
    const FileLock lock(locks_ / (hash + ".lock"), FileLock::Mode::kTryExclusive, hash);
    if (!lock.held()) continue;
    if (!linked_blob(path).empty() && is_file(path)) {
      log_info(fmt::format("{} stay in the store that huggingface_hub shares among repositories",
                           format_bytes(size_or_zero(path))));
    }
    freed += remove_file(path);
    remove_file(receipt(hash));
  }
  if (kept.empty() && children(folder_ / "blobs").empty()) {
    std::error_code error;
    fs::remove_all(folder_, error);
    if (error) fail(ErrorCode::kIo, "cannot remove {}: {}", folder_.string(), error.message());
    return freed;
  }
  // huggingface_hub takes a ref to a missing snapshot for damage, so a commit's own folder stays.
  for (const fs::path& commit : children(folder_ / "snapshots")) {
    for (const fs::path& child : children(commit)) remove_empty_folders(child);
  }
  return freed;
}

}  // namespace onebit::hub

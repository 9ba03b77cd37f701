#include "rag/index/scanner.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "os/file.h"

namespace onebit::rag {
namespace {

namespace fs = std::filesystem;
using Kind = os::FileStatus::Kind;

// A file's size, mtime and ctime as text, to detect changes. Unlike mtime, ctime cannot be set
// back.
std::string stamp_of(const os::FileStatus& status) {
  return fmt::format("{} {}.{} {}.{}", status.bytes, status.modified.seconds,
                     status.modified.nanoseconds, status.changed.seconds,
                     status.changed.nanoseconds);
}

// Why an entry is left out although nothing excludes it. Empty if it is to be read.
std::string_view reason_to_skip(const std::string& leaf, Kind kind) {
  if (leaf.starts_with('.')) return "it is hidden";
  if (leaf == "node_modules" || leaf == "__pycache__")
    return "it holds dependencies or generated files";
  if (kind == Kind::kLink) return "it is a symbolic link";
  return kind != Kind::kOther ? "" : "it is not a regular file";
}

class Scanner {
 public:
  Scanner(const Store& store, const std::string& root, const std::function<void()>& poll)
      : root_(root),
        poll_(poll),
        folders_(store.folders()),
        filter_(folders_),
        unseen_(store.files_under(root)) {
    for (const std::string& file : store.database().files()) own_files_.insert(file);
  }

  Scan run() {
    if (innermost(folders_, root_) == nullptr) {
      fail(ErrorCode::kBadInput,
           "{} was removed from the index; `onebit rag index` on the command line adds it again",
           printable(root_, 300));
    }
    require_included(folders_, root_);
    walk("");
    for (auto& [path, record] : unseen_) scan_.gone.push_back(std::move(record));
    warn();
    return std::move(scan_);
  }

 private:
  std::string path_of(const std::string& name) const {
    return name.empty() ? root_ : path_prefix(root_) + name;
  }

  // For a path that the scan does not enter: keeps the indexed files at or under it from being
  // reported as gone, unless they are excluded.
  void keep(const std::string& path) {
    const auto end = unseen_.lower_bound(path_limit(path));
    for (auto file = unseen_.lower_bound(path); file != end;) {
      const bool stays =
          is_within(file->first, path) && filter_.match_path(file->first, false) == nullptr;
      file = stays ? unseen_.erase(file) : std::next(file);
    }
  }

  // Reports an entry that cannot be listed or stat'ed, and keeps its files in the index, since they
  // may still exist.
  void keep_unreadable(const std::string& name, const std::string& cause) {
    if (name.empty()) fail(ErrorCode::kIo, "cannot list {}: {}", root_, cause);
    scan_.skipped.push_back({name, "cannot look at it: " + cause});
    keep(path_of(name));
  }

  // Keeps the files of indexed folders at or under `path`. The walk skips a folder such as
  // ".notes", but the user may have indexed it by name.
  void keep_named_folders(const std::string& path) {
    for (const Folder& folder : folders_) {
      if (is_within(folder.path, path) && !is_missing(folder.path)) keep(folder.path);
    }
  }

  void walk(const std::string& folder) {
    poll_();
    std::error_code error;
    std::vector<std::string> leaves;
    for (fs::directory_iterator entry(path_of(folder), error);
         !error && entry != fs::directory_iterator(); entry.increment(error)) {
      leaves.push_back(entry->path().filename().string());
    }
    if (error) return keep_unreadable(folder, error.message());
    std::ranges::sort(leaves);
    for (const std::string& leaf : leaves) visit((fs::path(folder) / leaf).generic_string(), leaf);
  }

  void visit(const std::string& name, const std::string& leaf) {
    const std::string path = path_of(name);
    if (own_files_.contains(path)) return;
    const std::optional<os::FileStatus> status = os::link_status(path);
    if (!status) return keep_unreadable(name, std::strerror(errno));
    const bool is_folder = status->kind == Kind::kFolder;
    if (filter_.match_entry(path, is_folder) != nullptr) {
      scan_.skipped.push_back({name, "it is excluded"});
    } else if (const std::string_view reason = reason_to_skip(leaf, status->kind);
               !reason.empty()) {
      scan_.skipped.push_back({name, std::string(reason)});
      if (is_folder) keep_named_folders(path);
    } else if (is_folder) {
      walk(name);
    } else {
      compare({{path, name, stamp_of(*status)}, status->bytes});
    }
  }

  // Compares a file on the disk with its record in the index, and classes it as pending (to be
  // read), unchanged or skipped. A new file in a frozen folder, which accepts none, is only
  // counted.
  void compare(PendingFile file) {
    const auto known = unseen_.extract(file.record.path);
    if (known.empty()) {
      const Folder& folder = *innermost(folders_, file.record.path);
      if (folder.frozen) {
        ++withheld_[folder.path];
      } else {
        scan_.pending.push_back(std::move(file));
      }
      return;
    }
    const FileRecord& old = known.mapped();
    if (old.stamp != file.record.stamp) {
      file.has_chunks = old.skipped.empty();
      file.old_digest = old.digest;
      scan_.pending.push_back(std::move(file));
    } else if (old.skipped.empty()) {
      ++scan_.unchanged;
    } else {
      scan_.skipped.push_back({file.record.name, old.skipped});
    }
  }

  void warn() {
    const Folder& own = *innermost(folders_, root_);
    for (const Exclusion& exclusion : own.exclusions) {
      if (own.path != root_ || filter_.has_matched(root_, exclusion.argument)) continue;
      scan_.warnings.push_back(fmt::format(
          "--exclude '{}' matches nothing in {}{}", printable(exclusion.argument, 300),
          printable(root_, 300),
          exclusion.argument.starts_with('!') ? "; it cannot reach into an excluded folder" : ""));
    }
    for (const auto& [folder, files] : withheld_) {
      scan_.warnings.push_back(fmt::format(
          "{} gains no new files ({} left out), since an earlier onebit indexed it and recorded no "
          "exclusions; run `onebit rag index` on it, with --exclude for what must stay out",
          printable(folder, 300), files));
    }
  }

  const std::string& root_;
  const std::function<void()>& poll_;
  const std::vector<Folder> folders_;
  ExclusionFilter filter_;
  std::map<std::string, FileRecord> unseen_;  // the index's files that the walk has not met yet
  std::set<std::string> own_files_;           // the index itself, which may lie in the folder
  std::map<std::string, int64_t> withheld_;   // by folder: new files left out as it is frozen
  Scan scan_;
};

}  // namespace

Scan scan_folder(const Store& store, const std::string& root, const std::function<void()>& poll) {
  return Scanner(store, root, poll).run();
}

}  // namespace onebit::rag

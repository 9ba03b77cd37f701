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
std::string_view reason_to_skip(const std::string& path, const std::string& leaf, Kind kind) {
  if (leaf.starts_with('.')) return "it is hidden";
  if (leaf.starts_with("~$")) return "it is Office's lock on an open document";
  const auto holds = [&](const char* marker) {
    return kind == Kind::kFolder && os::link_status(path_prefix(path) + marker).has_value();
  };
  if (leaf == "node_modules" || leaf == "__pycache__" || holds("pyvenv.cfg") ||
      holds("CACHEDIR.TAG"))
    return "it holds dependencies or generated files";
  for (const char* ending : {".min.js", ".min.css", ".js.map", ".css.map"}) {
    if (leaf.ends_with(ending)) return "it is generated";
  }
  if (kind == Kind::kLink) return "it is a symbolic link";
  return kind != Kind::kOther ? "" : "it is not a regular file";
}

// Whether the index has a file at `path`, which is gone from a folder that is still there. A
// missing folder may only be unmounted.
bool is_deleted_file(const Store& store, const std::string& path) {
  return is_missing(path) && !is_missing(fs::path(path).parent_path().string()) &&
         store.has_file(path);
}

class Scanner {
 public:
  Scanner(const Store& store, const std::string& root, const std::function<void()>& poll)
      : store_(store),
        root_(root),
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
    visit_root(root_);
    for (auto& [path, record] : unseen_) scan_.gone.push_back(std::move(record));
    warn();
    return std::move(scan_);
  }

 private:
  std::string name_of(const std::string& path) const {
    return path == root_ ? fs::path(path).filename().string()
                         : path.substr(path_prefix(root_).size());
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
  void keep_unreadable(const std::string& path, const std::string& cause) {
    if (path == root_) fail(ErrorCode::kIo, "cannot list {}: {}", root_, cause);
    scan_.skipped.push_back({name_of(path), "cannot look at it: " + cause});
    keep(path);
  }

  // The .gitignore files above `path`: from the top of its repository, or else of the outermost
  // indexed folder around it. The user named `path`, so those that ignore it whole do not count.
  IgnoreFiles ignore_files_above(const std::string& path) const {
    std::vector<std::string> chain{path};  // up to the top
    size_t length = 1;
    for (fs::path folder = path; folder.has_relative_path() && !is_repository(chain.back());) {
      folder = folder.parent_path();
      chain.push_back(folder.generic_string());
      if (is_repository(chain.back()) || innermost(folders_, chain.back()) != nullptr)
        length = chain.size();
    }
    IgnoreFiles files;
    for (size_t i = length - 1; i > 0; --i) {
      files = files.enter(chain[i]);
      if (files.ignores(chain[i - 1], true) && !filter_.includes(chain[i - 1], true)) files = {};
    }
    return files;
  }

  // Visits a folder or a file that the user named, which is read even if it is hidden or ignored.
  void visit_root(const std::string& path) {
    const std::optional<os::FileStatus> status = os::link_status(path);
    if (!status) {
      const int cause = errno;
      if (!is_deleted_file(store_, path)) keep_unreadable(path, std::strerror(cause));
    } else if (status->kind == Kind::kFolder) {
      walk(path, ignore_files_above(path));
    } else if (status->kind == Kind::kRegular && !own_files_.contains(path)) {
      compare({{path, name_of(path), stamp_of(*status)}, status->bytes});
    } else {
      scan_.skipped.push_back({name_of(path), "it is not a document"});
    }
  }

  // Visits the outermost indexed folders at or under `path`, which the walk does not enter.
  void visit_roots_within(const std::string& path) {
    std::vector<Folder> visited;
    for (const Folder& folder : folders_) {  // sorted, so each comes after those around it
      if (!is_within(folder.path, path) || innermost(visited, folder.path) != nullptr ||
          is_missing(folder.path) || real_path(folder.path) != folder.path)
        continue;
      visited.push_back(folder);
      std::error_code error;
      if (filter_.match_path(folder.path, fs::is_directory(folder.path, error)) == nullptr)
        visit_root(folder.path);
    }
  }

  void walk(const std::string& folder, const IgnoreFiles& outer) {
    poll_();
    std::error_code error;
    std::vector<std::string> leaves;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      leaves.push_back(entry->path().filename().string());
    }
    if (error) return keep_unreadable(folder, error.message());
    IgnoreFiles ignored;
    try {
      ignored = outer.enter(folder);
    } catch (const Error& failure) {
      return keep_unreadable(folder, failure.what());
    }
    std::ranges::sort(leaves);
    for (const std::string& leaf : leaves) visit(path_prefix(folder) + leaf, leaf, ignored);
  }

  void visit(const std::string& path, const std::string& leaf, const IgnoreFiles& ignored) {
    if (own_files_.contains(path)) return;
    const std::optional<os::FileStatus> status = os::link_status(path);
    if (!status) return keep_unreadable(path, std::strerror(errno));
    const bool is_folder = status->kind == Kind::kFolder;
    if (filter_.match_entry(path, is_folder) != nullptr)
      return scan_.skipped.push_back({name_of(path), "it is excluded"});
    std::string_view reason = reason_to_skip(path, leaf, status->kind);
    if (reason.empty() && ignored.ignores(path, is_folder) && !filter_.includes(path, is_folder))
      reason = "a .gitignore lists it";
    if (!reason.empty()) {
      if (innermost(folders_, path)->path != path)
        scan_.skipped.push_back({name_of(path), std::string(reason)});
      visit_roots_within(path);
    } else if (is_folder) {
      walk(path, ignored);
    } else {
      compare({{path, name_of(path), stamp_of(*status)}, status->bytes});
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
      file.record.name = old.name;  // which titles its chunks, whichever folder is scanned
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
      if (own.path != root_ || exclusion.removed || filter_.has_matched(root_, exclusion.argument))
        continue;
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

  const Store& store_;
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

std::vector<std::string> refreshable_roots(const Store& store) {
  std::vector<Folder> outermost;
  std::vector<std::string> roots;
  for (const Folder& folder : store.folders()) {
    if (innermost(outermost, folder.path) != nullptr) continue;
    outermost.push_back(folder);
    if (!is_missing(folder.path) || is_deleted_file(store, folder.path))
      roots.push_back(folder.path);
  }
  return roots;
}

Scan scan_folder(const Store& store, const std::string& root, const std::function<void()>& poll) {
  return Scanner(store, root, poll).run();
}

}  // namespace onebit::rag

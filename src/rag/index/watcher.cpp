#include "rag/index/watcher.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/error.h"

namespace onebit::rag {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kMinPause = std::chrono::seconds(1);
// After a change is seen, for its writer to finish.
constexpr auto kSettlingTime = std::chrono::milliseconds(300);
// A scan, and a purge, is followed by a pause of this many times its own duration.
constexpr int kIdleRatio = 20;

// Those of `wanted` that the index still has and that can be scanned, or all if none is wanted.
std::vector<std::string> current_roots(const Store& store, const std::vector<std::string>& wanted) {
  std::vector<std::string> roots = refreshable_roots(store);
  if (wanted.empty()) return roots;
  const std::vector<Folder> folders = store.folders();
  std::vector<std::string> kept;
  for (const std::string& root : wanted) {
    const bool listed = std::ranges::count(folders, root, &Folder::path) > 0;
    if (listed && (!is_missing(root) || store.has_file(root))) kept.push_back(root);
  }
  return kept;
}

// A line for each version of a file that is to be read, and for each file that is to be removed.
std::set<std::string> changes_in(const Store& store, const std::vector<std::string>& roots) {
  std::set<std::string> changes;
  for (const std::string& root : roots) {
    const Scan scan = scan_folder(store, root, [] {});
    for (const PendingFile& file : scan.pending)
      changes.insert(file.record.stamp + file.record.path);
    for (const FileRecord& record : scan.gone) changes.insert("gone " + record.stamp + record.path);
  }
  return changes;
}

}  // namespace

void watch(Store& store, const std::vector<std::string>& roots, const Encoder& encoder,
           const std::string& fingerprint, IndexOptions options,
           const std::function<void(const IndexReport&, double seconds)>& on_report) {
  options.purges = false;
  // The changes that the last run saw. A file that failed for a passing reason stays among them,
  // and starts no run by itself.
  std::set<std::string> handled;
  Clock::time_point next_purge = Clock::now();
  for (bool first = true;; first = false) {
    Clock::duration pause = kMinPause;
    try {
      Clock::time_point start = Clock::now();
      const std::vector<std::string> current = current_roots(store, roots);
      std::set<std::string> changes = changes_in(store, current);
      pause = std::max(pause, kIdleRatio * (Clock::now() - start));
      if (first || !std::ranges::includes(handled, changes)) {
        if (!first) std::this_thread::sleep_for(kSettlingTime);
        start = Clock::now();
        const IndexReport report = index_paths(store, current, encoder, fingerprint, options);
        on_report(report, seconds_since(start));
        options.progress = {};
      }
      handled = std::move(changes);
      if (start = Clock::now(); start >= next_purge) {
        store.purge();
        next_purge = Clock::now() + kIdleRatio * (Clock::now() - start);
      }
    } catch (const Error& error) {
      if (first) throw;
      options.warn(error.what());
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace onebit::rag

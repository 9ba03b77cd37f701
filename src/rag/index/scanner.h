#pragma once

// Walks a folder and compares it with the index, to find the files to read and those to remove. It
// opens no file but .gitignore, and follows no link.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "rag/index/store.h"

namespace onebit::rag {

// A message about one file, for the indexing report.
struct Remark {
  std::string file;  // relative to the folder, or absolute in a run over several
  std::string text;
};

// A file that is new, or whose size or times have changed.
struct PendingFile {
  FileRecord record;  // only its path, name and stamp are set
  uint64_t bytes = 0;
  bool has_chunks = false;  // whether the index has chunks of it from an earlier run
  std::string old_digest;   // the SHA-256 that the index has for it
};

struct Scan {
  std::vector<PendingFile> pending;
  std::vector<FileRecord> gone;  // in the index, but now deleted or excluded
  int64_t unchanged = 0;
  std::vector<Remark> skipped;
  std::vector<std::string> warnings;
};

// The indexed folders that lie in no other and can be scanned, which together hold all the files.
std::vector<std::string> refreshable_roots(const Store& store);

// Compares the files at or under `root`, a canonical path, with the index. `poll` is called for
// each folder, and may throw to stop. Throws if `root` cannot be listed, is excluded, or is within
// no folder of the index.
Scan scan_folder(const Store& store, const std::string& root, const std::function<void()>& poll);

}  // namespace onebit::rag

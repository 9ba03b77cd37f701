#pragma once

#include "rag/store.h"

namespace onebit::rag {

struct IndexOptions {
  std::vector<std::string> excluded;  // shell patterns, for a name or a path within the folder
  // Told how many bytes of the new and changed files are done. It may throw to stop; what was
  // committed stays.
  std::function<void(uint64_t done, uint64_t total)> progress;
};

struct Remark {
  std::string file;  // within the folder
  std::string text;
};

struct IndexReport {
  int64_t added = 0;  // files
  int64_t changed = 0;
  int64_t unchanged = 0;
  int64_t removed = 0;
  int64_t chunks = 0;  // that were embedded
  std::vector<Remark> skipped;
  std::vector<Remark> notes;  // on files that were read
};

// The absolute path, without links, under which a folder's files are stored. Throws if it is no
// folder.
std::string real_folder(const std::string& folder);

// A MODEL argument that means the same from any folder.
std::string lasting_name(const std::string& model);

// Brings the store up to date with one folder, and leaves its other files alone. Files are
// committed whole, a few at a time.
IndexReport index_folder(Store& store, const std::string& folder, const Encoder& encoder,
                         const IndexOptions& options);

}  // namespace onebit::rag

#pragma once

// Brings the index up to date with folders: scan, parse, chunk, embed, store.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "rag/encoder.h"
#include "rag/index/scanner.h"
#include "rag/index/store.h"

namespace onebit::rag {

// A progress callback, whose units are roughly bytes of text. It may throw to stop the run; the
// files committed so far stay in the index.
using IndexProgress = std::function<void(uint64_t done, uint64_t total)>;

struct IndexReport {
  // Numbers of files.
  int64_t added = 0;
  int64_t changed = 0;
  int64_t unchanged = 0;
  int64_t removed = 0;

  int64_t chunks = 0;                 // the number embedded in this run
  std::vector<Remark> skipped;        // each file that is left out, with the reason
  std::vector<Remark> notes;          // about indexed files, such as pages without text
  std::vector<std::string> warnings;  // about the run as a whole; IndexOptions::warn gets them too
};

struct IndexOptions {
  IndexProgress progress;
  std::function<void(std::string_view)> warn = log_warning;
  // If false, the caller must call Store::purge(), which takes long in a large index.
  bool purges = true;
};

// Brings the index up to date with the files at or under `roots`, which are canonical paths within
// indexed folders. `fingerprint` is the encoder's hash, from adopt_encoder(). Files are committed
// whole, a few at a time. A chunk whose text a file had before keeps its vector.
IndexReport index_paths(Store& store, std::span<const std::string> roots, const Encoder& encoder,
                        const std::string& fingerprint, const IndexOptions& options);

}  // namespace onebit::rag

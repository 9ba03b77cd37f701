#pragma once

// Brings the index up to date with a folder: scan, parse, chunk, embed, store.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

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
  std::vector<Remark> notes;          // about indexed files, such as a detected encoding
  std::vector<std::string> warnings;  // about the run as a whole; they are logged too
};

// Brings the index up to date with the files under `root`, a canonical path within an indexed
// folder. `fingerprint` is the encoder's hash, from adopt_encoder(). Files are committed whole, a
// few at a time.
IndexReport index_folder(Store& store, const std::string& root, const Encoder& encoder,
                         const std::string& fingerprint, const IndexProgress& progress);

}  // namespace onebit::rag

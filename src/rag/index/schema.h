#pragma once

// Creates an index file, checks it, and migrates it from earlier versions.
// docs/reference/retrieval.md describes the tables.

#include <string>

#include "rag/index/database.h"

namespace onebit::rag {

constexpr int kIndexVersion = 2;

// Opens an index, brings it to kIndexVersion and makes it private to its owner. A file that is not
// an index, or is of a later version, is refused and left as it is.
Database open_index(const std::string& path, bool create);

}  // namespace onebit::rag

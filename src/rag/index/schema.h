#pragma once

// Creates an index file, checks it, and migrates it from earlier versions.
// docs/reference/retrieval.md describes the tables.

#include <string>

#include "rag/index/database.h"

namespace onebit::rag {

constexpr int kIndexVersion = 3;

constexpr const char* kAddWords = "INSERT INTO words(rowid, title, text) VALUES(?, ?, ?)";

// Opens an index, brings it to kIndexVersion and makes it private to its owner. A file that is not
// an index, or is of a later version, is refused and left as it is.
Database open_index(const std::string& path, bool create);

// Neither begins a transaction. rebuild_keywords() fills the table `words` afresh from `chunks`.
// read_files_again() makes the next indexing parse every file but PDFs, changed or not.
void rebuild_keywords(const Database& database);
void read_files_again(const Database& database);

}  // namespace onebit::rag

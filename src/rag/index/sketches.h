#pragma once

// Vector search. A small index is scanned exactly. A large one also keeps a sketch of each vector,
// one bit an element, which is scanned first to choose the few vectors that are compared exactly.
//
// The table `sketches` is only a cache. A row covers the chunks whose ids share `id >> 10`,
// triggers delete it when one of their vectors changes, and chunks without a row are compared
// exactly.

#include <cstddef>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "rag/encoder.h"
#include "rag/index/database.h"

namespace onebit::rag {

struct Scored {
  int64_t id;  // the chunk's rowid
  double score;
};

using ChunkIds = std::unordered_set<int64_t>;

// Keeps the `count` highest scores, best first. The lower id wins a tie.
void keep_best(std::vector<Scored>& all, size_t count);

// The `count` chunks of the highest cosine similarity to a unit vector, apart from `hidden`.
std::vector<Scored> nearest_chunks(const Database& database, const Vector& query, size_t count,
                                   const ChunkIds& hidden);

// Makes the sketches that a large index lacks. It commits as it goes.
void update_sketches(const Database& database);

}  // namespace onebit::rag

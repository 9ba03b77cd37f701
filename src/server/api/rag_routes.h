#pragma once

// The routes that read, index and search documents.

#include <string>
#include <vector>

#include "server/options.h"

namespace onebit::server {

struct RagOptions {
  std::string store;               // the index file; without one the routes answer 501
  std::vector<std::string> roots;  // the folders that /rag/index reads
  std::string encoder;  // the embedding model as the user named it; the index records this
};

// Returns the handlers of /extract, /rag/index, /rag/query and /rag/stats, and registers each of
// `options.roots` in the index. Throws if a root does not exist, or `options.store` is not an
// index.
std::vector<Extension> rag_routes(const RagOptions& options);

}  // namespace onebit::server

#pragma once

#include "server/options.h"

namespace onebit::server {

struct RagOptions {
  std::string store;               // empty: the routes answer 501
  std::vector<std::string> roots;  // the folders that /rag/index reads
  std::string encoder;  // the MODEL argument of the embedding model, for the store to remember
};

// /rag/index, /rag/query and /rag/stats. Throws for a root that is no folder, and a store that is
// no index.
std::vector<Extension> rag_routes(const RagOptions& options);

}  // namespace onebit::server

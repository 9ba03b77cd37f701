// The /rag/* routes of a build without retrieval (ONEBIT_RAG): each answers 501.

#include "server/api/rag_routes.h"

#include "base/fail.h"
#include "server/http/api_error.h"

namespace onebit::server {

std::vector<Extension> rag_routes(const RagOptions& options) {
  static constexpr const char* kAbsent = "this onebit was built without retrieval (ONEBIT_RAG)";
  if (!options.store.empty() || !options.roots.empty())
    fail(ErrorCode::kUnsupported, "{}, so it takes no --rag-store or --rag-root", kAbsent);
  const auto refuse = [](RouteContext& /*route*/) { throw ApiError(501, kAbsent); };
  return {{"POST", "/rag/index", refuse},
          {"POST", "/rag/query", refuse},
          {"GET", "/rag/stats", refuse},
          {"POST", "/extract", refuse}};
}

}  // namespace onebit::server

// For a build without ONEBIT_DOWNLOADS.

#include "server/routing/remote.h"

#include "base/fail.h"

namespace onebit::server {

void require_remote_experts() {
  fail(ErrorCode::kUnsupported,
       "an expert has a 'url', and this onebit was built without libcurl (ONEBIT_DOWNLOADS)");
}

std::string ask_remote(const Expert& /*expert*/, const std::string& /*question*/,
                       int /*timeout_seconds*/, const Responder& /*client*/) {
  require_remote_experts();
  return {};
}

}  // namespace onebit::server

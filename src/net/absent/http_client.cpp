// Replaces the HTTP client in a build without ONEBIT_DOWNLOADS.

#include "net/http_client.h"

#include "base/fail.h"

namespace onebit::net {

struct Transfer::State {
  Response response;
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real client keeps the request.
Transfer::Transfer(Request /*request*/) { require_client("make HTTP requests"); }
Transfer::~Transfer() = default;
bool Transfer::poll() { return true; }
const Response& Transfer::response() const { return state_->response; }

void require_client(std::string_view purpose) {
  fail(ErrorCode::kUnsupported,
       "this onebit was built without downloads (ONEBIT_DOWNLOADS), so it cannot {}", purpose);
}

}  // namespace onebit::net

#pragma once

#include "server/options.h"

namespace onebit::server {

// Checks a request's Host, Origin and API key, and names the CORS headers that its response gets.
// Gives the response to a refused request or to a preflight, and nothing for one that may go on.
std::optional<HttpResponse> check_access(const AccessOptions& options, bool on_loopback,
                                         const HttpRequest& request, Headers& response_headers);

}  // namespace onebit::server

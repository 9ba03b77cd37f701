#pragma once

// Who may use the server: the checks of a request's Host, Origin and API key, and CORS.

#include <optional>
#include <string>
#include <vector>

#include "server/http/http.h"

namespace onebit::server {

struct AccessOptions {
  std::vector<std::string> api_keys;      // none: no key is needed
  std::vector<std::string> hosts;         // further Host names that a loopback listener answers to
  std::vector<std::string> cors_origins;  // "*" for all
  std::string cors_methods = "GET, POST";
  std::string cors_headers;              // empty: those that a preflight asks for
  std::optional<bool> cors_credentials;  // unset: allowed for an origin that is listed by name
};

enum class Audience {
  kPublic,   // needs no key
  kClients,  // needs a key if the server has any
  kTrusted,  // reads or changes stored data: on a network address it always needs a key
};

// Returns the response to a refused request or to a CORS preflight, and nothing for a request that
// may go on, whose cache_scope it sets. Adds to `response_headers` those that any response needs.
std::optional<HttpResponse> check_access(const AccessOptions& options, Audience audience,
                                         HttpRequest& request, Headers& response_headers);

}  // namespace onebit::server

#pragma once

// Who may use the server: the checks of a request's Host, Origin and API key, and CORS.

#include <optional>
#include <string>
#include <vector>

#include "server/http/http.h"

namespace onebit::server {

struct AccessOptions {
  std::vector<std::string> api_keys;      // if empty, no key is needed
  std::vector<std::string> hosts;         // extra Host names to accept on loopback
  std::vector<std::string> cors_origins;  // "*" for all
  std::string cors_methods = "GET, POST";
  std::string cors_headers;              // if empty, those that a preflight asks for
  std::optional<bool> cors_credentials;  // by default, only for origins listed by name
};

// Who may use a route.
enum class Audience {
  kPublic,   // needs no key
  kClients,  // needs a key if the server has any
  kTrusted,  // reads or changes stored data: on a network address it always needs a key
  // Downloads or removes models. Without a key it serves only this machine's own clients: not
  // those behind a proxy, nor a web page that only a wildcard allows.
  kOwner,
};

// Returns the response for a refused request or a CORS preflight. Otherwise returns nothing, and
// records the matched API key in `request`. Adds the CORS headers to `response_headers`.
std::optional<HttpResponse> check_access(const AccessOptions& options, Audience audience,
                                         HttpRequest& request, Headers& response_headers);

}  // namespace onebit::server

#include "server/http/access.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"
#include "base/log.h"
#include "os/network.h"

namespace onebit::server {
namespace {

bool same_name(std::string_view a, std::string_view b) {
  return std::ranges::equal(
      a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

bool lists(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::any_of(
      names, [&](const std::string& each) { return each == "*" || same_name(each, name); });
}

std::string without_port(std::string_view host) {
  const size_t colon = host.rfind(':');
  return std::string(host.ends_with(']') ? host : host.substr(0, colon));
}

// A web page can point a name of its own at 127.0.0.1, but its requests then carry that name.
bool is_loopback_name(const std::string& name) {
  if (const std::optional<uint32_t> address = os::parse_ipv4(name)) return *address >> 24 == 127;
  return same_name(name, "localhost") || name == "[::1]";
}

bool is_own_origin(std::string_view origin, std::string_view host) {
  return same_name(origin, fmt::format("http://{}", host)) ||
         same_name(origin, fmt::format("https://{}", host));
}

// Its time does not depend on where they differ.
bool same_secret(std::string_view given, std::string_view key) {
  size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  return difference == 0;
}

bool has_key(const AccessOptions& options, const HttpRequest& request) {
  constexpr std::string_view kScheme = "Bearer ";
  std::string_view bearer = request.header("authorization").value_or("");
  bearer =
      same_name(bearer.substr(0, kScheme.size()), kScheme) ? bearer.substr(kScheme.size()) : "";
  const std::string_view plain = request.header("x-api-key").value_or("");
  return std::ranges::any_of(options.api_keys, [&](const std::string& key) {
    return !key.empty() && (same_secret(bearer, key) || same_secret(plain, key));
  });
}

HttpResponse preflight_response(const HttpRequest& request) {
  const std::string headers(
      request.header("access-control-request-headers").value_or("Authorization, Content-Type"));
  return {.status = 204,
          .headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                      {"Access-Control-Allow-Headers", headers},
                      {"Access-Control-Max-Age", "600"}}};
}

}  // namespace

std::optional<HttpResponse> check_access(const AccessOptions& options, bool on_loopback,
                                         const HttpRequest& request, Headers& response_headers) {
  const std::string_view host = request.header("host").value_or("localhost");
  if (const std::string name = without_port(host);
      on_loopback && !is_loopback_name(name) && !lists(options.hosts, name)) {
    return error_response(
        {403, fmt::format("this server does not answer to the Host '{}'; see --allowed-hosts",
                          printable(name))});
  }
  if (!options.cors_origins.empty()) response_headers.emplace_back("Vary", "Origin");
  if (const auto origin = request.header("origin"); origin && !is_own_origin(*origin, host)) {
    if (lists(options.cors_origins, *origin)) {
      response_headers.emplace_back("Access-Control-Allow-Origin", *origin);
      response_headers.emplace_back("Access-Control-Expose-Headers", "Retry-After, X-Onebit-Route");
      if (request.method == "OPTIONS") return preflight_response(request);
    } else if (on_loopback || request.method == "OPTIONS") {
      return error_response(
          {403,
           fmt::format("pages from the Origin '{}' may not use this server; see --cors-origins",
                       printable(*origin))});
    }
  }
  const bool is_public =
      request.path == "/" || request.path == "/health" || request.path == "/v1/health";
  if (options.api_keys.empty() || is_public || has_key(options, request)) return std::nullopt;
  return error_response({401,
                         "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'",
                         {},
                         "invalid_api_key"});
}

}  // namespace onebit::server

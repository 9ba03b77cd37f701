#include "server/http/access.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"
#include "base/log.h"
#include "os/network.h"
#include "server/http/api_error.h"

namespace onebit::server {
namespace {

bool equals_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(
      a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

bool contains_ignoring_case(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::any_of(
      names, [&](const std::string& each) { return equals_ignoring_case(each, name); });
}

std::string without_port(std::string_view host) {
  return std::string(host.ends_with(']') ? host : host.substr(0, host.rfind(':')));
}

bool is_origin_of(std::string_view origin, std::string_view host) {
  return equals_ignoring_case(origin, fmt::format("http://{}", host)) ||
         equals_ignoring_case(origin, fmt::format("https://{}", host));
}

// Guards against DNS rebinding: a web page can point its own host name at 127.0.0.1, but its
// requests then carry that name as Host. The hosts of allowed origins are accepted, since their
// pages may use the server anyway.
bool is_allowed_host(const AccessOptions& options, std::string_view host) {
  const std::string name = without_port(host);
  const std::optional<uint32_t> address = os::parse_ipv4(name);
  if (address && (*address >> 24 == 127 || *address == 0)) return true;
  return contains_ignoring_case({"localhost", "[::1]", "[::]"}, name) ||
         contains_ignoring_case(options.hosts, name) ||
         contains_ignoring_case(options.hosts, "*") ||
         std::ranges::any_of(options.cors_origins, [&](const std::string& origin) {
           return origin == "*" || is_origin_of(origin, host);
         });
}

HttpResponse preflight_response(const AccessOptions& options, const HttpRequest& request) {
  const std::string_view asked =
      request.header("access-control-request-headers").value_or("Authorization, Content-Type");
  return {.status = 204,
          .headers = {{"Access-Control-Allow-Methods", options.cors_methods},
                      {"Access-Control-Allow-Headers",
                       options.cors_headers.empty() ? std::string(asked) : options.cors_headers},
                      {"Access-Control-Max-Age", "600"}}};
}

// Refuses requests from foreign web pages. Merely withholding the CORS headers would hide the
// response, but the request would still run.
std::optional<HttpResponse> check_origin(const AccessOptions& options, Audience audience,
                                         const HttpRequest& request, std::string_view host,
                                         Headers& response_headers) {
  const bool allows_all = contains_ignoring_case(options.cors_origins, "*");
  if (!options.cors_origins.empty()) response_headers.emplace_back("Vary", "Origin");
  const std::optional<std::string_view> origin = request.header("origin");
  if (!origin) {
    // Browsers send no Origin for a link or an image, but they do send Sec-Fetch-Site.
    const std::string_view site = request.header("sec-fetch-site").value_or("");
    const bool is_foreign = site == "cross-site" || site == "same-site";
    if (!is_foreign || allows_all || audience == Audience::kPublic) return std::nullopt;
    return error_response(
        {403, "pages of other sites may not use this server; see --cors-origins"});
  }
  if (is_origin_of(*origin, host)) return std::nullopt;
  const bool is_listed = contains_ignoring_case(options.cors_origins, *origin);
  if (!is_listed && !allows_all) {
    return error_response(
        {403, fmt::format("pages from the Origin '{}' may not use this server; see --cors-origins",
                          printable(*origin))});
  }
  response_headers.emplace_back("Access-Control-Allow-Origin", *origin);
  response_headers.emplace_back("Access-Control-Expose-Headers", "Retry-After, X-Onebit-Route");
  if (options.cors_credentials.value_or(is_listed))
    response_headers.emplace_back("Access-Control-Allow-Credentials", "true");
  return std::nullopt;
}

// Whether a request comes straight from a program on this machine, or from a page that is the
// server's own or whose origin is listed by name.
bool is_own_client(const AccessOptions& options, const HttpRequest& request,
                   std::string_view host) {
  if (request.binding == Binding::kLoopback && !is_allowed_host({}, host)) return false;
  for (const char* header : {"forwarded", "x-forwarded-for", "x-real-ip"}) {
    if (request.header(header)) return false;
  }
  AccessOptions named{.cors_origins = options.cors_origins};
  std::erase(named.cors_origins, "*");
  Headers ignored;
  return !check_origin(named, Audience::kOwner, request, host, ignored);
}

// Returns the refusal of a request to a server that has no keys, if its route needs one.
std::optional<HttpResponse> check_keyless(const AccessOptions& options, Audience audience,
                                          const HttpRequest& request, std::string_view host) {
  const auto refusal = [&](const char* where) {
    return error_response(
        {403, fmt::format("{} {} needs an API key; start the server with --api-key", where,
                          printable(request.path))});
  };
  if (audience == Audience::kClients) return std::nullopt;
  if (request.binding == Binding::kNetwork) return refusal("on a network address");
  if (audience == Audience::kOwner && !is_own_client(options, request, host))
    return refusal("through a proxy, or from a page that --cors-origins does not name,");
  return std::nullopt;
}

// Compares in constant time, so that timing does not reveal where the two differ.
bool equals_secret(std::string_view given, std::string_view key) {
  size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  return difference == 0;
}

// Returns the configured API key that the request carries, or null. As in llama-server, "Bearer"
// may be left out.
const std::string* find_key(const AccessOptions& options, const HttpRequest& request) {
  constexpr std::string_view kScheme = "Bearer ";
  for (const char* header : {"authorization", "x-api-key"}) {
    std::string_view given = request.header(header).value_or("");
    if (equals_ignoring_case(given.substr(0, kScheme.size()), kScheme))
      given.remove_prefix(kScheme.size());
    for (const std::string& key : options.api_keys) {
      if (!key.empty() && equals_secret(given, key)) return &key;
    }
  }
  return nullptr;
}

}  // namespace

std::optional<HttpResponse> check_access(const AccessOptions& options, Audience audience,
                                         HttpRequest& request, Headers& response_headers) {
  const std::string_view host = request.header("host").value_or("localhost");
  if (request.binding == Binding::kLoopback && !is_allowed_host(options, host)) {
    return error_response(
        {403, fmt::format("this server does not answer to the Host '{}'; see --allowed-hosts",
                          printable(without_port(host)))});
  }
  if (auto refusal = check_origin(options, audience, request, host, response_headers))
    return refusal;
  if (request.method == "OPTIONS") return preflight_response(options, request);
  if (audience == Audience::kPublic) return std::nullopt;
  if (options.api_keys.empty()) return check_keyless(options, audience, request, host);
  const std::string* key = find_key(options, request);
  if (key == nullptr) {
    return error_response(
        {401,
         "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'",
         {},
         "invalid_api_key"});
  }
  request.api_key = *key;
  return std::nullopt;
}

}  // namespace onebit::server

#include "server/json.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::server {
namespace {

constexpr size_t kMostDepth = 64;
constexpr int kMostValues = 1 << 21;
// An ordered object finds a key by a scan, so reading one costs the square of its size.
constexpr int kFreeKeys = 64;
constexpr int kMostFurtherKeys = 4096;

// Counts brackets, commas and colons, so that nothing is built of a text that is past a limit.
void check_limits(const std::string& text, const std::string& what) {
  const auto refuse = [&](const std::string& limit) { throw ApiError(400, fmt::format("{} has {}", what, limit)); };
  std::vector<int> keys{0};  // of each open array or object
  int values = 0;
  int further_keys = 0;
  bool quoted = false;
  for (const char *at = text.data(), *end = at + text.size(); at < end; ++at) {
    if (*at == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (*at == '\\') ++at;
    } else if (*at == '[' || *at == '{' || *at == ',') {
      if (*at != ',') keys.push_back(0);
      if (keys.size() > kMostDepth + 1) refuse(fmt::format("JSON nested deeper than the limit of {}", kMostDepth));
      if (++values > kMostValues) refuse(fmt::format("more JSON values than the limit of {}", kMostValues));
    } else if (*at == ']' || *at == '}') {
      if (keys.size() > 1) keys.pop_back();
    } else if (*at == ':') {
      if (++keys.back() > kFreeKeys) ++further_keys;
      if (further_keys > kMostFurtherKeys) {
        refuse(fmt::format("more keys than the limit: {} in each object, and {} more in all", kFreeKeys,
                           kMostFurtherKeys));
      }
    }
  }
}

const char* error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 429: return "rate_limit_error";
    case 501: return "not_supported_error";
    case 503: return "unavailable_error";
    default: return status < 500 ? "invalid_request_error" : "server_error";
  }
}

Json string_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

HttpResponse error_response(const ApiError& error) {
  const Json details{{"message", error.what()},
                     {"type", error_type(error.status)},
                     {"param", string_or_null(error.param)},
                     {"code", string_or_null(error.code)}};
  HttpResponse response{error.status, dump({{"error", details}})};
  if (error.status == 429 || error.status == 503) response.headers.emplace_back("Retry-After", "1");
  if (error.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.status == 501) response.headers.emplace_back("X-Should-Retry", "false");  // OpenAI's clients retry a 5xx
  return response;
}

Json parse_object(const std::string& text, const std::string& what) {
  check_limits(text, what);
  Json json;
  try {
    json = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();  // "[json.exception.parse_error.101] parse error at line 1, ..."
    throw ApiError(400,
                   fmt::format("{} is not valid JSON: {}", what, printable(cause.substr(cause.find(' ') + 1), 200)));
  }
  if (!json.is_object()) throw ApiError(400, fmt::format("{} must be a JSON object", what));
  return json;
}

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string quote(const std::string& text) {
  const auto is_plain = [](char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; };
  return std::ranges::all_of(text, is_plain) ? '"' + text + '"' : dump(text);
}

void bad_field(const std::string& field, const std::string& expected) {
  throw ApiError(400, fmt::format("'{}' must be {}", field, expected), field);
}

const Json* find_field(const Json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Json* object_field(const Json& object, const char* name) {
  const Json* value = find_field(object, name);
  if (value != nullptr && !value->is_object()) bad_field(name, "an object");
  return value;
}

std::optional<bool> boolean_field(const Json& object, const char* name) {
  const Json* value = find_field(object, name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) bad_field(name, "true or false");
  return value->get<bool>();
}

std::optional<float> number_field(const Json& object, const char* name) {
  const Json* value = find_field(object, name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || std::abs(value->get<double>()) > std::numeric_limits<float>::max()) {
    bad_field(name, "a finite number");
  }
  return value->get<float>();
}

// 7.0 counts as an integer: some clients have only one kind of number.
std::optional<int64_t> integer_field(const Json& object, const char* name, int64_t least, int64_t most) {
  const Json* value = find_field(object, name);
  if (value == nullptr) return std::nullopt;
  const double real = value->is_number() ? value->get<double>() : 0.5;
  if (real != std::floor(real) || real < static_cast<double>(least) || real > static_cast<double>(most)) {
    bad_field(name, fmt::format("an integer from {} to {}", least, most));
  }
  return static_cast<int64_t>(real);
}

std::optional<std::string> string_field(const Json& object, const char* name) {
  const Json* value = find_field(object, name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) bad_field(name, "a string");
  return value->get<std::string>();
}

}  // namespace onebit::server

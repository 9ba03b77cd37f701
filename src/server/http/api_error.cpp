#include "server/http/api_error.h"

#include "base/error.h"
#include "server/http/json.h"

namespace onebit::server {
namespace {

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

ApiError stopping_error() { return {503, "the server is stopping"}; }

ApiError current_error() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const Error& error) {
    const bool ours = error.code() == ErrorCode::kOutOfMemory || error.code() == ErrorCode::kDevice;
    return {ours ? 500 : 400, error.what()};
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

HttpResponse error_response(const ApiError& error) {
  const char* type = error.overflow ? "exceed_context_size_error" : error_type(error.status);
  Json details = Json::object({{"message", error.what()},
                               {"type", type},
                               {"param", string_or_null(error.param)},
                               {"code", string_or_null(error.code)}});
  if (error.overflow) {
    details.add("n_prompt_tokens", error.overflow->prompt_tokens);
    details.add("n_ctx", error.overflow->context);
  }
  HttpResponse response{error.status, Json::object({{"error", details}}).text()};
  if (error.status == 429 || error.status == 503) response.headers.emplace_back("Retry-After", "1");
  if (error.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.status == 501)
    response.headers.emplace_back("X-Should-Retry", "false");  // OpenAI's clients retry a 5xx
  return response;
}

}  // namespace onebit::server

// The exchange itself, by libcurl.

#include <curl/curl.h>

#include <array>
#include <exception>
#include <memory>

#include "base/fail.h"
#include "base/log.h"
#include "hub/http.h"
#include "hub/words.h"

namespace onebit::hub {
namespace {

struct Exchange {
  CURL* curl;
  const Request& request;
  Response response;
  std::exception_ptr thrown;  // held here while libcurl's C frames unwind
};

size_t on_header(char* data, size_t, size_t size, void* context) {
  const std::string_view line(data, size);
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    static_cast<Exchange*>(context)->response.headers[upper(line.substr(0, colon))] =
        trim(line.substr(colon + 1));
  }
  return size;
}

size_t on_body(char* data, size_t, size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  curl_easy_getinfo(exchange.curl, CURLINFO_RESPONSE_CODE, &exchange.response.status);
  if (!exchange.response.ok()) return size;
  try {
    exchange.request.receive(exchange.response, {data, size});
    return size;
  } catch (...) {
    exchange.thrown = std::current_exception();
    return 0;
  }
}

bool is_transient(CURLcode code, long status) {
  switch (code) {
    case CURLE_OK: return status == 408 || status == 429 || (status >= 500 && status != 501);
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return true;
    default: return false;
  }
}

// libcurl reads the proxy variables itself.
void apply(CURL* curl, const Settings& settings) {
  const bool secure = settings.endpoint.starts_with("https://");
  if (!secure && !settings.endpoint.starts_with("http://")) {
    fail(ErrorCode::kBadInput, "HF_ENDPOINT is '{}'; it must begin with https:// or http://",
         printable(settings.endpoint));
  }
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "onebit");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 18);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, secure ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, std::min(settings.stall_seconds, 30L));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings.stall_seconds);
  // Only Windows asks whether a certificate was revoked, and many networks do not let it.
  curl_easy_setopt(curl, CURLOPT_SSL_OPTIONS, long{CURLSSLOPT_REVOKE_BEST_EFFORT});
  if (!settings.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty())
    curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
  if (settings.token.empty()) return;
  if (std::ranges::any_of(settings.token, [](char c) { return c <= ' ' || c > '~'; })) {
    fail(ErrorCode::kBadInput,
         "the Hugging Face token holds a space or another character that no token has");
  }
  // libcurl withholds this from a redirect to another scheme, host or port.
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
}

}  // namespace

Response send(const Settings& settings, const Request& request) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  std::array<char, CURL_ERROR_SIZE> message{};
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  if (started != CURLE_OK || !handle) fail(ErrorCode::kIo, "libcurl failed to start");
  CURL* curl = handle.get();
  Exchange exchange{curl, request};
  apply(curl, settings);
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.receive ? 0L : 1L);
  if (request.from > 0)
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.from).c_str());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, message.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);

  const CURLcode code = curl_easy_perform(curl);
  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  Response& response = exchange.response;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  if (code != CURLE_OK)
    response.failure =
        printable(message[0] != '\0' ? message.data() : curl_easy_strerror(code), 200);
  response.transient = is_transient(code, response.status);
  return response;
}

}  // namespace onebit::hub

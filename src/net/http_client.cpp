#include "net/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::net {
namespace {

constexpr int kPollMilliseconds = 20;
constexpr long kMaxConnectSeconds = 30;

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

}  // namespace

struct Transfer::State {
  Request request;
  Response response;
  bool ended = false;
  std::exception_ptr thrown;  // held here while libcurl's C frames unwind
  std::array<char, CURL_ERROR_SIZE> error_message{};
  CURLM* multi = curl_multi_init();
  CURL* easy = curl_easy_init();
  curl_slist* post_headers = nullptr;

  ~State() {
    curl_multi_remove_handle(multi, easy);
    curl_easy_cleanup(easy);
    curl_multi_cleanup(multi);
    curl_slist_free_all(post_headers);
  }

  static size_t on_header(char* data, size_t /*one*/, size_t size, void* context) {
    const std::string_view line(data, size);
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) return size;
    std::string name(line.substr(0, colon));
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    std::string_view value = line.substr(0, line.find_last_not_of(" \t\r\n") + 1).substr(colon + 1);
    value.remove_prefix(std::min(value.size(), value.find_first_not_of(" \t")));
    static_cast<State*>(context)->response.headers[name] = value;
    return size;
  }

  static size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
    State& state = *static_cast<State*>(context);
    curl_easy_getinfo(state.easy, CURLINFO_RESPONSE_CODE, &state.response.status);
    try {
      state.request.receive(state.response, {data, size});
      return size;
    } catch (...) {
      state.thrown = std::current_exception();
      return 0;
    }
  }

  void configure() {
    const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(easy, option, value); };
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_NOBODY, request.receive ? 0L : 1L);
    set(CURLOPT_USERAGENT, "onebit/" ONEBIT_VERSION);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, 1L << 18);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_ERRORBUFFER, error_message.data());
    set(CURLOPT_HEADERFUNCTION, on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, on_body);
    set(CURLOPT_WRITEDATA, this);
    if (request.first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
    if (!request.json.empty()) {
      post_headers = curl_slist_append(nullptr, "Content-Type: application/json");
      post_headers = curl_slist_append(post_headers, "Expect:");  // no wait for a 100 Continue
      set(CURLOPT_HTTPHEADER, post_headers);
      set(CURLOPT_POSTFIELDS, request.json.c_str());
    }
    if (!request.bearer_token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
    }
    if (request.follow_redirects) {
      set(CURLOPT_FOLLOWLOCATION, 1L);
      set(CURLOPT_MAXREDIRS, 10L);
      set(CURLOPT_REDIR_PROTOCOLS_STR, request.url.starts_with("https:") ? "https" : "http,https");
    }
    if (!request.use_proxy) set(CURLOPT_PROXY, "");
    // Only Windows asks whether a certificate was revoked, and many networks do not let it.
    set(CURLOPT_SSL_OPTIONS, long{CURLSSLOPT_REVOKE_BEST_EFFORT});
    if (!request.ca_file.empty()) set(CURLOPT_CAINFO, request.ca_file.c_str());
    if (!request.ca_folder.empty()) set(CURLOPT_CAPATH, request.ca_folder.c_str());
    if (request.stall_seconds > 0) {
      set(CURLOPT_CONNECTTIMEOUT, std::min(request.stall_seconds, kMaxConnectSeconds));
      set(CURLOPT_LOW_SPEED_LIMIT, 1L);
      set(CURLOPT_LOW_SPEED_TIME, request.stall_seconds);
    }
    set(CURLOPT_TIMEOUT, request.timeout_seconds);
  }

  void finish(CURLcode code) {
    ended = true;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &response.status);
    curl_easy_getinfo(easy, CURLINFO_RETRY_AFTER, &retry_after);
    response.retry_after = static_cast<long>(std::clamp<curl_off_t>(retry_after, 0, INT32_MAX));
    response.timed_out = code == CURLE_OPERATION_TIMEDOUT;
    response.transient = is_transient(code, response.status);
    if (code == CURLE_OK) return;
    response.failure_kind = curl_easy_strerror(code);
    response.failure =
        printable(error_message[0] != '\0' ? error_message.data() : curl_easy_strerror(code), 200);
  }
};

Transfer::Transfer(Request request) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  state_ = std::make_unique<State>();
  if (started != CURLE_OK || state_->multi == nullptr || state_->easy == nullptr)
    fail(ErrorCode::kIo, "libcurl failed to start");
  state_->request = std::move(request);
  state_->configure();
  curl_multi_add_handle(state_->multi, state_->easy);
}

Transfer::~Transfer() = default;

bool Transfer::poll() {
  if (state_->ended) return true;
  int count = 0;
  curl_multi_poll(state_->multi, nullptr, 0, kPollMilliseconds, nullptr);
  if (curl_multi_perform(state_->multi, &count) != CURLM_OK) fail(ErrorCode::kIo, "libcurl failed");
  if (const CURLMsg* message = curl_multi_info_read(state_->multi, &count))
    state_->finish(message->data.result);
  if (state_->thrown) std::rethrow_exception(state_->thrown);
  return state_->ended;
}

const Response& Transfer::response() const { return state_->response; }

void require_client(std::string_view /*purpose*/) {}

}  // namespace onebit::net

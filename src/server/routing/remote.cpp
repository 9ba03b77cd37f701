#include "server/routing/remote.h"

#include <curl/curl.h>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "server/api/conversations.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxReplyBytes = size_t{4} << 20;

size_t receive(char* bytes, size_t /*one*/, size_t count, void* target) {
  std::string& body = *static_cast<std::string*>(target);
  return body.append(bytes, count).size() <= kMaxReplyBytes ? count : 0;
}

int check_client(void* client, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/,
                 curl_off_t /*unused*/) {
  return static_cast<const Responder*>(client)->gone() ? 1 : 0;
}

HttpResponse post(const Expert& expert, const std::string& body, int timeout_seconds,
                  const Responder& client) {
  [[maybe_unused]] static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  if (!curl || !headers) fail(ErrorCode::kIo, "libcurl cannot start");
  if (!expert.api_key.empty())
    curl_slist_append(headers.get(), ("Authorization: Bearer " + expert.api_key).c_str());
  HttpResponse response;
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(curl.get(), option, value);
  };
  set(CURLOPT_URL, (expert.url + "/chat/completions").c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_POSTFIELDS, body.c_str());
  set(CURLOPT_USERAGENT, "onebit/" ONEBIT_VERSION);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT, long{timeout_seconds});
  set(CURLOPT_WRITEFUNCTION, receive);
  set(CURLOPT_WRITEDATA, &response.body);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_XFERINFOFUNCTION, check_client);
  set(CURLOPT_XFERINFODATA, &client);
  const CURLcode code = curl_easy_perform(curl.get());
  if (code == CURLE_OPERATION_TIMEDOUT)
    fail(ErrorCode::kIo, "it gave no answer within {} s", timeout_seconds);
  if (code == CURLE_WRITE_ERROR)
    fail(ErrorCode::kIo, "its reply is larger than {}", format_bytes(kMaxReplyBytes));
  if (code != CURLE_OK) fail(ErrorCode::kIo, "{}", curl_easy_strerror(code));
  long status = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  response.status = static_cast<int>(status);
  return response;
}

// A server that refuses a key may quote it.
std::string cause_of(const HttpResponse& response) {
  if (response.status == 401 || response.status == 403) return ": its key was refused";
  try {
    const Field error = Field::parse(response.body)["error"];
    return ": " + printable((error.is_object() ? error["message"] : error).text(), 300);
  } catch (const ApiError&) {
    return {};
  }
}

}  // namespace

void require_remote_experts() {}

std::string ask_remote(const Expert& expert, const std::string& question, int timeout_seconds,
                       const Responder& client) {
  const Json messages = Json::array({Json::object({{"role", "user"}, {"content", question}})});
  const HttpResponse response =
      post(expert, Json::object({{"model", expert.model}, {"messages", messages}}).text(),
           timeout_seconds, client);
  if (response.status != 200)
    fail(ErrorCode::kIo, "it answered with status {}{}", response.status, cause_of(response));
  return read_content(
      Field::parse(response.body, "its reply")["choices"].at(0)["message"]["content"]);
}

}  // namespace onebit::server

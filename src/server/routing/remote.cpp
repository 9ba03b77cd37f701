#include "server/routing/remote.h"

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "net/http_client.h"
#include "server/api/conversation/fields.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxReplyBytes = size_t{4} << 20;

HttpResponse post(const Expert& expert, std::string body, int timeout_seconds,
                  const Responder& client) {
  HttpResponse reply;
  const auto receive = [&](const net::Response&, std::string_view piece) {
    if (reply.body.append(piece).size() > kMaxReplyBytes)
      fail(ErrorCode::kIo, "its reply is larger than {}", format_bytes(kMaxReplyBytes));
  };
  net::Transfer transfer({.url = expert.url + "/chat/completions",
                          .json = std::move(body),
                          .receive = receive,
                          .bearer_token = expert.api_key,
                          .timeout_seconds = timeout_seconds});
  while (!transfer.poll()) {
    if (client.gone()) fail(ErrorCode::kIo, "the client has gone");
  }
  const net::Response& response = transfer.response();
  if (response.timed_out) fail(ErrorCode::kIo, "it gave no answer within {} s", timeout_seconds);
  if (!response.failure.empty()) fail(ErrorCode::kIo, "{}", response.failure_kind);
  reply.status = static_cast<int>(response.status);
  return reply;
}

// Returns ": " and the remote error's message, or "" if it has none. A 401 or 403 gets a fixed text
// instead, because its message may quote the API key.
std::string cause_of(const HttpResponse& response) {
  if (response.status == 401 || response.status == 403) return ": its key was refused";
  try {
    const Field error = parse_json_object(response.body)["error"];
    return ": " + printable((error.is_object() ? error["message"] : error).text(), 300);
  } catch (const ApiError&) {
    return {};
  }
}

}  // namespace

void require_remote_experts() { net::require_client("ask an expert that has a 'url'"); }

std::string ask_remote(const Expert& expert, const std::string& question, int timeout_seconds,
                       const Responder& client) {
  const Json messages = Json::array({Json::object({{"role", "user"}, {"content", question}})});
  const HttpResponse response =
      post(expert, Json::object({{"model", expert.model}, {"messages", messages}}).text(),
           timeout_seconds, client);
  if (response.status != 200)
    fail(ErrorCode::kIo, "it answered with status {}{}", response.status, cause_of(response));
  return read_content(
      parse_json_object(response.body, "its reply")["choices"].at(0)["message"]["content"]);
}

}  // namespace onebit::server

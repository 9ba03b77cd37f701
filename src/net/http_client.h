#pragma once

// The HTTP client, over libcurl, for downloads, the server's calls to remote models, and the NPU's
// runtime.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace onebit::net {

struct Response {
  long status = 0;
  // Names are in lower case. Over a chain of redirects, the last value of each name is kept.
  std::map<std::string, std::string> headers;
  long retry_after = 0;      // seconds that a Retry-After header asks for
  std::string failure;       // why the transfer broke off; empty if it did not
  std::string failure_kind;  // `failure` in general words, which name no host
  bool timed_out = false;    // the failure is a time limit of the request
  bool transient = false;    // the failure or the status may pass if the request is sent again

  bool ok() const { return failure.empty() && status >= 200 && status < 300; }

  // Empty if there is no such header.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string() : found->second;
  }
};

struct Request {
  std::string url;
  std::string json;         // the body of a POST; empty for a GET or a HEAD
  uint64_t first_byte = 0;  // asks for a range from this offset, which a server may ignore
  // Gets the body piece by piece, whatever the status, and may throw. Without it the request is a
  // HEAD.
  std::function<void(const Response& head, std::string_view piece)> receive;

  std::string bearer_token;       // sent only to the URL's own scheme, host and port
  bool follow_redirects = false;  // never from HTTPS to HTTP
  bool use_proxy = true;          // as the usual proxy variables say
  std::string ca_file;            // trusted certificates, in place of the system's
  std::string ca_folder;
  long stall_seconds = 0;    // time limit for connecting and for a silence; 0 for none
  long timeout_seconds = 0;  // time limit for the whole transfer; 0 for none
};

// One request in flight. Destroying it closes the connection.
class Transfer {
 public:
  explicit Transfer(Request request);
  ~Transfer();

  // Waits at most 20 ms for the network and passes on what arrived. Returns true once the transfer
  // has ended. Rethrows what Request::receive throws.
  bool poll();
  const Response& response() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Runs one request to its end. It is not retried.
inline Response send(Request request) {
  Transfer transfer(std::move(request));
  while (!transfer.poll()) {
  }
  return transfer.response();
}

// Throws if this build has no HTTP client. `purpose` completes "so it cannot ...".
void require_client(std::string_view purpose);

}  // namespace onebit::net

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace onebit::hub {

struct Response {
  long status = 0;
  // Names in upper case. Over a chain of redirects the last value of each name is kept.
  std::map<std::string, std::string> headers;
  std::string failure;     // why the exchange broke off; empty if it did not
  bool transient = false;  // trying again may help

  bool ok() const { return failure.empty() && status >= 200 && status < 300; }
  std::string header(const std::string& name) const;
};

struct Request {
  std::string url;
  uint64_t from = 0;  // the first byte wanted; a server may ignore it
  // Gets the body of a successful reply, piece by piece, and may throw. Without it the request is a
  // HEAD.
  std::function<void(const Response& head, std::string_view piece)> receive;
};

// One attempt, following redirects. The token goes to the first URL's scheme, host and port alone.
Response send(const Settings& settings, const Request& request);

// Percent-encodes all but the slashes and the unreserved characters.
std::string escape_path(std::string_view path);

constexpr long kUsualWaitSeconds =
    60;  // the longest that somebody who wants a model is kept waiting

// If the reply says that the rate limit's window has no requests left, sleeps until the next, if
// that is soon enough.
void wait_for_quota(const Response& response, long longest_wait);

// Spaces out the attempts at one transfer.
class Retries {
 public:
  explicit Retries(long longest_wait = kUsualWaitSeconds) : longest_wait_(longest_wait) {}

  // Sleeps and returns true if the failed exchange deserves another attempt.
  bool wait(const Response& response);
  void reset() { failures_ = 0; }

 private:
  long longest_wait_;
  int failures_ = 0;
};

}  // namespace onebit::hub

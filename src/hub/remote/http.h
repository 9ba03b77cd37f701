#pragma once

// Requests to the Hub: its token, its rate limit, and retries.

#include <string>
#include <string_view>

#include "hub/settings.h"
#include "net/http_client.h"

namespace onebit::hub {

using net::Response;

// The length of the Hub's rate-limit window, and so the longest wait that it can fairly ask for.
constexpr long kMaxWaitSeconds = 300;

// Sends the request with the settings' token and certificates, following redirects.
// Request::receive gets the body only of a successful reply. If the Hub rejects the token, the
// request is repeated without it, since a public model needs none.
Response send(const Settings& settings, net::Request request);

// Percent-encodes all but the slashes and the unreserved characters.
std::string escape_path(std::string_view path);

// How long the reply asks the client to wait, by Retry-After or RateLimit. 0 if it does not.
long requested_wait(const Response& response);

// If a successful reply used the last request of the rate-limit window, sleeps until the next one.
void wait_for_quota(const Settings& settings, const Response& response);

// Counts the attempts at one transfer, and backs off between them.
class Retries {
 public:
  explicit Retries(const Settings& settings) : settings_(settings) {}

  // Sleeps and returns true if the failed request deserves another attempt.
  bool wait(const Response& response);
  void reset() { failures_ = 0; }

 private:
  const Settings& settings_;
  int failures_ = 0;
};

}  // namespace onebit::hub

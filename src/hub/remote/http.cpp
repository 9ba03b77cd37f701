#include "hub/remote/http.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "hub/strings.h"

namespace onebit::hub {
namespace {

// The seconds until requests are allowed again, or 0 if they are now. The header reads
// RateLimit: "api";r=REQUESTS_LEFT;t=SECONDS_TO_THE_NEXT_WINDOW.
long seconds_to_quota(const Response& response) {
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  const auto field = [&](std::string_view name) {
    const size_t at = limit.find(name);
    return at == std::string::npos ? -1
                                   : std::strtol(limit.c_str() + at + name.size(), nullptr, 10);
  };
  return field(";r=") == 0 || response.status == 429 ? std::max(0L, field(";t=")) : 0;
}

void check_cancelled(const Settings& settings) {
  if (settings.cancelled && settings.cancelled())
    fail(ErrorCode::kIo, "the download was cancelled");
}

Response transfer(const Settings& settings, const net::Request& request) {
  net::Transfer running(request);
  while (!running.poll()) check_cancelled(settings);
  return running.response();
}

void pause(const Settings& settings, std::chrono::milliseconds length) {
  const auto end = std::chrono::steady_clock::now() + length;
  while (std::chrono::steady_clock::now() < end) {
    check_cancelled(settings);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace

Response send(const Settings& settings, net::Request request) {
  net::require_client("download; fetch the model in another way, and give its path");
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    fail(ErrorCode::kBadInput, "HF_ENDPOINT is '{}'; it must begin with https:// or http://",
         printable(settings.endpoint));
  }
  if (std::ranges::any_of(settings.token, [](char c) { return c <= ' ' || c > '~'; })) {
    fail(ErrorCode::kBadInput, "{} holds a space or another character that no token has",
         settings.token_source);
  }
  request.follow_redirects = true;
  request.bearer_token = settings.token;
  request.ca_file = settings.ca_file;
  request.ca_folder = settings.ca_folder;
  request.stall_seconds = settings.stall_seconds;
  if (request.receive) {
    request.receive = [receive = request.receive](const Response& head, std::string_view piece) {
      if (head.ok()) receive(head, piece);
    };
  }
  Response response = transfer(settings, request);
  if (response.status != 401 || settings.token.empty()) return response;

  request.bearer_token.clear();
  Response anonymous = transfer(settings, request);
  if (!anonymous.ok() && !anonymous.transient) return response;
  if (static std::atomic<bool> reported; !reported.exchange(true))
    log_warning(fmt::format("the Hub rejects {}; going on without it", settings.token_source));
  return anonymous;
}

std::string escape_path(std::string_view path) {
  std::string result;
  for (const char c : path) {
    const bool plain =
        (c >= '-' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '_';
    result += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return result;
}

long requested_wait(const Response& response) {
  return std::max(response.retry_after, seconds_to_quota(response));
}

void wait_for_quota(const Settings& settings, const Response& response) {
  const long seconds = seconds_to_quota(response);
  if (seconds <= 0 || seconds > kMaxWaitSeconds) return;
  log_info(fmt::format("The Hub's rate limit is reached; going on in {} s", seconds));
  pause(settings, std::chrono::seconds(seconds));
}

bool Retries::wait(const Response& response) {
  constexpr std::array kBackoffMilliseconds{100L, 1000L, 3000L};
  const long seconds = requested_wait(response);
  const bool exhausted = !settings_.retry || failures_ == std::ssize(kBackoffMilliseconds);
  if (!response.transient || exhausted || seconds > kMaxWaitSeconds) return false;
  if (seconds > 0) {
    log_info(
        fmt::format("The Hub is busy (HTTP {}); trying again in {} s", response.status, seconds));
  }
  const long milliseconds = seconds > 0 ? seconds * 1000 : kBackoffMilliseconds[failures_];
  pause(settings_, std::chrono::milliseconds(milliseconds));
  ++failures_;
  return true;
}

}  // namespace onebit::hub

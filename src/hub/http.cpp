#include "hub/http.h"

#include <array>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "hub/words.h"

namespace onebit::hub {
namespace {

// RateLimit: "api";r=REQUESTS_LEFT;t=SECONDS_TO_THE_NEXT_WINDOW. Gives 0 if some are left.
long seconds_to_quota(const Response& response) {
  std::string limit = response.header("RATELIMIT");
  std::erase(limit, ' ');
  const auto field = [&](std::string_view name) {
    const size_t at = limit.find(name);
    return at == std::string::npos ? -1
                                   : std::strtol(limit.c_str() + at + name.size(), nullptr, 10);
  };
  return field(";r=") == 0 || response.status == 429 ? std::max(0L, field(";t=")) : 0;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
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

void wait_for_quota(const Response& response, long longest_wait) {
  const long seconds = seconds_to_quota(response);
  if (seconds <= 0 || seconds > longest_wait) return;
  log_info(fmt::format("The Hub's rate limit is reached; going on in {} s", seconds));
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
}

bool Retries::wait(const Response& response) {
  constexpr std::array kMilliseconds{100L, 1000L, 3000L};
  const long asked = std::max(std::strtol(response.header("RETRY-AFTER").c_str(), nullptr, 10),
                              seconds_to_quota(response));
  if (!response.transient || failures_ == std::ssize(kMilliseconds) || asked > longest_wait_)
    return false;
  if (asked > 0)
    log_info(
        fmt::format("The Hub is busy (HTTP {}); trying again in {} s", response.status, asked));
  std::this_thread::sleep_for(
      std::chrono::milliseconds(asked > 0 ? asked * 1000 : kMilliseconds[failures_]));
  ++failures_;
  return true;
}

}  // namespace onebit::hub

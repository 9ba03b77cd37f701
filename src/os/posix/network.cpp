#include "os/network.h"

#include <arpa/inet.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>

namespace onebit::os {

std::optional<uint32_t> parse_ipv4(const std::string& text) {
  in_addr address{};
  if (inet_pton(AF_INET, text.c_str(), &address) != 1) return std::nullopt;
  return ntohl(address.s_addr);
}

void prepare_listener(intptr_t socket) {
  const int yes = 1;
  setsockopt(static_cast<int>(socket), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
}

void allow_many_connections() {
  constexpr rlim_t kMaxOnMacos = 10240;  // macOS reports no hard limit, but refuses more than this
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur =
      limit.rlim_max == RLIM_INFINITY ? std::max(limit.rlim_cur, kMaxOnMacos) : limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace onebit::os

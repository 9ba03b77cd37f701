#include "os/network.h"

#include <winsock2.h>
#include <ws2tcpip.h>

namespace onebit::os {

std::optional<uint32_t> parse_ipv4(const std::string& text) {
  in_addr address{};
  if (inet_pton(AF_INET, text.c_str(), &address) != 1) return std::nullopt;
  return ntohl(address.s_addr);
}

// On Windows, SO_REUSEADDR would let a second server take a port that is in use.
void prepare_listener(intptr_t socket) {
  const BOOL yes = TRUE;
  setsockopt(static_cast<SOCKET>(socket), SOL_SOCKET, SO_EXCLUSIVEADDRUSE,
             reinterpret_cast<const char*>(&yes), sizeof yes);
}

void allow_many_connections() {}

}  // namespace onebit::os

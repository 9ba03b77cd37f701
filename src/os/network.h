#pragma once

// The socket calls that Asio does not wrap portably.

#include <cstdint>
#include <optional>
#include <string>

namespace onebit::os {

// Parses a dotted-decimal IPv4 address. The first number becomes the highest byte.
std::optional<uint32_t> parse_ipv4(const std::string& text);

// Call it before bind(). The port can then be reused as soon as this server has ended, but not
// while it is listening.
void prepare_listener(intptr_t socket);

// Raises the limit on open files, whose usual value of 1,024 would cap the server's connections.
void allow_many_connections();

}  // namespace onebit::os

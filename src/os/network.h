#pragma once

// What Asio leaves to the system.

#include <cstdint>
#include <optional>
#include <string>

namespace onebit::os {

// Of four decimal numbers with dots; the first is the highest byte.
std::optional<uint32_t> parse_ipv4(const std::string& text);

// Before binding: a port may be taken again as soon as its server has ended, and never while that
// listens.
void prepare_listener(intptr_t socket);

// The usual limit on open files, 1,024, would be reached before a server's own.
void allow_many_connections();

}  // namespace onebit::os

#pragma once

// Sizes in bytes, as people write them in flags and configuration files.

#include <cstdint>
#include <optional>
#include <string_view>

namespace onebit {

// Parses text such as "4096", "6G", "1.5 GiB" or "800 MB", in either case. K, M, G and T, alone or
// with "iB", are powers of 1024, and with "B" they are powers of 1000. A number with no unit is
// bytes. Returns nothing for any other text, or for 2^63 bytes or more.
std::optional<uint64_t> parse_size(std::string_view text);

}  // namespace onebit

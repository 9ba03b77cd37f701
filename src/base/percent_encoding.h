#pragma once

// Percent-encoding, as in URIs (RFC 3986).

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

namespace onebit {

// Replaces each %XX with its byte. A '%' without two hexadecimal digits stays, and so does '+'.
inline std::string decode_percent(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = text.data() + i + 1;
    const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    bytes += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return bytes;
}

}  // namespace onebit

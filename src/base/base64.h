#pragma once

// Base64, as in RFC 4648.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace onebit {

constexpr std::string_view kBase64Digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// The result is padded with "=".
inline std::string encode_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const std::string_view group = bytes.substr(at, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < group.size(); ++i)
      bits |= uint32_t{static_cast<uint8_t>(group[i])} << (16 - 8 * i);
    for (size_t i = 0; i <= group.size(); ++i)
      text[at / 3 * 4 + i] = kBase64Digits[bits >> (18 - 6 * i) & 63];
  }
  return text;
}

// Padding is optional, and line breaks are skipped. Returns nothing if `text` is not Base64.
inline std::optional<std::string> decode_base64(std::string_view text) {
  std::string bytes;
  uint32_t bits = 0;
  int bit_count = 0;
  for (const char letter : text.substr(0, text.find('='))) {
    if (letter == '\r' || letter == '\n') continue;
    const size_t digit = kBase64Digits.find(letter);
    if (digit == std::string_view::npos) return std::nullopt;
    bits = bits << 6 | static_cast<uint32_t>(digit);
    bit_count += 6;
    if (bit_count < 8) continue;
    bit_count -= 8;
    bytes += static_cast<char>(bits >> bit_count & 0xFF);
  }
  return bytes;
}

}  // namespace onebit

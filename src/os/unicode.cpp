#include <cstdint>

#include "os/encoding.h"

namespace onebit::os {
namespace {

bool is_surrogate(uint32_t unit) { return unit >> 11 == 0xD800 >> 11; }

Decoded decode(std::string_view bytes, size_t width) {
  const bool little = bytes.starts_with('\xFF');
  const auto unit = [&](size_t at) {
    uint32_t value = 0;
    for (size_t i = 0; i < width; ++i)
      value = value << 8 | static_cast<uint8_t>(bytes[at + (little ? width - 1 - i : i)]);
    return value;
  };
  Decoded result;
  for (size_t at = width; at < bytes.size(); at += width) {
    if (at + width > bytes.size()) return {{}, at};
    uint32_t code = unit(at);
    if (width == 2 && code >> 10 == 0xD800 >> 10 && at + 4 <= bytes.size() &&
        unit(at + 2) >> 10 == 0xDC00 >> 10) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    if (is_surrogate(code) || code > 0x10FFFF) return {{}, at};
    append_utf8(code, result.text);
  }
  return result;
}

}  // namespace

void append_utf8(uint32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int continuations = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const uint32_t lead_marker = 0xFF80 >> continuations;  // its low byte is 0xC0, 0xE0 or 0xF0
  text += static_cast<char>(lead_marker | code >> (6 * continuations));
  for (int i = continuations - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
  }
}

std::string encode_utf8(uint32_t code) {
  std::string text;
  append_utf8(code, text);
  return text;
}

Decoded utf16_to_utf8(std::string_view bytes) { return decode(bytes, 2); }
Decoded utf32_to_utf8(std::string_view bytes) { return decode(bytes, 4); }

}  // namespace onebit::os

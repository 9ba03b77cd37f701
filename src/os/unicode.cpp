// Conversions between Unicode's own encodings, which need no library and so work in every build.

#include <array>
#include <cstdint>

#include "os/encoding.h"

namespace onebit::os {
namespace {

bool is_high_surrogate(uint32_t unit) { return unit >= 0xD800 && unit < 0xDC00; }
bool is_low_surrogate(uint32_t unit) { return unit >= 0xDC00 && unit < 0xE000; }

// Decodes units of `width` bytes. The first unit is the byte-order mark.
Decoded decode(std::string_view bytes, size_t width) {
  const bool little_endian = bytes.starts_with('\xFF');
  const auto unit = [&](size_t at) {
    uint32_t value = 0;
    for (size_t i = 0; i < width; ++i)
      value = value << 8 | static_cast<uint8_t>(bytes[at + (little_endian ? width - 1 - i : i)]);
    return value;
  };
  Decoded result;
  for (size_t at = width; at < bytes.size(); at += width) {
    if (at + width > bytes.size()) return {{}, at};
    uint32_t code = unit(at);
    if (width == 2 && is_high_surrogate(code) && at + 4 <= bytes.size() &&
        is_low_surrogate(unit(at + 2))) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    if (is_high_surrogate(code) || is_low_surrogate(code) || code > 0x10FFFF) return {{}, at};
    append_utf8(code, result.text);
  }
  return result;
}

}  // namespace

void append_utf8(uint32_t code, std::string& text) {
  constexpr std::array<uint32_t, 4> kLeadBits{0, 0xC0, 0xE0, 0xF0};
  int continuations = 0;  // each holds six bits
  for (const uint32_t first_longer : {0x80U, 0x800U, 0x10000U}) {
    if (code >= first_longer) ++continuations;
  }
  text += static_cast<char>(kLeadBits[continuations] | code >> (6 * continuations));
  for (int i = continuations - 1; i >= 0; --i)
    text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

std::string encode_utf8(uint32_t code) {
  std::string text;
  append_utf8(code, text);
  return text;
}

Decoded utf16_to_utf8(std::string_view bytes) { return decode(bytes, 2); }
Decoded utf32_to_utf8(std::string_view bytes) { return decode(bytes, 4); }

}  // namespace onebit::os

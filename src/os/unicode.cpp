#include <cstdint>

#include "os/encoding.h"

namespace onebit::os {
namespace {

bool is_surrogate(uint32_t unit) { return unit >> 11 == 0xD800 >> 11; }

void append(std::string& text, uint32_t code) {
  const int later = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(later == 0 ? code : 0xFF80 >> later | code >> (6 * later));
  for (int i = later - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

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
    append(result.text, code);
  }
  return result;
}

}  // namespace

Decoded utf16_to_utf8(std::string_view bytes) { return decode(bytes, 2); }
Decoded utf32_to_utf8(std::string_view bytes) { return decode(bytes, 4); }

}  // namespace onebit::os

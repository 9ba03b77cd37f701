#pragma once

// Conversion of text to UTF-8.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace onebit::os {

// The project's UTF-8 encoder. `code` is a code point, at most U+10FFFF.
void append_utf8(uint32_t code, std::string& text);
std::string encode_utf8(uint32_t code);

struct Decoded {
  std::string text;                // UTF-8
  std::optional<size_t> fault_at;  // on failure, the offset of the first invalid byte
};

// `encoding` is an IANA name, such as "windows-1252" or "Shift_JIS". Text in "UTF-16" or "UTF-32"
// must begin with a byte-order mark. Returns nothing if the system does not know the encoding.
std::optional<Decoded> to_utf8(std::string bytes, const std::string& encoding);

// Each needs `bytes` to begin with a byte-order mark. Unlike to_utf8(), which only the executable
// links, they are in the library too.
Decoded utf16_to_utf8(std::string_view bytes);
Decoded utf32_to_utf8(std::string_view bytes);

}  // namespace onebit::os

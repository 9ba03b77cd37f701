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
  std::optional<size_t> fault_at;  // the first byte that is no part of a character
};

// `encoding` is a name of IANA's, such as "windows-1252" or "Shift_JIS". "UTF-16" and "UTF-32"
// begin with a byte-order mark. Nothing if the system does not know the encoding.
std::optional<Decoded> to_utf8(std::string bytes, const std::string& encoding);

// The same for those two, which need nothing of the system.
Decoded utf16_to_utf8(std::string_view bytes);
Decoded utf32_to_utf8(std::string_view bytes);

}  // namespace onebit::os

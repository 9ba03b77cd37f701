#pragma once

// UTF-8 decoding and the Unicode properties that the project uses, over utf8proc. Every function
// accepts invalid UTF-8.

#include <cstdint>
#include <string>
#include <string_view>

#include "os/encoding.h"

namespace onebit {

struct Utf8Char {
  static constexpr int32_t kBad = -1;
  static constexpr int32_t kUnfinished = -2;  // the text ends inside the character

  int32_t code = kBad;
  // The length in bytes. For kBad and kUnfinished it is that of the longest prefix of a valid
  // sequence, and at least 1.
  size_t size = 1;
};

// Decode the first or the last character of `text`, which must not be empty.
Utf8Char first_char(std::string_view text);
Utf8Char last_char(std::string_view text);

using os::append_utf8;
using os::encode_utf8;

// The length in bytes of the longest prefix of `text` that is valid UTF-8.
size_t valid_prefix(std::string_view text);

// The number of code points in `text`, where an invalid sequence counts as one.
size_t count_chars(std::string_view text);

// The longest prefix of at most `max_bytes` that does not end inside a character.
std::string_view truncate_utf8(std::string_view text, size_t max_bytes);

// Whether the code point has Unicode's White_Space property.
bool is_white_space(int32_t code);
// Remove Unicode whitespace from the start or the end of `text`.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

// Whether the code point is a letter, a combining mark or a number.
bool is_word_char(int32_t code);
// Whether the code point matches a regex's \w: a letter, mark, digit, underscore or joiner.
bool is_regex_word_char(int32_t code);

// Converts `text` to Unicode normalization form C. Invalid bytes are kept as they are.
std::string to_nfc(std::string_view text);

}  // namespace onebit

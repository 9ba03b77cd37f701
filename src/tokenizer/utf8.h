#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace onebit {

struct Utf8Char {
  static constexpr int32_t kBad = -1;
  static constexpr int32_t kUnfinished = -2;  // the text ends inside it

  int32_t code = kBad;
  size_t size =
      1;  // bytes; for the two cases above, the longest start of a valid sequence, and at least 1
};

// `text` is not empty.
Utf8Char first_char(std::string_view text);

// `code` is a Unicode scalar value.
void append_utf8(int32_t code, std::string& text);

// The bytes before the first bad or unfinished sequence.
size_t valid_prefix(std::string_view text);

// Unicode's White_Space.
bool is_white_space(int32_t code);

// A letter, a mark or a number.
bool is_word_char(int32_t code);

// Normalisation form C. Bad bytes stay as they are.
std::string to_nfc(std::string_view text);

}  // namespace onebit

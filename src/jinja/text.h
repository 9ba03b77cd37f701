#pragma once

// Strings with taint tracking, and Python's Unicode operations on them. Every byte carries a mark:
// 1 if it came from an untrusted variable, and otherwise 0. The marks keep users' text from being
// tokenized as control tokens.

#include <cstdint>
#include <string>
#include <string_view>

#include "jinja/budget.h"

namespace onebit::jinja {

constexpr size_t kNotFound = std::string_view::npos;

struct TextView {
  std::string_view bytes;
  const char* marks = nullptr;  // one for each byte: 1 if it is untrusted, else 0

  size_t size() const { return bytes.size(); }
  TextView part(size_t begin, size_t end) const {
    return {bytes.substr(begin, end - begin), marks + begin};
  }
};

class Text {
 public:
  TextView view() const { return {bytes_, marks_.data()}; }
  size_t size() const { return bytes_.size(); }

  void append(TextView text);
  void append(std::string_view bytes, char mark = 0);
  void repeat(std::string_view bytes, int64_t count);
  void reserve(size_t capacity);

  // Whether `bytes` more bytes can be appended in place: without reallocating, and to a buffer that
  // no other thread shares.
  bool has_room(size_t bytes) const {
    return size() + bytes <= capacity_ && charge_.belongs_to_this_rendering();
  }

 private:
  void grow(size_t bytes);

  std::string bytes_;
  std::string marks_;
  size_t capacity_ = 0;
  MemoryCharge charge_;
};

// next_char and previous_char take and return byte offsets. A character extends to the next byte
// that is not a continuation byte, so invalid UTF-8 passes through unchanged.
size_t next_char(std::string_view text, size_t at);
size_t previous_char(std::string_view text, size_t at);
size_t count_chars(std::string_view text);
// The byte offset of character `index`, which counts from the end if negative, or kNotFound.
size_t locate_char(std::string_view text, int64_t index);
int32_t decode_char(std::string_view text, size_t at);  // U+FFFD for invalid UTF-8

size_t find_text(std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last_text(std::string_view text, std::string_view needle);

// Character classes, as Python's str.isspace() and its relatives define them.
bool is_space(int32_t code);
bool is_letter(int32_t code);
bool is_decimal(int32_t code);
bool is_other_number(int32_t code);  // fractions, superscripts, Roman numerals
bool is_printable(int32_t code);
bool is_lower(int32_t code);
bool is_upper(int32_t code);
bool is_cased(int32_t code);

size_t skip_space(std::string_view text, size_t at);
size_t skip_space_back(std::string_view text, size_t at);

enum class Case { kLower, kUpper, kCapitalize, kTitle };
void append_in_case(Text& out, TextView text, Case wanted);

}  // namespace onebit::jinja

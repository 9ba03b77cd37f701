#include "tokenizer/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace onebit {
namespace {

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Sorts the combining marks of the decomposed `codes` into canonical order, composes them, appends
// the UTF-8 to `out` and clears `codes`. utf8proc's own sort is quadratic on a long run of marks.
void flush_composed(std::vector<int32_t>& codes, std::string& out) {
  if (codes.empty()) return;
  const auto is_starter = [](int32_t code) { return combining_class(code) == 0; };
  for (auto marks = codes.begin();
       (marks = std::find_if_not(marks, codes.end(), is_starter)) != codes.end();) {
    const auto end = std::find_if(marks, codes.end(), is_starter);
    std::stable_sort(marks, end,
                     [](int32_t a, int32_t b) { return combining_class(a) < combining_class(b); });
    marks = end;
  }
  const auto count = static_cast<utf8proc_ssize_t>(codes.size());
  codes.push_back(0);  // the result is written in place, with a terminator
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  const utf8proc_ssize_t bytes = utf8proc_reencode(codes.data(), count, options);
  out.append(reinterpret_cast<const char*>(codes.data()), static_cast<size_t>(bytes));
  codes.clear();
}

}  // namespace

// This does not use utf8proc_iterate, which cannot tell a truncated sequence from an invalid one,
// nor give the length of either.
Utf8Char first_char(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range excludes overlong forms, surrogates, and values past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  int32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {Utf8Char::kUnfinished, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {Utf8Char::kBad, i};
    code = code << 6 | (byte & 0x3F);
    low = 0x80;
    high = 0xBF;
  }
  return {code, size};
}

Utf8Char last_char(std::string_view text) {
  const size_t begin = truncate_utf8(text, text.size() - 1).size();
  const Utf8Char last = first_char(text.substr(begin));
  return begin + last.size == text.size() ? last : Utf8Char();
}

size_t valid_prefix(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Utf8Char next = first_char(text.substr(at));
    if (next.code < 0) break;
    at += next.size;
  }
  return at;
}

size_t count_chars(std::string_view text) {
  size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(first_char(text).size);
  return count;
}

std::string_view truncate_utf8(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return text;
  // A character has at most three continuation bytes.
  for (size_t back = 0; back <= std::min<size_t>(3, max_bytes); ++back) {
    if ((text[max_bytes - back] & 0xC0) != 0x80) return text.substr(0, max_bytes - back);
  }
  return text.substr(0, max_bytes);
}

bool is_white_space(int32_t code) {
  if (code < 0) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

std::string_view trim_start(std::string_view text) {
  for (Utf8Char next; !text.empty() && is_white_space((next = first_char(text)).code);) {
    text.remove_prefix(next.size);
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  for (Utf8Char last; !text.empty() && is_white_space((last = last_char(text)).code);) {
    text.remove_suffix(last.size);
  }
  return text;
}

bool is_word_char(int32_t code) {
  if (code < 0) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
}

bool is_regex_word_char(int32_t code) {
  if (code < 0) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D;
}

std::string to_nfc(std::string_view text) {
  // utf8proc 2.8 wrongly drops this jamo after a Hangul syllable, so composition restarts at it.
  constexpr int32_t kJamoOAe = 0x11A7;
  std::string out;
  out.reserve(text.size());
  std::vector<int32_t> codes;
  while (!text.empty()) {
    const Utf8Char next = first_char(text);
    if (next.code < 0x80 || next.code == kJamoOAe) flush_composed(codes, out);
    const bool ascii_follows = text.size() > 1 && static_cast<uint8_t>(text[1]) < 0x80;
    if (next.code < 0 || (next.code < 0x80 && ascii_follows)) {
      out += text.substr(0, next.size);
    } else {
      std::array<int32_t, 8> parts{};  // a canonical decomposition has at most four
      int boundary = 0;
      const auto count = utf8proc_decompose_char(next.code, parts.data(), parts.size(),
                                                 UTF8PROC_DECOMPOSE, &boundary);
      codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    }
    text.remove_prefix(next.size);
  }
  flush_composed(codes, out);
  return out;
}

}  // namespace onebit

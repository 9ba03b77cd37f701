#include "tokenizer/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace onebit {
namespace {

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Orders the marks of the decomposed `codes`, composes them, and moves them to `out`. The ordering
// is done here because utf8proc's takes quadratic time on a long run of marks.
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

void append_utf8(int32_t code, std::string& text) {
  std::array<uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()),
              utf8proc_encode_char(code, bytes.data()));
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

bool is_white_space(int32_t code) {
  if (code < 0) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_char(int32_t code) {
  if (code < 0) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
}

std::string to_nfc(std::string_view text) {
  constexpr int32_t kJamoOAe =
      0x11A7;  // utf8proc 2.8 swallows it after a syllable, with which it does not combine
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

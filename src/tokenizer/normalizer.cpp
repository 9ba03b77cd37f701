#include "tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "tokenizer/utf8.h"
#include "tokenizer/vocabulary.h"

namespace onebit {
namespace {

bool bert_drops(int32_t code) {
  if (code < 0 || code == 0xFFFD) return true;
  if (code == '\t' || code == '\n' || code == '\r') return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

bool is_chinese(int32_t code) {
  constexpr std::pair<int32_t, int32_t> kRanges[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(
      kRanges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

std::string normalize_for_bert(std::string_view text, Normalizer::Bert options) {
  std::string out;
  out.reserve(text.size());
  const auto append = [&](int32_t code) {
    append_utf8(options.lowercase ? utf8proc_tolower(code) : code, out);
    // U+0130 is the one capital whose lower case is two characters.
    if (options.lowercase && code == 0x130) append_utf8(0x307, out);
  };
  for (Utf8Char next; !text.empty(); text.remove_prefix(next.size)) {
    next = first_char(text);
    if (bert_drops(next.code)) continue;
    const bool chinese = is_chinese(next.code);
    if (chinese) out += ' ';
    if (is_white_space(next.code)) {
      out += ' ';
    } else if (!options.strip_accents || next.code < 0x80) {
      append(next.code);
    } else {
      std::array<int32_t, 8> parts{};  // a canonical decomposition has at most four
      int boundary = 0;
      const auto count = utf8proc_decompose_char(next.code, parts.data(), parts.size(),
                                                 UTF8PROC_DECOMPOSE, &boundary);
      for (const int32_t part : std::span(parts.data(), count)) {
        if (utf8proc_category(part) != UTF8PROC_CATEGORY_MN) append(part);
      }
    }
    if (chinese) out += ' ';
  }
  return out;
}

}  // namespace

std::string Normalizer::apply(std::string_view text, bool starts_text) const {
  std::string out = nfc ? to_nfc(text) : std::string(text);
  if (bert) out = normalize_for_bert(out, *bert);
  if (character_map) out = character_map->apply(out);
  if (trims_start) out.erase(0, out.size() - trim_start(out).size());
  if (trims_end) out.resize(trim_end(out).size());
  if (collapses_spaces) {
    const auto both_spaces = [](char a, char b) { return a == ' ' && b == ' '; };
    out.erase(std::unique(out.begin(), out.end(), both_spaces), out.end());
  }
  if (prepends_space && starts_text && !out.empty()) out.insert(0, " ");
  if (!marks_spaces) return out;
  std::string marked;
  marked.reserve(out.size() + out.size() / 2);
  for (const char byte : out) {
    if (byte == ' ') {
      marked += kSpaceMark;
    } else {
      marked += byte;
    }
  }
  return marked;
}

}  // namespace onebit

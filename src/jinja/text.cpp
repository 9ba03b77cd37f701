#include "jinja/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "os/encoding.h"

namespace onebit::jinja {
namespace {

bool continues(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

// Whether `code` has Unicode's Case_Ignorable property.
bool ignores_case(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(
             U"'.:"
             U"\u00B7\u0387\u055F\u05F4\u2018\u2019\u2024\u2027\uFE13\uFE52\uFE55\uFF07\uFF0E"
             U"\uFF1A")
                 .find(static_cast<char32_t>(code)) != kNotFound;
}

// Unicode's Final_Sigma condition: whether the letter at `at` is the last of a word.
bool ends_word(std::string_view text, size_t at) {
  int32_t code = 0;
  for (size_t i = at; i > 0 && (code == 0 || ignores_case(code));) {
    i = previous_char(text, i);
    code = decode_char(text, i);
    if (code == 0) break;
  }
  if (ignores_case(code) || !is_cased(code)) return false;
  for (size_t i = next_char(text, at); i < text.size(); i = next_char(text, i)) {
    code = decode_char(text, i);
    if (!ignores_case(code)) return !is_cased(code);
  }
  return true;
}

std::string lower_char(std::string_view text, size_t at) {
  const int32_t code = decode_char(text, at);
  if (code == 0x130) return "i\u0307";
  if (code == 0x3A3 && ends_word(text, at)) return "\u03C2";
  return os::encode_utf8(utf8proc_tolower(code));
}

// Converts to upper or title case. U+00DF and ligatures become several letters, which are taken
// from their case folding.
std::string upper_char(int32_t code, bool title) {
  std::array<int32_t, 8> folded{};
  const auto count =
      utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1 || is_upper(code))
    return os::encode_utf8(title ? utf8proc_totitle(code) : utf8proc_toupper(code));
  if (title && code >= 0x1F80 && code <= 0x1FFF) unsupported("title case of polytonic Greek");
  std::string result;
  bool raise = true;
  for (int i = 0; i < count; ++i) {
    os::append_utf8(raise ? utf8proc_toupper(folded[i]) : folded[i], result);
    if (title && is_cased(folded[i]) && folded[i] != 0x2BC) raise = false;
  }
  return result;
}

}  // namespace

void Text::reserve(size_t capacity) {
  capacity = std::min(capacity, kMaxStringBytes);
  if (capacity <= capacity_) return;
  charge_.add(2 * (capacity - capacity_));
  bytes_.reserve(capacity);
  marks_.reserve(capacity);
  capacity_ = capacity;
}

void Text::grow(size_t bytes) {
  if (bytes > kMaxStringBytes - size())
    reject("a string is longer than the limit of {} MiB", kMaxStringBytes >> 20);
  spend_bytes(bytes);
  if (size() + bytes > capacity_) reserve(std::max(size() + bytes, 2 * capacity_));
}

void Text::append(TextView text) {
  if (text.size() == 0) return;
  grow(text.size());
  bytes_.append(text.bytes);
  marks_.append(text.marks, text.size());
}

void Text::append(std::string_view bytes, char mark) {
  grow(bytes.size());
  bytes_.append(bytes);
  marks_.append(bytes.size(), mark);
}

void Text::repeat(std::string_view bytes, int64_t count) {
  for (int64_t i = 0; i < count && !bytes.empty(); ++i) append(bytes);
}

size_t next_char(std::string_view text, size_t at) {
  size_t end = at + 1;
  while (end < text.size() && continues(text[end])) ++end;
  spend(1 + (end - at) / 8);
  return end;
}

size_t previous_char(std::string_view text, size_t at) {
  size_t begin = at - 1;
  while (begin > 0 && continues(text[begin])) --begin;
  spend(1 + (at - begin) / 8);
  return begin;
}

size_t count_chars(std::string_view text) {
  if (text.empty()) return 0;
  spend(text.size() / 16);
  return 1 +
         std::count_if(text.begin() + 1, text.end(), [](char byte) { return !continues(byte); });
}

size_t locate_char(std::string_view text, int64_t index) {
  const bool forward = index >= 0;
  int64_t skip = forward ? index : -(index + 1);
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t at = forward ? i : text.size() - 1 - i;
    if ((at == 0 || !continues(text[at])) && skip-- == 0) {
      spend(i / 16);
      return at;
    }
  }
  spend(text.size() / 16);
  return kNotFound;
}

int32_t decode_char(std::string_view text, size_t at) {
  if (static_cast<uint8_t>(text[at]) < 0x80) return text[at];
  int32_t code = 0;
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data() + at);
  return utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size() - at), &code) > 0
             ? code
             : 0xFFFD;
}

// Every candidate position counts against the budget, since a search can take quadratic time.
size_t find_text(std::string_view text, std::string_view needle, size_t from) {
  if (needle.empty()) return from <= text.size() ? from : kNotFound;
  while (from + needle.size() <= text.size()) {
    const size_t at = text.find(needle[0], from);
    spend_bytes(std::min(at, text.size()) - from + needle.size());
    if (at == kNotFound || text.substr(at, needle.size()) == needle) return at;
    from = at + 1;
  }
  return kNotFound;
}

size_t find_last_text(std::string_view text, std::string_view needle) {
  if (needle.empty()) return text.size();
  for (size_t end = text.size(); end > 0;) {
    const size_t at = text.rfind(needle[0], end - 1);
    spend_bytes(2 * (at == kNotFound ? end : end - at) + needle.size());
    if (at == kNotFound || text.substr(at, needle.size()) == needle) return at;
    end = at;
  }
  return kNotFound;
}

bool is_space(int32_t code) {
  if (code < 0x80) return (code >= 9 && code <= 13) || (code >= 0x1C && code <= 0x20);
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(int32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}
bool is_decimal(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
bool is_other_number(int32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_NL, UTF8PROC_CATEGORY_NO);
}

bool is_printable(int32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_lower(int32_t code) {
  // The ranges with Unicode's Other_Lowercase property, in the Basic Multilingual Plane.
  static constexpr std::pair<int32_t, int32_t> kOthers[] = {
      {0xAA, 0xAA},     {0xBA, 0xBA},     {0x2B0, 0x2B8},   {0x2C0, 0x2C1},   {0x2E0, 0x2E4},
      {0x345, 0x345},   {0x37A, 0x37A},   {0x1D2C, 0x1D6A}, {0x1D78, 0x1D78}, {0x1D9B, 0x1DBF},
      {0x2071, 0x2071}, {0x207F, 0x207F}, {0x2090, 0x209C}, {0x2170, 0x217F}, {0x24D0, 0x24E9},
      {0x2C7C, 0x2C7D}, {0xA69C, 0xA69D}, {0xA770, 0xA770}, {0xA7F8, 0xA7F9}, {0xAB5C, 0xAB5F}};
  if (code < 0x80) return code >= 'a' && code <= 'z';
  return utf8proc_category(code) == UTF8PROC_CATEGORY_LL ||
         std::ranges::any_of(kOthers, [&](const auto& range) {
           return code >= range.first && code <= range.second;
         });
}

bool is_upper(int32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_LU || (code >= 0x2160 && code <= 0x216F) ||
         (code >= 0x24B6 && code <= 0x24CF) ||
         (code >= 0x1F130 && code <= 0x1F189 && (code - 0x1F130) % 32 < 26);
}

bool is_cased(int32_t code) {
  return is_lower(code) || is_upper(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

size_t skip_space(std::string_view text, size_t at) {
  while (at < text.size() && is_space(decode_char(text, at))) at = next_char(text, at);
  return at;
}

size_t skip_space_back(std::string_view text, size_t at) {
  while (at > 0) {
    const size_t before = previous_char(text, at);
    if (!is_space(decode_char(text, before))) break;
    at = before;
  }
  return at;
}

void append_in_case(Text& out, TextView text, Case wanted) {
  bool in_word = false;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = next_char(text.bytes, at);
    const int32_t code = decode_char(text.bytes, at);
    const bool title =
        (wanted == Case::kCapitalize && at == 0) || (wanted == Case::kTitle && !in_word);
    in_word = is_cased(code);
    if (!in_word) {
      out.append(text.part(at, end));
    } else if (title || wanted == Case::kUpper) {
      out.append(upper_char(code, title), text.marks[at]);
    } else {
      out.append(lower_char(text.bytes, at), text.marks[at]);
    }
  }
}

}  // namespace onebit::jinja

// Python's str methods, such as split, strip and replace.

#include <algorithm>

#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/print.h"

namespace onebit::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

// Reads the optional count argument of split or replace. Absent or negative means no limit.
uint64_t max_times(const Value& count) {
  return count.is(Kind::kMissing) || count.as_integer() < 0 ? UINT64_MAX : count.as_integer();
}

Items split_at_spaces(Self self, uint64_t most, bool from_right) {
  const std::string_view text = self.bytes();
  Items parts;
  size_t begin = 0;
  size_t end = text.size();
  while (true) {
    if (from_right) {
      end = skip_space_back(text, end);
    } else {
      begin = skip_space(text, begin);
    }
    if (begin >= end) return parts;
    if (parts.size() == most) {
      push(parts, self.substring(begin, end));
      return parts;
    }
    size_t at = from_right ? end : begin;
    if (from_right) {
      while (at > 0 && !is_space(decode_char(text, previous_char(text, at))))
        at = previous_char(text, at);
      push(parts, self.substring(at, std::exchange(end, at)));
    } else {
      while (at < end && !is_space(decode_char(text, at))) at = next_char(text, at);
      push(parts, self.substring(std::exchange(begin, at), at));
    }
  }
}

Items split_at(Self self, std::string_view separator, uint64_t most, bool from_right) {
  if (separator.empty()) reject("the separator is empty");
  Items parts;
  Value rest = self;
  while (parts.size() < most) {
    const std::string_view text = rest.bytes();
    const size_t at = from_right ? find_last_text(text, separator) : find_text(text, separator);
    if (at == kNotFound) break;
    const Value before = rest.substring(0, at);
    const Value after = rest.substring(at + separator.size(), text.size());
    push(parts, from_right ? after : before);
    rest = from_right ? before : after;
  }
  push(parts, rest);
  return parts;
}

template <bool kFromRight>
Value split(Self self, Args a) {
  Items parts = a[0].is_given() ? split_at(self, a[0].bytes(), max_times(a[1]), kFromRight)
                                : split_at_spaces(self, max_times(a[1]), kFromRight);
  if (kFromRight) std::ranges::reverse(parts);
  return Value::sequence(std::move(parts));
}

template <bool kFromRight>
Value partition(Self self, Args a) {
  const Items parts = split_at(self, a[0].bytes(), 1, kFromRight);
  const Value empty = self.substring(0, 0);
  if (parts.size() == 1) {
    return Value::sequence({kFromRight ? empty : self, empty, kFromRight ? self : empty},
                           Kind::kTuple);
  }
  const Value& before = parts[kFromRight ? 1 : 0];
  const size_t at = before.bytes().size();
  const Value separator =
      self.substring(at, at + a[0].bytes().size()).with_markup(a[0].is_markup());
  return Value::sequence({before, separator, parts[kFromRight ? 0 : 1]}, Kind::kTuple);
}

// The substring that the `start` and `end` arguments of find, startswith and the like select, or
// kMissing if `start` is past the end.
Value window(Self self, Args a) {
  if (!a[1].is_given() && !a[2].is_given()) return self;
  if (a[1].is_given()) {
    const auto size = static_cast<int64_t>(length_of(self));
    const auto from_start = [&](int64_t index) {
      return index < 0 ? std::max<int64_t>(index + size, 0) : index;
    };
    const int64_t end = a[2].is_given() ? std::min(from_start(a[2].as_integer()), size) : size;
    if (from_start(a[1].as_integer()) > end) return {};
  }
  return get_slice(self, a[1], a[2], {});
}

template <bool kAtEnd>
Value has_affix(Self self, Args a) {
  const Value part = window(self, a);
  const auto matches = [&](const Value& affix) {
    spend_bytes(affix.bytes().size());
    if (!part.is_string()) return false;
    return kAtEnd ? part.bytes().ends_with(affix.bytes()) : part.bytes().starts_with(affix.bytes());
  };
  return Value::boolean(a[0].is(Kind::kTuple) ? std::ranges::any_of(a[0].items(), matches)
                                              : matches(a[0]));
}

template <bool kAtEnd>
Value remove_affix(Self self, Args a) {
  const size_t size = a[0].bytes().size();
  if (!is_true(has_affix<kAtEnd>(self, a))) return self;
  return self.substring(kAtEnd ? 0 : size, self.bytes().size() - (kAtEnd ? size : 0));
}

template <bool kLast, bool kRequired>
Value find(Self self, Args a) {
  const std::string_view needle = a[0].bytes();
  const Value part = window(self, a);
  size_t at = kNotFound;
  if (part.is_string())
    at = kLast ? find_last_text(part.bytes(), needle) : find_text(part.bytes(), needle);
  if (at == kNotFound && kRequired) reject("index() did not find the substring");
  if (at == kNotFound) return Value::integer(-1);
  const size_t skipped = part.bytes().data() - self.bytes().data();
  return Value::unsigned_integer(count_chars(self.bytes().substr(0, skipped + at)));
}

Value count(Self self, Args a) {
  const std::string_view needle = a[0].bytes();
  const Value part = window(self, a);
  if (!part.is_string()) return Value::integer(0);
  if (needle.empty()) return Value::unsigned_integer(length_of(part) + 1);
  int64_t total = 0;
  for (size_t at = 0; (at = find_text(part.bytes(), needle, at)) != kNotFound; at += needle.size())
    ++total;
  return Value::integer(total);
}

Value join(Self self, Args a) {
  const Value parts = iterate(a[0]);
  spend(parts.items().size());
  Text out;
  for (const Value& part : parts.items()) {
    if (&part != parts.items().data()) out.append(self.text());
    out.append(part.text());
  }
  return Value::string(std::move(out));
}

Value pad(Self self, int64_t before, int64_t after, const Value& fill) {
  const Value filler = fill.is(Kind::kMissing) ? Value::string(" ") : fill;
  if (count_chars(filler.bytes()) != 1) reject("the fill must be one character");
  Text out;
  for (int64_t i = 0; i < before; ++i) out.append(filler.text());
  out.append(self.text());
  for (int64_t i = 0; i < after; ++i) out.append(filler.text());
  return Value::string(std::move(out)).with_markup(self.is_markup());
}

int64_t gap_to(Self self, int64_t width) {
  const auto size = static_cast<int64_t>(length_of(self));
  return std::max(width, size) - size;
}

Value zero_fill(Self self, Args a) {
  const size_t sign = self.bytes().starts_with('-') || self.bytes().starts_with('+') ? 1 : 0;
  const Value digits = self.substring(sign, self.bytes().size());
  return self.substring(0, sign).joined_with(
      pad(digits, gap_to(self, a[0].as_integer()), 0, Value::string("0")).text());
}

template <bool (*kHolds)(int32_t)>
Value all_are(Self self, Args) {
  const std::string_view text = self.bytes();
  for (size_t at = 0; at < text.size(); at = next_char(text, at)) {
    if (!kHolds(decode_char(text, at))) return Value::boolean(false);
  }
  return Value::boolean(!text.empty());
}

bool is_digit(int32_t code) {
  if (is_other_number(code)) unsupported("isdigit() of a fraction, a superscript or a numeral");
  return is_decimal(code);
}

bool is_alphanumeric(int32_t code) {
  return is_letter(code) || is_decimal(code) || is_other_number(code);
}
bool is_ascii(int32_t code) { return code < 0x80; }

template <Case kWanted>
Value change_case(Self self, Args) {
  return change_case(self, kWanted);
}

constexpr Builtin kMethods[] = {
    {"startswith", "_ _ _", 1, has_affix<false>},
    {"endswith", "_ _ _", 1, has_affix<true>},
    {"strip", "_", 0, [](Self s, Args a) { return strip(s, a[0]); }},
    {"lstrip", "_", 0, [](Self s, Args a) { return strip(s, a[0], true, false); }},
    {"rstrip", "_", 0, [](Self s, Args a) { return strip(s, a[0], false, true); }},
    {"split", "sep maxsplit", 0, split<false>},
    {"rsplit", "sep maxsplit", 0, split<true>},
    {"splitlines", "keepends", 0,
     [](Self s, Args a) { return Value::sequence(split_lines(s, is_true(a[0]))); }},
    {"partition", "_", 1, partition<false>},
    {"rpartition", "_", 1, partition<true>},
    {"replace", "_ _ _", 2, [](Self s, Args a) { return replace(s, a[0], a[1], a[2]); }},
    {"removeprefix", "_", 1, remove_affix<false>},
    {"removesuffix", "_", 1, remove_affix<true>},
    {"find", "_ _ _", 1, find<false, false>},
    {"rfind", "_ _ _", 1, find<true, false>},
    {"index", "_ _ _", 1, find<false, true>},
    {"rindex", "_ _ _", 1, find<true, true>},
    {"count", "_ _ _", 1, count},
    {"join", "_", 1, join},
    {"format", "*", 0, format_braces},
    {"lower", "", 0, change_case<Case::kLower>},
    {"upper", "", 0, change_case<Case::kUpper>},
    {"capitalize", "", 0, change_case<Case::kCapitalize>},
    {"title", "", 0, change_case<Case::kTitle>},
    {"center", "_ _", 1, [](Self s, Args a) { return center(s, a[0].as_integer(), a[1]); }},
    {"ljust", "_ _", 1,
     [](Self s, Args a) { return pad(s, 0, gap_to(s, a[0].as_integer()), a[1]); }},
    {"rjust", "_ _", 1,
     [](Self s, Args a) { return pad(s, gap_to(s, a[0].as_integer()), 0, a[1]); }},
    {"zfill", "_", 1, zero_fill},
    {"isspace", "", 0, all_are<is_space>},
    {"isalpha", "", 0, all_are<is_letter>},
    {"isalnum", "", 0, all_are<is_alphanumeric>},
    {"isdecimal", "", 0, all_are<is_decimal>},
    {"isdigit", "", 0, all_are<is_digit>},
    {"isascii", "", 0,
     [](Self s, Args a) { return is_true(s) ? all_are<is_ascii>(s, a) : Value::boolean(true); }},
    {"islower", "", 0,
     [](Self s, Args) { return Value::boolean(is_all_in_case(s.bytes(), Case::kLower)); }},
    {"isupper", "", 0,
     [](Self s, Args) { return Value::boolean(is_all_in_case(s.bytes(), Case::kUpper)); }},
    {"casefold"},
    {"encode"},
    {"expandtabs"},
    {"format_map"},
    {"isidentifier"},
    {"isnumeric"},
    {"isprintable"},
    {"istitle"},
    {"maketrans"},
    {"swapcase"},
    {"translate"},
};

}  // namespace

const Builtin* find_string_method(std::string_view name) { return find_builtin(kMethods, name); }

Value change_case(const Value& string, Case wanted) {
  Text out;
  append_in_case(out, string.text(), wanted);
  return Value::string(std::move(out)).with_markup(string.is_markup());
}

bool is_all_in_case(std::string_view text, Case wanted) {
  bool any = false;
  for (size_t at = 0; at < text.size(); at = next_char(text, at)) {
    const int32_t code = decode_char(text, at);
    if (!is_cased(code)) continue;
    if (!(wanted == Case::kLower ? is_lower(code) : is_upper(code))) return false;
    any = true;
  }
  return any;
}

Value strip(const Value& string, const Value& characters, bool left, bool right) {
  const std::string_view text = string.bytes();
  const std::string_view set = characters.is_given() ? characters.bytes() : "";
  const auto goes = [&](size_t from, size_t to) {
    return characters.is_given() ? find_text(set, text.substr(from, to - from)) != kNotFound
                                 : is_space(decode_char(text, from));
  };
  size_t begin = 0;
  size_t end = text.size();
  while (left && begin < end && goes(begin, next_char(text, begin))) begin = next_char(text, begin);
  while (right && begin < end && goes(previous_char(text, end), end))
    end = previous_char(text, end);
  return string.substring(begin, end);
}

Value replace(const Value& string, const Value& old_text, const Value& new_text,
              const Value& count) {
  const TextView text = string.text();
  const std::string_view needle = old_text.bytes();
  const TextView replacement = new_text.text();
  Text out;
  size_t copied = 0;
  size_t from = 0;
  for (uint64_t left = max_times(count); left > 0; --left) {
    const size_t at = find_text(text.bytes, needle, from);
    if (at == kNotFound) break;
    out.append(text.part(copied, at));
    out.append(replacement);
    copied = at + needle.size();
    from = needle.empty() ? next_char(text.bytes, at) : copied;
  }
  if (from == 0) return string.with_markup(false);
  out.append(text.part(copied, text.size()));
  return Value::string(std::move(out));
}

Value center(const Value& string, int64_t width, const Value& fill) {
  const int64_t gap = gap_to(string, width);
  const int64_t before = gap / 2 + (gap & width & 1);
  return pad(string, before, gap - before, fill);
}

Items split_lines(const Value& string, bool keep_ends) {
  const std::string_view text = string.bytes();
  Items lines;
  size_t begin = 0;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = text.substr(at, 2) == "\r\n" ? at + 2 : next_char(text, at);
    const int32_t code = decode_char(text, at);
    if ((code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
        code == 0x2028 || code == 0x2029) {
      push(lines, string.substring(begin, keep_ends ? end : at));
      begin = end;
    }
  }
  if (begin < text.size()) push(lines, string.substring(begin, text.size()));
  return lines;
}

}  // namespace onebit::jinja

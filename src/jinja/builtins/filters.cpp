// Jinja's filters on strings and numbers.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/print.h"
#include "jinja/read_real.h"

namespace onebit::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

Value or_else(const Value& value, const Value& absent) {
  return value.is(Kind::kMissing) ? absent : value;
}

Value spaces(const Value& width) {
  return width.is_string()
             ? width
             : compute(Operator::kMultiply, Value::string(" "), Value::integer(width.as_integer()));
}

Value default_filter(Self self, Args a) {
  if (!self.is(Kind::kUndefined) && (!is_true(a[1]) || is_true(self))) return self;
  return a[0].is(Kind::kMissing) ? Value::string("") : a[0];
}

Value tojson(Self self, Args a) {
  JsonStyle style{.ensure_ascii = is_true(a[0]), .sort_keys = is_true(a[3])};
  if (a[1].is_given() && !self.is_string()) style.indent = spaces(a[1]);
  if (a[2].is_given()) {
    const Value pair = iterate(a[2]);
    if (pair.items().size() != 2) reject("tojson needs two separators");
    style.item_separator = pair.items()[0];
    style.key_separator = pair.items()[1];
  } else {
    style.item_separator = Value::string(a[1].is_given() ? "," : ", ");
    style.key_separator = Value::string(": ");
  }
  return to_json(self, style);
}

Value indent(Self self, Args a) {
  const Value margin = spaces(or_else(a[0], Value::integer(4)));
  if (margin.is_markup()) unsupported("indenting by a string marked safe");
  if (!self.is_string()) wrong_type("a string to indent", self);
  const Items lines = split_lines(self.joined_with(Value::string("\n").text()), false);
  Text out;
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    if (!first) out.append("\n");
    if (first ? is_true(a[1]) : is_true(a[2]) || is_true(line)) out.append(margin.text());
    out.append(line.text());
  }
  return Value::string(std::move(out)).with_markup(self.is_markup());
}

// The `title` filter. Unlike str.title(), it starts a word only after a space, a hyphen or an
// opening bracket.
Value title(Self self, Args) {
  const Value string = to_string(self);
  const TextView text = string.text();
  const auto is_break = [&](size_t at) {
    return is_space(decode_char(text.bytes, at)) ||
           std::string_view("-({[<").find(text.bytes[at]) != kNotFound;
  };
  Text out;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const size_t second = end = next_char(text.bytes, at);
    while (!is_break(at) && end < text.size() && !is_break(end)) end = next_char(text.bytes, end);
    append_in_case(out, text.part(at, second), Case::kUpper);
    append_in_case(out, text.part(second, end), Case::kLower);
  }
  return Value::string(std::move(out));
}

Value truncate_filter(Self self, Args a) {
  const int64_t most = or_else(a[0], Value::integer(255)).as_integer();
  const Value end = or_else(a[2], Value::string("..."));
  const int64_t leeway = a[3].is_given() ? a[3].as_integer() : 5;
  const auto end_size = static_cast<int64_t>(count_chars(end.bytes()));
  if (most < end_size || leeway < 0)
    reject("truncate needs room for its ending, and a leeway that is not negative");
  if (static_cast<int64_t>(length_of(self)) - most <= leeway) return self;
  Value kept = get_slice(self, {}, Value::integer(most - end_size), {});
  if (!is_true(a[1]))
    kept = kept.substring(0, std::min(find_last_text(kept.bytes(), " "), kept.bytes().size()));
  return compute(Operator::kAdd, kept, end);
}

Value word_count(Self self, Args) {
  const Value string = to_string(self);
  int64_t words = 0;
  bool inside = false;
  for (size_t at = 0; at < string.bytes().size(); at = next_char(string.bytes(), at)) {
    const int32_t code = decode_char(string.bytes(), at);
    const bool in_word =
        code == '_' || is_letter(code) || is_decimal(code) || is_other_number(code);
    if (!std::exchange(inside, in_word) && in_word) ++words;
  }
  return Value::integer(words);
}

Value format(Self self, Args a) {
  if (!a.positional.empty() && !a.named.empty())
    reject("format takes arguments by position or by name, not both");
  return format_percent(to_string(self), a.named.empty()
                                             ? Value::sequence(a.positional, Kind::kTuple)
                                             : Value::dict(a.named));
}

Value replace_filter(Self self, Args a) {
  return replace(to_string(self), to_string(a[0]), to_string(a[1]),
                 a[2].is_given() ? a[2] : Value());
}

// Prepares a Python number for from_chars: removes surrounding spaces, a plus sign, and underscores
// between digits.
std::string plain_number(const Value& string) {
  const Value stripped = strip(string, {});
  const std::string_view text = stripped.bytes();
  const auto is_digit_at = [&](size_t at) {
    return at < text.size() && text[at] >= '0' && text[at] <= '9';
  };
  std::string plain;
  for (size_t at = 0; at < text.size(); at = next_char(text, at)) {
    if (!is_digit_at(at) && is_decimal(decode_char(text, at)))
      unsupported("reading digits that are not ASCII");
    if (text[at] == '_' && is_digit_at(at - 1) && is_digit_at(at + 1)) continue;
    if (at > 0 || text[at] != '+' || text.starts_with("+-")) plain += text[at];
  }
  return plain;
}

template <class T, class... Base>
std::optional<T> read_number(std::string_view text, Base... base) {
  T number{};
  const auto [end, error] = [&] {
    if constexpr (std::is_floating_point_v<T>) {
      return read_real(text.data(), text.data() + text.size(), number);
    } else {
      return std::from_chars(text.data(), text.data() + text.size(), number, base...);
    }
  }();
  if (error == std::errc::invalid_argument || end != text.data() + text.size() ||
      text.ends_with(')'))
    return {};
  if (error != std::errc()) unsupported("reading a number this large or this small");
  return number;
}

Value to_float(Self self, Args a) {
  self.require_defined();
  if (self.is(Kind::kHugeInt)) return Value::real(static_cast<double>(self.as_huge()));
  if (self.is_number()) return Value::real(self.as_real());
  const auto number = self.is_string() ? read_number<double>(plain_number(self)) : std::nullopt;
  return number ? Value::real(*number) : or_else(a[0], Value::real(0));
}

Value to_int(Self self, Args a) {
  self.require_defined();
  if (self.is(Kind::kHugeInt)) return self;
  if (self.is_integer()) return Value::integer(self.as_integer());
  if (self.is(Kind::kFloat) && !std::isnan(self.as_real()))
    return truncate_to_integer(self.as_real());
  if (self.is_string()) {
    std::string text = plain_number(self);
    const int64_t base = or_else(a[1], Value::integer(10)).as_integer();
    if (base != 10) {
      if (base != 2 && base != 8 && base != 16) unsupported("a base other than 2, 8, 10 or 16");
      if (text.find('_') != kNotFound) unsupported("an underscore in a number that is not decimal");
      const size_t at = text.starts_with('-') ? 1 : 0;
      const char letter = base == 16 ? 'x' : (base == 8 ? 'o' : 'b');
      if (text.size() > at + 2 && text[at] == '0' && (text[at + 1] | 0x20) == letter &&
          text[at + 2] != '-') {
        text.erase(at, 2);
      }
    }
    if (const auto whole = read_number<int64_t>(text, static_cast<int>(base)))
      return Value::integer(*whole);
    const auto real = read_number<double>(plain_number(self));
    if (real && std::isfinite(*real)) return truncate_to_integer(*real);
  }
  return or_else(a[0], Value::integer(0));
}

Value round_filter(Self self, Args a) {
  const int64_t digits = or_else(a[0], Value::integer(0)).as_integer();
  if (digits < 0 || digits > 18) unsupported("rounding to fewer than 0 or more than 18 digits");
  const std::string_view method = a[1].is(Kind::kMissing) ? "common" : a[1].bytes();
  if (method == "common") {
    if (self.is_integer()) return Value::integer(self.as_integer());
    spend(100);
    return Value::real(*read_number<double>(fmt::format("{:.{}f}", self.as_real(), digits)));
  }
  if (method != "ceil" && method != "floor") reject("round's method must be common, ceil or floor");
  const Value scale = compute(Operator::kPower, Value::integer(10), Value::integer(digits));
  const double scaled = self.as_real() * scale.as_real();
  return compute(Operator::kDivide,
                 truncate_to_integer(method == "ceil" ? std::ceil(scaled) : std::floor(scaled)),
                 scale);
}

Value absolute(Self self, Args) {
  if (self.is_integer())
    return self.as_integer() < 0 ? negate(self) : Value::integer(self.as_integer());
  return Value::real(std::abs(self.as_real()));
}

Value center_filter(Self self, Args a) {
  return center(to_string(self), or_else(a[0], Value::integer(80)).as_integer());
}

template <Case kWanted>
Value change_case(Self self, Args) {
  return change_case(to_string(self), kWanted);
}

constexpr Builtin kFilters[] = {
    {"abs", "", 0, absolute},
    {"capitalize", "", 0, change_case<Case::kCapitalize>},
    {"center", "width", 0, center_filter},
    {"d", "default_value boolean", 0, default_filter},
    {"default", "default_value boolean", 0, default_filter},
    {"e", "", 0, [](Self s, Args) { return escape_html(s); }},
    {"escape", "", 0, [](Self s, Args) { return escape_html(s); }},
    {"float", "default", 0, to_float},
    {"forceescape", "", 0, [](Self s, Args) { return escape_html(s.with_markup(false)); }},
    {"format", "*", 0, format},
    {"indent", "width first blank", 0, indent},
    {"int", "default base", 0, to_int},
    {"lower", "", 0, change_case<Case::kLower>},
    {"replace", "old new count", 2, replace_filter},
    {"round", "precision method", 0, round_filter},
    {"safe", "", 0, [](Self s, Args) { return to_string(s).with_markup(true); }},
    {"string", "", 0, [](Self s, Args) { return to_string(s); }},
    {"title", "", 0, title},
    {"tojson", "ensure_ascii indent separators sort_keys", 0, tojson},
    {"trim", "chars", 0, [](Self s, Args a) { return strip(to_string(s), a[0]); }},
    {"truncate", "length killwords end leeway", 0, truncate_filter},
    {"upper", "", 0, change_case<Case::kUpper>},
    {"wordcount", "", 0, word_count},
    {"attr"},
    {"filesizeformat"},
    {"pprint"},
    {"striptags"},
    {"urlencode"},
    {"urlize"},
    {"wordwrap"},
    {"xmlattr"},
};

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

Value truncate_to_integer(double value) {
  if (!std::isfinite(value)) reject("a float that is not finite cannot become an integer");
  if (std::abs(value) >= 0x1p63) unsupported("computing with an integer of more than 63 bits");
  return Value::integer(static_cast<int64_t>(value));
}

}  // namespace onebit::jinja

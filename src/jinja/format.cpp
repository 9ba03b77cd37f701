// Python's string formatting: the % operator and str.format().

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "jinja/builtins.h"
#include "jinja/print.h"

namespace onebit::jinja {
namespace {

struct Spec {
  char fill = ' ';
  char align = 0;  // '<', '>', '^', '=' (pad after the sign), or 0 for the type's default
  char sign = 0;   // '+' or ' ' to print before a non-negative number, or 0
  int width = 0;
  int precision = -1;
  char type = 0;
};

class Cursor {
 public:
  explicit Cursor(std::string_view text, size_t at = 0) : text_(text), at_(at) {}
  size_t at() const { return at_; }
  bool done() const { return at_ >= text_.size(); }
  char take() { return done() ? '\0' : text_[at_++]; }

  // Consumes and returns the next character if it is in `set`, and otherwise returns 0.
  char take(std::string_view set) {
    spend();
    return !done() && set.find(text_[at_]) != kNotFound ? take() : '\0';
  }

  int take_number() {
    int number = 0;
    while (const char digit = take("0123456789")) {
      number = number * 10 + (digit - '0');
      if (number > 10'000) reject("a number in a format is above the limit of 10000");
    }
    return number;
  }

 private:
  std::string_view text_;
  size_t at_;
};

void append_padded(Text& out, std::string_view sign, TextView body, const Spec& spec,
                   char own_align) {
  const int64_t gap =
      spec.width == 0 ? 0
                      : spec.width - static_cast<int64_t>(sign.size() + count_chars(body.bytes));
  const char align = spec.align != 0 ? spec.align : own_align;
  const int64_t before = align == '<' ? 0 : (align == '^' ? gap / 2 : gap);
  if (align == '=') out.append(sign);
  out.repeat({&spec.fill, 1}, before);
  if (align != '=') out.append(sign);
  out.append(body);
  out.repeat({&spec.fill, 1}, gap - before);
}

void append_string(Text& out, TextView text, const Spec& spec) {
  if (spec.precision >= 0)
    text = text.part(0, std::min(locate_char(text.bytes, spec.precision), text.size()));
  append_padded(out, "", text, spec, '<');
}

void append_number(Text& out, const Value& value, const Spec& spec) {
  const bool negative = std::signbit(value.as_real());
  if (!std::isfinite(value.as_real())) unsupported("formatting a float that is not finite");
  std::string digits;
  if (std::string_view("dxXob").find(spec.type) != kNotFound) {
    if (spec.precision >= 0) unsupported("a precision in the format of an integer");
    const auto bits = static_cast<uint64_t>(value.as_integer());
    digits =
        fmt::format(fmt::runtime(std::string("{:") + spec.type + "}"), negative ? 0 - bits : bits);
  } else if (std::string_view("feEgG").find(spec.type) != kNotFound) {
    if (spec.precision > 100) unsupported("a precision above 100");
    spend(100);
    digits = fmt::format(fmt::runtime(std::string("{:.{}") + spec.type + "}"),
                         std::abs(value.as_real()), spec.precision < 0 ? 6 : spec.precision);
  } else if (spec.type == 0 && spec.precision < 0) {
    digits = to_string(Value::real(std::abs(value.as_real()))).bytes();
  } else {
    unsupported("this format of a number");
  }
  const char sign = negative ? '-' : spec.sign;
  append_padded(out, {&sign, sign != 0 ? 1U : 0U}, Value::string(digits).text(), spec, '>');
}

Value repr_of(const Value& value) {
  Text text;
  append_repr(text, value);
  return Value::string(std::move(text));
}

// Parses the flags, width, precision and type of a % conversion.
Spec read_percent_spec(Cursor& cursor) {
  Spec spec{.align = '>'};
  bool zeros = false;
  while (const char flag = cursor.take("-+ 0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '0') zeros = true;
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
  }
  spec.width = cursor.take_number();
  if (cursor.take(".") != 0) spec.precision = cursor.take_number();
  spec.type = cursor.take("srdixXofeEgG");
  if (spec.type == 0) unsupported("this % format");
  if (spec.type == 'i') spec.type = 'd';
  if (zeros && spec.align == '>' && spec.type != 's' && spec.type != 'r') {
    spec.fill = '0';
    spec.align = '=';
  }
  return spec;
}

void append_with_brace_spec(Text& out, const Value& value, std::string_view text) {
  if (text.empty()) return append_str(out, value);
  const bool has_fill = text.size() > 1 && std::string_view("<>^=").find(text[1]) != kNotFound;
  Cursor cursor(text);
  Spec spec;
  if (has_fill) spec.fill = cursor.take();
  spec.align = cursor.take("<>^=");
  spec.sign = cursor.take("+ ");
  if (cursor.take("0") != 0) {
    if (!has_fill) spec.fill = '0';
    if (spec.align == 0 && !value.is_string()) spec.align = '=';
  }
  spec.width = cursor.take_number();
  if (cursor.take(".") != 0) spec.precision = cursor.take_number();
  spec.type = cursor.take("sdxXobfeEgG");
  if (!cursor.done() || text.back() == '.')
    unsupported(fmt::format("the format '{}'", printable(text)));
  if (value.is_string() && (spec.type == 0 || spec.type == 's') && spec.sign == 0 &&
      spec.align != '=') {
    return append_string(out, value.text(), spec);
  }
  if (spec.type == 0 && value.is_integer()) spec.type = 'd';
  append_number(out, value, spec);
}

// Finds the argument for each field of str.format: the next in order, by index, or by name.
class FieldSource {
 public:
  explicit FieldSource(const Arguments& arguments) : arguments_(arguments) {}

  const Value& get(const Value& field) {
    const std::string_view name = field.bytes();
    if (name.find_first_of(".[") != kNotFound)
      unsupported("an attribute or index in a format's field");
    Cursor cursor(name);
    const int number = cursor.take_number();
    const Value* value = nullptr;
    if (cursor.done()) {
      numbered_ = numbered_ || !name.empty();
      value = &arguments_[name.empty() ? next_++ : number];
      if (numbered_ && next_ > 0) reject("a format mixes numbered and unnumbered fields");
    } else {
      value = find_entry(arguments_.named, field);
    }
    if (value == nullptr || value->is(Kind::kMissing))
      reject("format has no argument for {{{}}}", printable(name));
    return *value;
  }

 private:
  const Arguments& arguments_;
  size_t next_ = 0;
  bool numbered_ = false;
};

void append_field(Text& out, const Value& field, FieldSource& source) {
  const std::string_view text = field.bytes();
  spend(text.size());
  const size_t colon = std::min(text.find(':'), text.size());
  const size_t bang = std::min(text.find('!'), colon);
  const std::string_view conversion = text.substr(bang, colon - bang);
  Value value = source.get(field.substring(0, bang));
  if (conversion == "!r") {
    value = repr_of(value);
  } else if (conversion == "!s") {
    value = to_string(value);
  } else if (!conversion.empty()) {
    unsupported(fmt::format("the conversion '{}'", printable(conversion)));
  }
  append_with_brace_spec(out, value, text.substr(std::min(colon + 1, text.size())));
}

}  // namespace

Value format_percent(const Value& pattern, const Value& values) {
  if (pattern.is_markup()) unsupported("formatting with a string marked safe");
  const TextView text = pattern.text();
  const Value list = values.is(Kind::kTuple) ? values : Value::sequence({values});
  Text out;
  size_t used = 0;
  size_t at = 0;
  for (size_t percent = 0; (percent = find_text(text.bytes, "%", at)) != kNotFound;) {
    out.append(text.part(at, percent));
    Cursor cursor(text.bytes, percent + 1);
    if (cursor.take("%") != 0) {
      out.append(text.part(percent, percent + 1));
      at = cursor.at();
      continue;
    }
    const Value* value = nullptr;
    if (cursor.take("(") != 0) {
      const size_t close = find_text(text.bytes, ")", percent);
      if (close == kNotFound || !values.is(Kind::kDict)) reject("a %(name) format needs a dict");
      value = find_entry(values.entries(), pattern.substring(percent + 2, close));
      cursor = Cursor(text.bytes, close + 1);
      used = 1;
    } else if (used < list.items().size()) {
      value = &list.items()[used++];
    }
    if (value == nullptr) reject("too few arguments for the % format");
    const Spec spec = read_percent_spec(cursor);
    if (spec.type == 's' || spec.type == 'r') {
      append_string(out, (spec.type == 's' ? to_string(*value) : repr_of(*value)).text(), spec);
    } else {
      append_number(out,
                    spec.type == 'd' && value->is(Kind::kFloat)
                        ? truncate_to_integer(value->as_real())
                        : *value,
                    spec);
    }
    at = cursor.at();
  }
  // Python allows an unused right operand if it is subscriptable and not a tuple or a string.
  const bool may_be_unused =
      values.is(Kind::kDict) || values.is(Kind::kList) || values.is(Kind::kUndefined);
  if (used < list.items().size() && !may_be_unused) reject("too many arguments for the % format");
  out.append(text.part(at, text.size()));
  return Value::string(std::move(out));
}

Value format_braces(const Value& pattern, const Arguments& arguments) {
  const TextView text = pattern.text();
  spend(text.size() / 2);
  FieldSource source(arguments);
  Text out;
  size_t at = 0;
  for (size_t brace = 0; (brace = text.bytes.find_first_of("{}", at)) != kNotFound;) {
    out.append(text.part(at, brace));
    const size_t close = text.bytes.find_first_of("{}", brace + 1);
    if (close == brace + 1 && text.bytes[close] == text.bytes[brace]) {
      out.append(text.part(brace, close));
    } else if (close == kNotFound || text.bytes[brace] == '}') {
      reject("a format has an unpaired brace");
    } else if (text.bytes[close] == '{') {
      unsupported("a field inside a format's field");
    } else {
      append_field(out, pattern.substring(brace + 1, close), source);
    }
    at = close + 1;
  }
  out.append(text.part(at, text.size()));
  return Value::string(std::move(out));
}

}  // namespace onebit::jinja

#include "jinja/print.h"

#include <algorithm>
#include <cmath>

#include "jinja/operators.h"

namespace onebit::jinja {
namespace {

// Python's repr of a float. Like Python, fmt prints the shortest digits that round-trip, with an
// exponent below 1e-4 and from 1e16.
std::string float_repr(double value) {
  if (std::isnan(value)) return "nan";
  spend(8);
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".ei") == kNotFound) text += ".0";
  return text;
}

// Appends `text`, replacing each character for which `escape` returns a non-empty string. ASCII
// letters and spaces are never passed to `escape`.
template <class Escape>
void append_escaped(Text& out, TextView text, const Escape& escape) {
  spend(text.size() / 8);
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    if (const char c = text.bytes[at];
        (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == ' ') {
      ++at;
      continue;
    }
    const int32_t code = decode_char(text.bytes, at);
    const size_t end = code < 0x80 ? at + 1 : next_char(text.bytes, at);
    spend();
    if (const std::string spelling = escape(code); !spelling.empty()) {
      out.append(text.part(copied, at));
      out.append(spelling, text.marks[at]);
      copied = end;
    }
    at = end;
  }
  out.append(text.part(copied, text.size()));
}

void append_string_repr(Text& out, TextView text) {
  const bool doubled = text.bytes.find('\'') != kNotFound && text.bytes.find('"') == kNotFound;
  const std::string_view quote = doubled ? "\"" : "'";
  out.append(quote);
  append_escaped(out, text, [&](int32_t code) -> std::string {
    if (code == quote[0] || code == '\\') return {'\\', static_cast<char>(code)};
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    if (is_printable(code)) return {};
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.append(quote);
}

void append_items_repr(Text& out, const Items& items, std::string_view open,
                       std::string_view close) {
  out.append(open);
  for (const Value& item : items) {
    if (&item != items.data()) out.append(", ");
    append_repr(out, item);
  }
  out.append(close);
}

void append_dict_repr(Text& out, const Entries& entries) {
  out.append("{");
  for (const auto& entry : entries) {
    if (&entry != entries.data()) out.append(", ");
    append_repr(out, entry.first);
    out.append(": ");
    append_repr(out, entry.second);
  }
  out.append("}");
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value, int level) {
    if (value.is_string()) {
      write_string(value.text());
    } else if (value.is(Kind::kDict)) {
      write_dict(value.entries(), level);
    } else if (value.is(Kind::kList) || value.is(Kind::kTuple)) {
      out_.append("[");
      for (const Value& item : value.items()) {
        start_item(&item == value.items().data(), level + 1);
        write(item, level + 1);
      }
      if (!value.items().empty()) break_line(level);
      out_.append("]");
    } else {
      write_scalar(value);
    }
  }

 private:
  void write_scalar(const Value& value) {
    if (value.is(Kind::kNone)) {
      out_.append("null");
    } else if (value.is(Kind::kBool)) {
      out_.append(is_true(value) ? "true" : "false");
    } else if (value.is(Kind::kFloat) && std::isnan(value.as_real())) {
      out_.append("NaN");
    } else if (value.is(Kind::kFloat) && std::isinf(value.as_real())) {
      out_.append(value.as_real() < 0 ? "-Infinity" : "Infinity");
    } else if (value.is_number() || value.is(Kind::kHugeInt)) {
      append_repr(out_, value);
    } else {
      wrong_type("a value that JSON can hold", value);
    }
  }

  void write_string(TextView text) {
    out_.append("\"");
    append_escaped(out_, text, [&](int32_t code) -> std::string {
      if (code >= 0x20 && code != '"' && code != '\\' && (code < 0x7F || !style_.ensure_ascii))
        return {};
      const size_t known = code < 0x80
                               ? std::string_view("\"\\\n\r\t\b\f").find(static_cast<char>(code))
                               : kNotFound;
      if (known != kNotFound) return {'\\', "\"\\nrtbf"[known]};
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10),
                         0xDC00 + (code & 0x3FF));
    });
    out_.append("\"");
  }

  void write_dict(const Entries& entries, int level) {
    std::vector<const Entries::value_type*> order;
    for (const auto& entry : entries) order.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::stable_sort(order,
                               [](auto* a, auto* b) { return sorts_before(a->first, b->first); });
    }
    out_.append("{");
    for (const auto* entry : order) {
      start_item(entry == order.front(), level + 1);
      if (entry->first.is_string()) {
        write_string(entry->first.text());
      } else {
        out_.append("\"");
        write_scalar(entry->first);
        out_.append("\"");
      }
      out_.append(style_.key_separator.text());
      write(entry->second, level + 1);
    }
    if (!order.empty()) break_line(level);
    out_.append("}");
  }

  void start_item(bool first, int level) {
    if (!first) out_.append(style_.item_separator.text());
    break_line(level);
  }

  void break_line(int level) {
    if (!style_.indent.is_string()) return;
    out_.append("\n");
    spend(level);
    for (int i = 0; i < level; ++i) out_.append(style_.indent.text());
  }

  Text& out_;
  const JsonStyle& style_;
};

}  // namespace

void append_str(Text& out, const Value& value) {
  if (value.is_string()) {
    out.append(value.text());
  } else if (!value.is(Kind::kUndefined)) {
    append_repr(out, value);
  }
}

void append_repr(Text& out, const Value& value) {
  switch (value.kind()) {
    case Kind::kUndefined: return out.append("Undefined");
    case Kind::kNone: return out.append("None");
    case Kind::kBool: return out.append(is_true(value) ? "True" : "False");
    case Kind::kInt: return out.append(std::to_string(value.as_integer()));
    case Kind::kHugeInt: return out.append(std::to_string(value.as_huge()));
    case Kind::kFloat: return out.append(float_repr(value.as_real()));
    case Kind::kString:
      if (value.is_markup()) out.append("Markup(");
      append_string_repr(out, value.text());
      if (value.is_markup()) out.append(")");
      return;
    case Kind::kList: return append_items_repr(out, value.items(), "[", "]");
    case Kind::kTuple:
      return append_items_repr(out, value.items(), "(", value.items().size() == 1 ? ",)" : ")");
    case Kind::kKeys:
    case Kind::kValues:
    case Kind::kItems:
      out.append(type_name(value));
      return append_items_repr(out, value.items(), "([", "])");
    case Kind::kDict: return append_dict_repr(out, value.entries());
    default: unsupported(fmt::format("printing a {}", type_name(value)));
  }
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  Text text;
  append_str(text, value);
  return Value::string(std::move(text));
}

Value escape_html(const Value& value) {
  if (value.is_markup()) return value;
  Text text;
  append_escaped(text, to_string(value).text(), [](int32_t code) -> std::string {
    switch (code) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '\'': return "&#39;";
      case '"': return "&#34;";
      default: return {};
    }
  });
  return Value::string(std::move(text)).with_markup(true);
}

Value to_json(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(text, style).write(value, 0);
  return Value::string(std::move(text));
}

}  // namespace onebit::jinja

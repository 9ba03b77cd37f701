#pragma once

// Converts values to text exactly as Python does: str, repr, json.dumps and string formatting.
// Bytes from untrusted variables stay marked as untrusted in the result (see text.h).

#include "jinja/value.h"

namespace onebit::jinja {

void append_str(Text& out, const Value& value);
void append_repr(Text& out, const Value& value);
Value to_string(const Value& value);  // Python's str()
Value escape_html(const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  Value indent;  // a string, or kMissing for one line
  Value item_separator;
  Value key_separator;
};

Value to_json(const Value& value, const JsonStyle& style);

// Python's `pattern % values` and `pattern.format(...)`, defined in format.cpp.
Value format_percent(const Value& pattern, const Value& values);
Value format_braces(const Value& pattern, const Arguments& arguments);

}  // namespace onebit::jinja

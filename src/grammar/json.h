#pragma once

// A JSON tree for schemas and tool arguments. Unlike JsonField (formats/json.h), it keeps each
// number's digits as written, which exact decimal bounds need, and finds a key in logarithmic time.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::grammar {

constexpr size_t kMaxJsonDepth = 200;

struct Json {
  enum Type : uint8_t { kNull, kBool, kNumber, kString, kArray, kObject };

  Type type = kNull;
  bool truth = false;
  uint32_t serial = 0;            // its post-order position in the document
  std::string text;               // a string's value, or a number's digits
  std::vector<Json> items;        // an array's items, or an object's values
  std::vector<std::string> keys;  // an object's keys, parallel to `items`
  std::vector<uint32_t> by_key;   // indices into `keys`, in sorted key order

  // Returns the member `key`, or null if it is absent or this is not an object. Of duplicate keys,
  // the last counts.
  const Json* find(std::string_view key) const;
};

// Returns nothing if `text` is not JSON or nests too deeply, and then sets `why` to the reason.
std::optional<Json> parse_json(std::string_view text, std::string* why = nullptr);

// Escapes `text` for use inside a JSON string. It adds no quotes.
std::string escape_json(std::string_view text);

// Serializes on one line, with the spacing of Python's json.dumps.
std::string dump(const Json& json);

}  // namespace onebit::grammar

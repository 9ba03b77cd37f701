#pragma once

// JSON as schemas need it: members in order, numbers as they were written, and look-ups in
// logarithmic time.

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
  uint32_t serial = 0;            // its place in the document
  std::string text;               // a string's value, or a number's spelling
  std::vector<Json> items;        // an array's, or an object's values
  std::vector<std::string> keys;  // an object's
  std::vector<uint32_t> by_key;   // indices of `keys`, sorted

  // Null if this is no object or lacks the key. Of repeated keys, the last counts.
  const Json* find(std::string_view key) const;
};

// Empty for text that is not JSON or nests too deeply; `why` then says where.
std::optional<Json> parse_json(std::string_view text, std::string* why = nullptr);

// `text` as it stands between the quotes of a JSON string.
std::string escape_json(std::string_view text);

// On one line, spaced as Python's json.dumps does.
std::string dump(const Json& json);

}  // namespace onebit::grammar

#pragma once

// Reading a tokenizer's JSON, with errors that name the field. A null counts as absent.

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/fail.h"
#include "formats/metadata.h"

namespace onebit::json_field {

using Json = nlohmann::json;

// Python writes infinity as a bare word, which JSON lacks. Mamba 2's configs have one.
inline std::string with_finite_numbers(std::string text) {
  constexpr std::string_view kWord = "Infinity";
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted && text[i] == '\\') ++i;
    if (!quoted && text.compare(i, kWord.size(), kWord) == 0)
      text.replace(i, kWord.size(), "1.00e308");
  }
  return text;
}

// Null if absent.
inline const Json& get(const Json& object, const char* name) {
  static const Json absent;
  if (object.is_null()) return absent;
  if (!object.is_object())
    fail(ErrorCode::kBadInput, "expected an object with '{}', found {}", name, object.type_name());
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

inline const Json& get(const Json& object, const char* name, Json::value_t type, const char* kind) {
  const Json& value = get(object, name);
  if (!value.is_null() && value.type() != type)
    fail(ErrorCode::kBadInput, "'{}' must be {}", name, kind);
  return value;
}

// Null, which iterates as empty, if absent.
inline const Json& list(const Json& object, const char* name) {
  return get(object, name, Json::value_t::array, "a list");
}

inline std::optional<bool> flag(const Json& object, const char* name) {
  const Json& value = get(object, name, Json::value_t::boolean, "true or false");
  return value.is_null() ? std::nullopt : std::optional(value.get<bool>());
}

// Empty if absent.
inline std::string text(const Json& object, const char* name) {
  const Json& value = get(object, name, Json::value_t::string, "a string");
  return value.is_null() ? std::string() : value.get<std::string>();
}

}  // namespace onebit::json_field

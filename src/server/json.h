#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "server/api_error.h"

namespace onebit::server {

using Json = nlohmann::ordered_json;

// A JSON object within the limits on depth and keys. Like all that follows, it throws a 400 for anything else.
Json parse_object(const std::string& text, const std::string& what = "the body");

// Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& json);
// The same for a text, and cheap enough for every token.
std::string quote(const std::string& text);

[[noreturn]] void bad_field(const std::string& field, const std::string& expected);

// These give nothing for a field that is absent or null.
const Json* find_field(const Json& object, const char* name);
const Json* object_field(const Json& object, const char* name);
std::optional<bool> boolean_field(const Json& object, const char* name);
std::optional<float> number_field(const Json& object, const char* name);
std::optional<int64_t> integer_field(const Json& object, const char* name, int64_t least, int64_t most);
std::optional<std::string> string_field(const Json& object, const char* name);

}  // namespace onebit::server

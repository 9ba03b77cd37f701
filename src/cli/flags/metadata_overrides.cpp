#include "cli/flags/metadata_overrides.h"

#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::cli {
namespace {

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number = 0;
  const char* begin = text.data();
  const char* end = begin + text.size();
  const auto [stop, error] = std::from_chars(begin, end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

std::optional<MetaValue> parse_value(std::string_view type, std::string_view text) {
  if (type == "str") return MetaValue::string(std::string(text));
  if (type == "bool" && (text == "true" || text == "false"))
    return MetaValue::boolean(text == "true");
  if (const auto number = parse_number<int64_t>(text); type == "int" && number)
    return MetaValue{MetaType::kI64, false, MetaValue::Integers{*number}};
  if (const auto number = parse_number<float>(text);
      type == "float" && number && std::isfinite(*number)) {
    return MetaValue::f32(*number);
  }
  return std::nullopt;
}

// The value's type as --override-kv spells it, or "array".
std::string_view type_name(const MetaValue& value) {
  if (value.is_array) return "array";
  if (value.type == MetaType::kString) return "str";
  if (value.type == MetaType::kBool) return "bool";
  return value.type == MetaType::kF32 || value.type == MetaType::kF64 ? "float" : "int";
}

}  // namespace

void parse_override(const std::string& text, Metadata& overrides) {
  const size_t equals = text.find('=');
  const size_t colon = text.find(':', equals);
  std::optional<MetaValue> value;
  if (equals > 0 && colon != std::string::npos)
    value = parse_value(text.substr(equals + 1, colon - equals - 1), text.substr(colon + 1));
  if (!value) {
    fail(ErrorCode::kUsage,
         "--override-kv takes KEY=int:N, KEY=float:X, KEY=bool:true, KEY=bool:false or "
         "KEY=str:TEXT, not '{}'",
         printable(text));
  }
  overrides.set(text.substr(0, equals), std::move(*value));
}

void apply_overrides(const Metadata& overrides, Metadata& metadata) {
  for (const auto& [key, value] : overrides.entries()) {
    const MetaValue* own = metadata.find(key);
    if (own != nullptr && type_name(*own) != type_name(value)) {
      fail(ErrorCode::kUsage,
           "--override-kv gives '{}' the type {}, but its type in the model is {}", printable(key),
           type_name(value), type_name(*own));
    }
    log_info(own != nullptr
                 ? fmt::format("--override-kv replaces '{}'", printable(key))
                 : fmt::format("--override-kv adds '{}', which the model lacks", printable(key)));
    metadata.set(key, value);
  }
}

}  // namespace onebit::cli

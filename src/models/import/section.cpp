#include "models/import/section.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::models {

Section::Section(const JsonField& object) : layers_{object} {
  if (object && !object.is_object()) object.must_be("a JSON object");
}

Section Section::open(const std::string& path, size_t max_bytes) {
  return Section(JsonField::open(path, max_bytes));
}

Section Section::open_optional(const std::string& path) {
  return Section(JsonField::open_optional(path, size_t{8} << 20));
}

JsonField Section::find(const std::string& key) const {
  for (const JsonField& layer : layers_) {
    if (JsonField value = layer[key]; value.exists()) return value;
  }
  return layers_.front()[key];
}

bool Section::was_read(const std::string& key) const {
  return std::ranges::any_of(layers_, [&](const JsonField& layer) { return layer.was_read(key); });
}

Section Section::section(const std::string& key) const { return Section(find(key)); }

std::vector<Section> Section::sections(const std::string& key) const {
  std::vector<Section> found;
  for (const JsonField& item : find(key)) found.emplace_back(item);
  return found;
}

Section Section::with_defaults(std::string_view json) const {
  Section result = *this;
  result.layers_.push_back(JsonField::parse(json, "the defaults of the model's class"));
  return result;
}

std::vector<std::string> Section::keys() const {
  std::vector<std::string> found;
  for (const auto& [key, value] : layers_.front().members()) {
    if (value) found.emplace_back(key);
  }
  return found;
}

bool Section::holds(const std::string& key, std::string_view json) const {
  return find(key).equals(JsonField::parse(json, key));
}

double Section::positive(const std::string& key, std::optional<double> fallback) const {
  const JsonField value = find(key);
  if (!value && fallback) return *fallback;
  const double number = value.is_number() ? *value.real() : 0;
  if (number < 1e-30 || number > 1e30) invalid(key, "a positive number");
  return number;
}

int64_t Section::count(const std::string& key, std::optional<double> fallback) const {
  const double number = positive(key, fallback);
  if (number != std::floor(number) || number < 1 || number > 1 << 30)
    invalid(key, "a whole number up to 2^30");
  return static_cast<int64_t>(number);
}

int64_t Section::size(const std::string& key, std::optional<double> fallback) const {
  const int64_t number = count(key, fallback);
  if (number > 1 << 20) invalid(key, "a whole number up to 2^20");
  return number;
}

int64_t Section::size_or_zero(const std::string& key) const {
  return !has(key) || holds(key, "0") ? 0 : size(key);
}

bool Section::flag(const std::string& key, bool fallback) const {
  return find(key).boolean().value_or(fallback);
}

std::string Section::text(const std::string& key, std::string_view fallback) const {
  return find(key).string().value_or(std::string(fallback));
}

std::vector<std::string> Section::texts(const std::string& key) const {
  const JsonField value = find(key);
  if (value.is_string()) return {value.text()};
  std::vector<std::string> found;
  for (const JsonField& item : value) found.push_back(item.text());
  return found;
}

std::vector<double> Section::numbers(const std::string& key) const {
  std::vector<double> found;
  for (const JsonField& item : find(key)) {
    // transformers 5 writes infinity as an object.
    const bool infinite = item.is_object() && item["__float__"].is("Infinity");
    if (!infinite && !item.is_number()) item.must_be("a number");
    found.push_back(infinite ? HUGE_VAL : *item.real());
  }
  return found;
}

void Section::only(const std::string& key, std::string_view neutral) const {
  if (has(key) && !holds(key, neutral)) refuse(key);
}

void Section::refuse(const std::string& key, std::string_view advice) const {
  fail(ErrorCode::kUnsupported, "{}, which is not implemented{}", describe(key), advice);
}

void Section::invalid(const std::string& key, std::string_view wanted) const {
  fail(ErrorCode::kBadInput, "{}; it must be {}", describe(key), wanted);
}

std::string Section::describe(const std::string& key) const {
  const JsonField value = find(key);
  return fmt::format("{}: {} is {}", value.document_name(), printable(value.path(), 200),
                     value ? printable(value.dump()) : "missing");
}

}  // namespace onebit::models

#include "formats/metadata.h"

#include "base/fail.h"

namespace onebit {
namespace {

template <class Items>
const Items* items_of(const MetaValue* value, bool array, std::string_view key,
                      std::string_view kind) {
  if (value == nullptr) return nullptr;
  const Items* items = std::get_if<Items>(&value->items);
  if (items == nullptr || value->is_array != array)
    fail(ErrorCode::kBadInput, "metadata {} must be {}", key, kind);
  return items;
}

template <class Items>
std::optional<typename Items::value_type> scalar_of(const MetaValue* value, std::string_view key,
                                                    std::string_view kind) {
  const auto* items = items_of<Items>(value, false, key, kind);
  return items != nullptr ? std::optional(items->front()) : std::nullopt;
}

}  // namespace

const MetaValue* Metadata::find(std::string_view key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

void Metadata::set(std::string key, MetaValue value) {
  entries_.insert_or_assign(std::move(key), std::move(value));
}

void Metadata::erase(std::string_view key) { entries_.erase(std::string(key)); }

std::optional<int64_t> Metadata::integer(std::string_view key) const {
  return scalar_of<MetaValue::Integers>(find(key), key, "one integer");
}

std::optional<double> Metadata::real(std::string_view key) const {
  const MetaValue* value = find(key);
  if (value != nullptr && std::holds_alternative<MetaValue::Integers>(value->items)) {
    return static_cast<double>(*integer(key));
  }
  return scalar_of<MetaValue::Reals>(value, key, "one number");
}

std::optional<bool> Metadata::boolean(std::string_view key) const {
  const auto value = scalar_of<MetaValue::Integers>(find(key), key, "true or false");
  return value ? std::optional(*value != 0) : std::nullopt;
}

std::optional<std::string> Metadata::string(std::string_view key) const {
  return scalar_of<MetaValue::Strings>(find(key), key, "one string");
}

const MetaValue::Integers* Metadata::integers(std::string_view key) const {
  return items_of<MetaValue::Integers>(find(key), true, key, "an array of integers");
}

const MetaValue::Reals* Metadata::reals(std::string_view key) const {
  return items_of<MetaValue::Reals>(find(key), true, key, "an array of floats");
}

const MetaValue::Strings* Metadata::strings(std::string_view key) const {
  return items_of<MetaValue::Strings>(find(key), true, key, "an array of strings");
}

}  // namespace onebit

#pragma once

// A model's typed key-value metadata, as GGUF defines it.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace onebit {

// The type of a metadata value, numbered as in GGUF.
enum class MetaType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

// A metadata value. A scalar is held as a list of one. `type` is the items' type in the file, so
// that the value can be written back as it was read.
struct MetaValue {
  using Integers = std::vector<int64_t>;  // also holds booleans
  using Reals = std::vector<double>;
  using Strings = std::vector<std::string>;

  MetaType type = MetaType::kU32;
  bool is_array = false;
  std::variant<Integers, Reals, Strings> items;

  static MetaValue u32(uint32_t value) { return {MetaType::kU32, false, Integers{value}}; }
  static MetaValue f32(float value) { return {MetaType::kF32, false, Reals{value}}; }
  static MetaValue boolean(bool value) { return {MetaType::kBool, false, Integers{value ? 1 : 0}}; }
  static MetaValue string(std::string value) {
    return {MetaType::kString, false, Strings{std::move(value)}};
  }
  static MetaValue i32_array(Integers values) { return {MetaType::kI32, true, std::move(values)}; }
  static MetaValue f32_array(Reals values) { return {MetaType::kF32, true, std::move(values)}; }
  static MetaValue string_array(Strings values) {
    return {MetaType::kString, true, std::move(values)};
  }
};

// A model's keys and values. A getter gives nothing for an absent key, and throws for a value of
// another kind.
class Metadata {
 public:
  using Entries = std::map<std::string, MetaValue, std::less<>>;

  const Entries& entries() const { return entries_; }
  const MetaValue* find(std::string_view key) const;
  void set(std::string key, MetaValue value);
  void erase(std::string_view key);

  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> real(std::string_view key) const;  // also accepts an integer
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::string> string(std::string_view key) const;
  const MetaValue::Integers* integers(std::string_view key) const;
  const MetaValue::Reals* reals(std::string_view key) const;
  const MetaValue::Strings* strings(std::string_view key) const;

 private:
  Entries entries_;
};

}  // namespace onebit

#pragma once

// A view of one JSON object of a checkpoint's settings, with the rules of a transformers config:
// defaults for omitted keys, and refusal of settings that are not implemented.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace onebit::models {

// A key whose value is null counts as absent, but does not take its default. A getter without a
// fallback requires its key.
class Section {
 public:
  explicit Section(const JsonField& object);
  static Section open(const std::string& path, size_t max_bytes = size_t{1} << 20);
  static Section open_optional(const std::string& path);  // empty if there is no such file

  Section section(const std::string& key) const;  // empty if absent
  std::vector<Section> sections(const std::string& key) const;
  // Adds defaults, as a JSON object. Those that were added earlier take precedence.
  Section with_defaults(std::string_view json) const;

  bool has(const std::string& key) const { return static_cast<bool>(find(key)); }
  bool holds(const std::string& key, std::string_view json) const;
  bool was_read(const std::string& key) const;
  std::vector<std::string> keys() const;  // the non-null members' keys, without the defaults

  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  // count() reads a whole number from 1 to 2^30, and size() one from 1 to 2^20.
  int64_t count(const std::string& key, std::optional<double> fallback = {}) const;
  int64_t size(const std::string& key, std::optional<double> fallback = {}) const;
  int64_t size_or_zero(const std::string& key) const;
  bool flag(const std::string& key, bool fallback = false) const;
  std::string text(const std::string& key, std::string_view fallback) const;
  // List getters, which return an empty list for an absent key. For texts(), a lone string counts
  // as a list of one.
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;

  // Refuses any value other than `neutral`, the JSON value that changes nothing.
  void only(const std::string& key, std::string_view neutral) const;
  // Throws kUnsupported. `advice` ends the message, and starts with its own punctuation.
  [[noreturn]] void refuse(const std::string& key, std::string_view advice = "") const;
  [[noreturn]] void invalid(const std::string& key, std::string_view wanted) const;

 private:
  JsonField find(const std::string& key) const;
  std::string describe(const std::string& key) const;

  std::vector<JsonField> layers_;  // the file's object, then each object of defaults
};

}  // namespace onebit::models

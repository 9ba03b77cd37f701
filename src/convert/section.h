#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onebit {

// One JSON object of a checkpoint's settings. A key whose value is null counts as absent. The
// getters need the key to be present if they have no fallback, and it remembers which keys they
// were asked for.
class Section {
 public:
  static Section open(const std::string& path, size_t max_bytes = size_t{1} << 20);

  Section section(const std::string& key) const;  // empty if absent
  std::vector<Section> sections(const std::string& key) const;
  Section with_defaults(
      std::string_view json) const;  // for the keys that are absent, not those that are null

  std::vector<std::string> keys() const;
  bool has(const std::string& key) const { return find(key) != nullptr; }
  bool holds(const std::string& key, std::string_view json) const;
  bool was_read(const std::string& key) const;

  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  int64_t count(const std::string& key,
                std::optional<double> fallback = {}) const;  // from 1 to 2^30
  int64_t size(const std::string& key,
               std::optional<double> fallback = {}) const;  // from 1 to 2^20
  int64_t size_or_zero(const std::string& key) const;
  bool flag(const std::string& key, bool fallback = false) const;
  std::string text(const std::string& key, std::string_view fallback) const;
  std::vector<std::string> texts(const std::string& key) const;  // these two are empty if absent
  std::vector<double> numbers(const std::string& key) const;

  // Refuses any value but the one, written as JSON, that changes nothing.
  void only(const std::string& key, std::string_view neutral) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view advice = "") const;
  [[noreturn]] void invalid(const std::string& key, std::string_view wanted) const;

 private:
  struct File;
  Section(std::shared_ptr<File> file, const nlohmann::json& json, std::string prefix)
      : file_(std::move(file)), json_(&json), prefix_(std::move(prefix)) {}

  const nlohmann::json* find(const std::string& key) const;
  const nlohmann::json& array(const std::string& key, bool (*suits)(const nlohmann::json&),
                              std::string_view wanted) const;
  std::string shown(const std::string& key) const;

  std::shared_ptr<File> file_;
  const nlohmann::json* json_;
  std::string prefix_;
};

}  // namespace onebit

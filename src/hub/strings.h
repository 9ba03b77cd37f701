#pragma once

// String helpers for names, headers and variables. Case is that of ASCII.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::hub {

inline std::string upper(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return result;
}

inline bool same_name(std::string_view a, std::string_view b) {
  return a.size() == b.size() && upper(a) == upper(b);
}

// Drops Ollama's default tag.
inline std::string_view without_latest(std::string_view name) {
  constexpr std::string_view kTag = ":latest";
  return name.substr(0, name.size() - (name.ends_with(kTag) ? kTag.size() : 0));
}

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

inline bool is_hex(std::string_view text, size_t length) {
  return text.size() == length &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline std::string join(const std::vector<std::string>& items) {
  std::string result;
  for (const std::string& item : items) result.append(result.empty() ? "" : ", ").append(item);
  return result;
}

}  // namespace onebit::hub

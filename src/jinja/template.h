#pragma once

// The public interface of the Jinja interpreter. A template renders as Python's Jinja2 does with
// transformers' settings, and any unimplemented feature is an error. docs/reference/templates.md
// lists the language and the limits.

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::jinja {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr int kMaxValueDepth = 100;  // the nesting limit for lists and dicts

struct Variable {
  std::string_view name;
  const nlohmann::ordered_json* value = nullptr;
  bool trusted = false;  // its strings are not reported in Rendered::untrusted
};

struct RenderOptions {
  // If set, it is asked about each string value of an untrusted variable, and those that it
  // accepts, such as known roles, are trusted. `key` is the dict key that holds the string.
  bool (*is_trusted)(std::string_view key, std::string_view text) = nullptr;
  // Lets `{% set message.key = value %}` change a dict that is an item of a variable. Jinja2
  // refuses that, but llama.cpp's interpreter allows it, and templates written for llama.cpp do it.
  bool assignable_items = false;
  std::optional<std::time_t> now;  // for strftime_now; unset: the clock
  // The base limits on steps and memory. Both grow with the size of the variables.
  int64_t base_steps = 10'000'000;
  size_t base_bytes = size_t{64} << 20;
};

struct Range {
  size_t begin = 0;
  size_t end = 0;
};

struct Rendered {
  std::string text;
  // The byte ranges of `text` that came from untrusted variables: sorted, non-empty, not adjacent.
  std::vector<Range> untrusted;
};

// A parsed template. Immutable, cheap to copy and thread-safe. Errors give the line number.
class Template {
 public:
  explicit Template(std::string_view source);

  // If two variables have the same name, the later one is used.
  Rendered render(std::span<const Variable> variables, const RenderOptions& options = {}) const;

 private:
  struct Parsed;
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace onebit::jinja

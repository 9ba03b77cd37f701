#pragma once

// All that the rest of the program sees of Jinja. A template renders as Python's Jinja2 does in the
// environment that transformers sets up; what is not implemented is an error. docs/reference/templates.md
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
constexpr int kMaxValueDepth = 100;  // lists and dicts inside one another

struct Variable {
  std::string_view name;
  const nlohmann::ordered_json* value = nullptr;
  bool trusted = false;  // its strings count as the template's own text
};

struct RenderOptions {
  // Picks out strings of untrusted variables that count as the template's text, given the key that
  // they are under.
  bool (*is_trusted)(std::string_view key, std::string_view text) = nullptr;
  std::optional<std::time_t> now;  // for strftime_now; unset: the clock
  // What any rendering may use. Both grow with the size of the variables.
  int64_t base_steps = 10'000'000;
  size_t base_bytes = size_t{64} << 20;
};

struct Range {
  size_t begin = 0;
  size_t end = 0;
};

struct Rendered {
  std::string text;
  std::vector<Range>
      untrusted;  // the bytes that came from untrusted variables: in order, none empty or touching
};

// Const, cheap to copy and thread-safe. Errors give the template's line.
class Template {
 public:
  explicit Template(std::string_view source);

  // Of two variables with one name, the later counts.
  Rendered render(std::span<const Variable> variables, const RenderOptions& options = {}) const;

 private:
  struct Parsed;
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace onebit::jinja

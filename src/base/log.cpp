#include "base/log.h"

#include <fmt/core.h>

#include <cstdio>

namespace onebit {
namespace {

void write_line(std::string_view prefix, std::string_view line) {
  const std::string whole = fmt::format("{}{}\n", prefix, line);
  std::fwrite(whole.data(), 1, whole.size(), stderr);
}

}  // namespace

void log_info(std::string_view line) { write_line("", line); }
void log_warning(std::string_view line) { write_line("warning: ", line); }
void log_error(std::string_view line) { write_line("error: ", line); }

std::string printable(std::string_view text, size_t limit) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool continues_character = (byte & 0xC0) == 0x80 && result.size() < limit + 3;
    if (result.size() >= limit && !continues_character) return result + "...";
    if (byte < 0x20 || byte == 0x7F) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += c;
    }
  }
  return result;
}

}  // namespace onebit

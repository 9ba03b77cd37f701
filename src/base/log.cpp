#include "base/log.h"

#include <fmt/core.h>

#include <atomic>
#include <cstdio>

namespace onebit {
namespace {

std::atomic<LogSink> chosen_sink = nullptr;

void write_line(LogLevel level, std::string_view prefix, std::string_view line) {
  if (const LogSink sink = chosen_sink) return sink(level, std::string(line));
  const std::string whole = fmt::format("{}{}\n", prefix, line);
  std::fwrite(whole.data(), 1, whole.size(), stderr);
}

}  // namespace

void log_info(std::string_view line) { write_line(LogLevel::kInfo, "", line); }
void log_warning(std::string_view line) { write_line(LogLevel::kWarning, "warning: ", line); }
void log_error(std::string_view line) { write_line(LogLevel::kError, "error: ", line); }

void set_log_sink(LogSink sink) { chosen_sink = sink; }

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

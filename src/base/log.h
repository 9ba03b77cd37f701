#pragma once

// Logging to standard error, or to the callback of a program that embeds the library.

#include <string>
#include <string_view>

namespace onebit {

// Each writes one line, and may be called from any thread.
void log_info(std::string_view line);
void log_warning(std::string_view line);
void log_error(std::string_view line);

enum class LogLevel { kInfo, kWarning, kError };
using LogSink = void (*)(LogLevel level, const std::string& line);

// Sends all later lines to `sink`. Null restores standard error.
void set_log_sink(LogSink sink);

// Makes untrusted text fit for a one-line message: escapes control characters, and cuts it to about
// `limit` bytes.
std::string printable(std::string_view text, size_t limit = 120);

}  // namespace onebit

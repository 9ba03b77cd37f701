#pragma once

#include <string>
#include <string_view>

namespace onebit {

// Each writes one line, and may be called from any thread.
void log_info(std::string_view line);
void log_warning(std::string_view line);
void log_error(std::string_view line);

enum class LogLevel { kInfo, kWarning, kError };
using LogSink = void (*)(LogLevel level, const std::string& line);

// Where lines go in place of standard error, or null.
void set_log_sink(LogSink sink);

// Text from a file or a request, fit for a one-line message: control characters escaped and the
// length bounded.
std::string printable(std::string_view text, size_t limit = 120);

}  // namespace onebit

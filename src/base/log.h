#pragma once

#include <string>
#include <string_view>

namespace onebit {

// Each writes one line to standard error, and may be called from any thread.
void log_info(std::string_view line);
void log_warning(std::string_view line);
void log_error(std::string_view line);

// Text from a file or a request, fit for a one-line message: control characters escaped and the length bounded.
std::string printable(std::string_view text, size_t limit = 120);

}  // namespace onebit

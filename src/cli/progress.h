#pragma once

// Progress of long tasks, on standard error.

#include <cstdint>
#include <functional>
#include <string>

#include "hub/resolve.h"

namespace onebit::cli {

// Draws a bar on standard error where that is a terminal, and nothing elsewhere.
ProgressFn progress_bar();

// A progress callback for a task that is counted in items, not bytes. It draws a bar on a terminal,
// and elsewhere logs a line every five seconds and one at the end.
std::function<void(uint64_t done, uint64_t total)> task_progress(std::string name);

}  // namespace onebit::cli

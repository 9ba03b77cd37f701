#pragma once

// Standard output, which carries a command's result and nothing else.

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "base/fail.h"

namespace onebit::cli {

// Writes and flushes `text`. Throws kIo if that fails, as it does on a full disk.
inline void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  fail(ErrorCode::kIo, "cannot write to standard output: {}", std::strerror(errno));
}

}  // namespace onebit::cli

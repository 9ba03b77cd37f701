#pragma once

// fail(), which throws an Error with a formatted message. It is separate from error.h because nvcc
// cannot compile fmt.

#include <fmt/core.h>

#include "base/error.h"

namespace onebit {

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace onebit

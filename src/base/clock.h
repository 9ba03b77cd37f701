#pragma once

// Elapsed time.

#include <chrono>

namespace onebit {

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace onebit

#pragma once

// The progress callback of the evaluations.

#include <cstdint>
#include <functional>

namespace onebit::eval {

// Called at the start, and after each window or trial.
using OnProgress = std::function<void(uint64_t done, uint64_t total)>;

}  // namespace onebit::eval

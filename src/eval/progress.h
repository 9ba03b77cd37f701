#pragma once

#include <cstdint>
#include <functional>

namespace onebit::eval {

// Told of the work at its start and after each part.
using OnProgress = std::function<void(uint64_t done, uint64_t total)>;

}  // namespace onebit::eval

#pragma once

#include <vector>

#include "backends/cpu/kernels.h"

namespace onebit::cpu {

// The kernels that this build has and this processor can run, best first. The last are the
// reference.
std::vector<const Kernels*> usable_kernels();

}  // namespace onebit::cpu

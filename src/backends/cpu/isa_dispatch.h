#pragma once

// Run-time choice of an instruction set.

#include <vector>

#include "backends/cpu/kernels.h"

namespace onebit::cpu {

// Returns the kernel tables that this build has and this processor can run, best first. The last is
// the reference.
std::vector<const Kernels*> usable_kernels();

}  // namespace onebit::cpu

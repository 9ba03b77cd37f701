#pragma once

// Checks an op's shapes against the limits of the GPU kernels.

#include "graph/backend.h"

namespace onebit::gpu {

// Whether the kernels can run the op. The answer is the same on every card.
Support support_for(const Program& program, const Op& op);

}  // namespace onebit::gpu

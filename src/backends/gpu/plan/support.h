#pragma once

#include "graph/backend.h"

namespace onebit::gpu {

// Whether the kernels can run the op, which is the same on every card.
Support support_for(const Program& program, const Op& op);

}  // namespace onebit::gpu

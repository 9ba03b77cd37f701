#pragma once

// The mixture-of-experts router: scoring and top-k selection.

#include "graph/program.h"

namespace onebit::cpu {

// Routes one token, given `count` logits. Writes routing.used expert ids, as floats, and then their
// weights. `bias` and `expert_scales` may be null.
void route(const Routing& routing, const float* logits, int count, const float* bias,
           const float* expert_scales, float* out);

}  // namespace onebit::cpu

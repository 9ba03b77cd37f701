#pragma once

#include "graph/program.h"

namespace onebit::cpu {

// One row of a Route. `bias` and `expert_scales` may be null.
void route(const Routing& routing, const float* logits, int count, const float* bias,
           const float* expert_scales, float* out);

}  // namespace onebit::cpu

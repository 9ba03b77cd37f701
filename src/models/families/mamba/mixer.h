#pragma once

// The Mamba mixers, which the hybrid families share. Each takes the layer's normalised input, and
// returns the input of ssm_out.

#include "models/blocks/layers.h"

namespace onebit::models::mamba {

// Mamba 1. With several `groups`, as in Zamba, each run of channels has its own ssm_x and ssm_dt.
ValueId mamba_mixer(Layers& layers, ValueId in, int groups = 1);
ValueId mamba2_mixer(Layers& layers, ValueId x, float epsilon);

}  // namespace onebit::models::mamba

#pragma once

// Mamba 2's mixer, which Zamba2 shares.

#include "models/blocks/layers.h"

namespace onebit::models::mamba {

// Takes the layer's normalised input, and returns the input of ssm_out.
ValueId mamba2_mixer(Layers& layers, ValueId x, float epsilon);

}  // namespace onebit::models::mamba

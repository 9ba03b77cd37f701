#pragma once

#include "models/blocks/layers.h"

namespace onebit::models {

// Mamba 2's mixer, from its normalised input to the input of ssm_out.
ValueId mamba2_mixer(Layers& layers, ValueId x, float epsilon);

}  // namespace onebit::models

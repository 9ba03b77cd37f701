#pragma once

// Detects the I2_S files whose codes are not in the order of the published ones.

#include "formats/model_file.h"

namespace onebit {

// bitnet.cpp's quantiser packs I2_S in one of three orders, by the machine that it was built for,
// and the file does not say which. This throws if the weights show an order that onebit does not
// read. It reads a few megabytes, and nothing of a model without I2_S.
void refuse_other_i2s_orders(const ModelFile& model);

}  // namespace onebit

#pragma once

// Adds LoRA adapters to a program, with ops that every back end already has:
//
//   y = W x + B ((A x) * s)
//
// A and B hold all adapters of W, stacked along the rank. For each element of the rank, s is its
// adapter's alpha / rank times the scale that the row gives that adapter. The scales are an input
// of the program, so rows with different adapters share a batch, and W is never changed.

#include <functional>
#include <span>
#include <string_view>

#include "models/family.h"
#include "models/lora/adapter.h"
#include "models/lora/site.h"

namespace onebit::models {

// Architecture::matrix_order, for the model at hand.
using OrderOf = std::function<MatrixOrder(std::string_view name, bool peft)>;

// Copies the adapters' matrices into `program`, and adds its input "lora": each row's scale for
// each adapter, padded to a multiple of 4 columns. The draft head (MTP) stays as it is. Throws,
// naming the matrix, if an adapter has one that no site takes or whose shape is wrong.
void add_lora(Program& program, std::span<const LoraSite> sites,
              std::span<const LoraAdapter* const> adapters, const OrderOf& order_of);

}  // namespace onebit::models

#pragma once

// Converts one GGUF tensor to the bytes that a model.q4nx file holds for it.

#include "formats/q4nx/layout.h"

namespace onebit::npu {

// A tensor of the Q4NX file (`layout`), and the GGUF tensor whose rows fill it.
struct Packing {
  q4nx::TensorLayout layout;
  const Tensor* source = nullptr;
  // Set if `source` fuses several tensors, such as Q, K and V. It maps a row of the unfused GGUF
  // tensor to a row of `source`.
  q4nx::Order source_row;

  q4nx::Tile tile() const {
    return layout.form == q4nx::Form::kEightBit ? q4nx::Tile::kQ8 : q4nx::Tile::kQ4_1;
  }
  uint64_t bytes() const;
};

// Passes the Q4NX tensor's bytes to `sink` in pieces. Throws, naming the tensor, for a number that
// is not finite as BF16.
void pack(const Packing& packing, const std::function<void(std::span<const uint8_t>)>& sink);

}  // namespace onebit::npu

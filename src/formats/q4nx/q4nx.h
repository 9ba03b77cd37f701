#pragma once

// FastFlowLM's format for the NPU: a folder of model.q4nx, config.json and tokenizer.json.

#include "formats/q4nx/config.h"

namespace onebit {

inline constexpr std::string_view kQ4nxWeights = "model.q4nx";

bool is_q4nx_folder(const std::string& path);

// With kShapesOnly the tiled matrices are checked and have no data. That is enough to build a
// program.
enum class Unpack { kAll, kShapesOnly };

// Returns the model with GGUF's names, keys and row order, and without its tokenizer.
// token_embd.weight is the first tensor.
ModelFile open_q4nx(const std::string& folder, q4nx::Config config, Unpack unpack = Unpack::kAll);

// Like open_q4nx, from the bytes of model.q4nx. The tensors may borrow `weights`; `name` is for
// messages.
ModelFile parse_q4nx(std::span<const uint8_t> weights, q4nx::Config config, const std::string& name,
                     Unpack unpack = Unpack::kAll);

}  // namespace onebit

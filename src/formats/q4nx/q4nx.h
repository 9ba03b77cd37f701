#pragma once

// FastFlowLM's format for the NPU: a folder of model.q4nx, config.json and tokenizer.json.

#include "formats/model_file.h"

namespace onebit {

inline constexpr std::string_view kQ4nxWeights = "model.q4nx";

bool is_q4nx_folder(const std::string& path);

// With kShapesOnly the tiled matrices are checked and have no data. That is enough to build a
// program.
enum class Unpack { kAll, kShapesOnly };

// The model with GGUF's names, keys and order of rows, and without its tokenizer. token_embd.weight
// comes first.
ModelFile open_q4nx(const std::string& folder, Unpack unpack = Unpack::kAll);

// The same from the two files' contents. The tensors may borrow `weights`; `name` is for messages.
ModelFile parse_q4nx(std::span<const uint8_t> weights, std::string_view config,
                     const std::string& name, Unpack unpack = Unpack::kAll);

}  // namespace onebit

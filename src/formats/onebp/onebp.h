#pragma once

// 1BP. Version 5 holds a GGUF's keys and blocks unchanged. Versions 1 to 4 hold tiles, a few sizes
// and no tokenizer.

#include "formats/model_file.h"

namespace onebit {

inline constexpr uint32_t kOnebpVersion = 5;

// The version of a file that starts as a 1BP does. Nothing for any other path.
std::optional<uint32_t> onebp_version(const std::string& path);

// For an older version the architecture is inferred from the tensors, with a warning, and the
// tokenizer.* keys are only a list of blank tokens and the ids of BOS and EOS.
ModelFile open_onebp(const std::string& path);

// One file that is already in memory. The tensors may borrow `bytes`; `name` is for messages.
ModelFile parse_onebp(std::span<const uint8_t> bytes, const std::string& name);

// Writes version 5, which appears only once it is whole. Returns its size.
uint64_t write_onebp(const ModelFile& model, const std::string& path);

}  // namespace onebit

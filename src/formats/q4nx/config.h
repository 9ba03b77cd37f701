#pragma once

// Between a Q4NX folder's config.json and GGUF's keys.

#include "formats/model_file.h"

namespace onebit::q4nx {

// Changes whenever the same source would give another folder.
inline constexpr int kConverterVersion = 1;

struct Config {
  Metadata metadata;  // general.architecture and the architecture's keys, vocab_size among them
  std::map<std::string, std::vector<float>>
      vectors;        // tensors that the settings give: RoPE's divisors
  bool ours = false;  // onebit wrote it
};

// Throws for a family or a setting that is not implemented.
Config read_config(std::string_view text);

// For a model whose program builds. Throws, naming it, for a family or a key that the format cannot
// express. Blocks that only predict further tokens are not counted.
std::string write_config(const ModelFile& model);

}  // namespace onebit::q4nx

#pragma once

// Reads and writes 1BP files. Version 5 holds a GGUF's keys and quantised blocks unchanged.
// Versions 1 to 4, which are only read, hold matrices as 32 x 256 tiles, a few of the model's
// sizes, and no tokenizer.

#include "formats/tensor_writer.h"

namespace onebit {

inline constexpr uint32_t kOnebpVersion = 5;

// Returns the version of a file that has 1BP's magic number, and nothing for any other path.
std::optional<uint32_t> onebp_version(const std::string& path);

// Maps a 1BP file. For versions 1 to 4, the metadata is only a list of blank tokens and the ids of
// BOS and EOS.
ModelFile open_onebp(const std::string& path);

// Parses one file that is already in memory. The tensors may borrow `bytes`; `name` is for
// messages.
ModelFile parse_onebp(std::span<const uint8_t> bytes, const std::string& name);

// Writes version 5, as GgufWriter writes a GGUF.
class OnebpWriter : public TensorWriter {
 public:
  OnebpWriter(const std::string& path, const Metadata& metadata, std::span<const Tensor> tensors);
};

}  // namespace onebit

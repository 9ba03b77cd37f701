#pragma once

// Reads a LoRA adapter from a GGUF, as llama.cpp's converter writes it, or from a PEFT folder.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "models/import/source.h"

namespace onebit::models {

constexpr int64_t kMaxLoraRank = 4096;

// The update of one matrix W: W x + factor * b (a x). For an embedding table, a token's row of `a`
// takes the place of `a x`.
struct LoraPair {
  SourceTensor a;  // [rank, inputs], or [tokens, rank] for an embedding table
  SourceTensor b;  // [outputs, rank]
  float factor = 1;
  std::string label;  // the matrix's name in the adapter's file, for messages
};

struct LoraAdapter {
  std::string path;
  // A GGUF's general.architecture. It is empty for a PEFT folder, whose matrices have the
  // checkpoint's order of rows and columns rather than GGUF's.
  std::string architecture;
  std::map<std::string, LoraPair> pairs;  // by GGUF's name for the matrix, without ".weight"
  std::vector<std::unique_ptr<MappedFile>> files;  // own the matrices' bytes
};

// `path` is a GGUF, a PEFT folder, or one of that folder's two files. Throws an error that names
// any setting or tensor that is not implemented.
LoraAdapter open_lora(const std::string& path);

}  // namespace onebit::models

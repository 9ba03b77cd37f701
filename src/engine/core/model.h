#pragma once

// A model in host memory: its file, its program and its tokenizer.

#include <cstdint>
#include <string>
#include <vector>

#include "models/registry.h"
#include "tokenizer/tokenizer.h"

namespace onebit {

// The largest magnitude of a LoRA adapter's scale.
constexpr int kMaxLoraScale = 100;

// A LoRA adapter to load.
struct LoraOption {
  std::string path;  // a GGUF or a PEFT folder
  float scale = 1;   // for requests that give none
};

struct LoadedLora : LoraOption {
  uint64_t hash = 0;  // of its contents
};

// A model that has been validated but is not loaded on any device.
struct Model {
  ModelFile file;
  ModelProgram graph;  // points into `file`
  Tokenizer tokenizer;
  std::vector<LoadedLora> adapters = {};  // the program holds their matrices
};

// Opens a model file and corrects known faults in its metadata. If `tokenizer_path` is not empty,
// that tokenizer.json replaces the file's own tokenizer.
ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path = {});

// Builds the model's program and tokenizer. Throws if the model or an adapter is damaged or
// unsupported.
Model make_model(ModelFile file, ProgramOptions options = {},
                 const std::vector<LoraOption>& adapters = {});

}  // namespace onebit

#pragma once

// A model in host memory: its file, its program and its tokenizer.

#include <string>

#include "models/registry.h"
#include "tokenizer/tokenizer.h"

namespace onebit {

// A model that has been validated but is not loaded on any device.
struct Model {
  ModelFile file;
  ModelProgram graph;  // points into `file`
  Tokenizer tokenizer;
};

// Opens a model file and corrects known faults in its metadata. If `tokenizer_path` is not empty,
// that tokenizer.json replaces the file's own tokenizer.
ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path = {});

// Builds the model's program and tokenizer. Throws if the model is damaged or unsupported.
Model make_model(ModelFile file, ProgramOptions options = {});

}  // namespace onebit

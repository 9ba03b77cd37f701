#pragma once

#include <string>

#include "models/registry.h"
#include "tokenizer/tokenizer.h"

namespace onebit {

// A checked model that is on no device yet.
struct Model {
  ModelFile file;
  ModelProgram graph;  // points into `file`
  Tokenizer tokenizer;
};

// The file, with known faults of its metadata corrected and, if `tokenizer_path` is not empty, with
// that tokenizer.json in place of its own.
ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path = {});

Model make_model(ModelFile file, ProgramOptions options = {});

}  // namespace onebit

#pragma once

#include <string>

#include "graph/program.h"

namespace onebit {

struct ProgramOptions {
  bool hidden_states = false;  // end at the final norm instead of the logits
};

struct ModelProgram {
  Program program;
  std::string architecture;
  int trained_context = 0;
  int vocabulary = 0;
  int output_width = 0;  // of Program::logits
};

bool is_implemented(std::string_view architecture);

// Builds the program of the file's architecture. It refuses, by name, an unknown architecture and any tensor or
// architecture key that the program would ignore. It reads no matrices.
ModelProgram build_program(const ModelFile& file, ProgramOptions options = {});

}  // namespace onebit

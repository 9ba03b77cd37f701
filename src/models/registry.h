#pragma once

#include <string>

#include "graph/program.h"

namespace onebit {

struct ModelProgram {
  Program program;
  std::string architecture;
  int trained_context = 0;
  int vocabulary = 0;
};

// Builds the program of the file's architecture. It refuses, by name, an unknown architecture and any tensor or
// architecture key that the program would ignore. It reads no matrices.
ModelProgram build_program(const ModelFile& file);

}  // namespace onebit

#pragma once

// The places in a model's program that a LoRA adapter can change.

#include <cstdint>
#include <string>

#include "graph/program.h"

namespace onebit::models {

// One use of a matrix, or of some of its rows. A value may have several sites: a part of a fused
// matrix has one under its own name, and one under the fused matrix's.
struct LoraSite {
  std::string name;  // GGUF's name for the matrix, without ".weight"
  // The matmul's input, before any Hadamard rotation; kNone for a lookup in an embedding table.
  ValueId in = kNone;
  ValueId out =
      kNone;         // kNone if the program leaves the matrix out, so that its adapter is ignored
  int64_t rows = 0;  // of the whole matrix
  int64_t first_row = 0;  // of the part that gives `out`
  float factor = 1;       // the architecture's own factor on the result
};

}  // namespace onebit::models

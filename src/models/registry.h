#pragma once

#include <string>

#include "graph/program.h"

namespace onebit {

struct ProgramOptions {
  bool hidden_states = false;  // end at the final norm instead of the logits
  int context = 0;  // the most positions that it will run, which chooses LongRoPE's factors; 0: the
                    // model's own
  bool drafting_head =
      false;  // add the block for multi-token prediction; a file without one is refused
};

struct ModelProgram {
  Program program;
  std::string architecture;
  int trained_context = 0;
  int vocabulary = 0;
  int output_width = 0;  // of Program::logits
};

struct Architecture {
  std::string_view name;        // general.architecture
  std::string_view summary;     // what sets it apart, and which models have it
  std::string_view references;  // what its logits are compared with, on random weights
  std::string_view real_model;  // and the real weights on which they are, if any
  bool on_gpu = true;           // the CPU runs them all
};

std::vector<Architecture> architectures();

// Builds the program of the file's architecture. It refuses, by name, an unknown architecture and
// any tensor or architecture key that the program would ignore. It reads no matrices but the
// attn_kv_b of older deepseek2 files.
ModelProgram build_program(const ModelFile& file, ProgramOptions options = {});

}  // namespace onebit

#pragma once

// Writes a Q4NX folder's config.json from GGUF's keys. models/import/q4nx_config.h reads it.

#include "formats/model_file.h"

namespace onebit::q4nx {

// The version of the Q4NX writer, stored as onebit_q4nx_version in config.json. It is raised
// whenever the same source would give other weights, so that cached conversions are rebuilt.
inline constexpr int kConverterVersion = 1;

// What config.json says of a model.
struct Config {
  Metadata metadata;  // general.architecture and the architecture's keys, vocab_size among them
  // Tensors that are computed from the settings, by GGUF name: RoPE's frequency divisors.
  std::map<std::string, std::vector<float>> vectors;
  bool ours = false;  // whether onebit wrote the folder
};

// Whether Q4NX has names and a layout for the architecture's tensors.
bool has_form(std::string_view architecture);

// Returns the config.json of a model that build_program() accepts. Throws an error that names any
// family or key that Q4NX cannot express. Multi-token prediction blocks are left out.
std::string write_config(const ModelFile& model);

}  // namespace onebit::q4nx

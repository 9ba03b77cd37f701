#pragma once

// Ollama's converter writes GGUFs that differ from llama.cpp's: some keys and tensors have other
// names, some settings are left to its own model code, and vision towers share the file. This
// restates such a file, in memory, as llama.cpp's converter would have written its text model.
// docs/reference/stores.md lists the repairs.

#include "formats/model_file.h"

namespace onebit::models {

// Logs one line if it changes anything. Other files stay as they are. What it does not know stays
// too, so that the graph refuses it by name.
void repair_ollama_blob(ModelFile& file);

}  // namespace onebit::models

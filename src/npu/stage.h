#pragma once

// The runtime has kernels only for the models in its list, and their config.json holds addresses
// within those kernels. So a model runs in the place of a listed one that has the same shapes, from
// a list and a folder made for that run.

#include "formats/model_file.h"
#include "npu/diagnosis.h"
#include "npu/tokenizer_files.h"

namespace onebit::npu {

// Why neither runtime runs this architecture. Empty if they do.
std::string why_not_run(const std::string& architecture);

// An entry of the runtime's list.
struct Twin {
  std::string tag;     // "qwen3:0.6b"
  std::string name;    // of its folder and of its kernels' folder
  std::string family;  // the runtime's handler to use, which need not be the listed one
  std::string entry;   // JSON
  std::string config;  // JSON
  int context = 0;     // the runtime's default
};

// Each entry's config.json comes from the runtime's own copy of the model, or else from the Hub.
// Throws, saying how each differs, if none suits.
Twin find_twin(const Runtime& runtime, const ModelFile& model);

// It owns the folder, and removes it.
class Stage {
 public:
  // The list has one model, named `tag`, with the weights of the Q4NX folder `weights`.
  Stage(std::filesystem::path folder, const Twin& twin, const std::string& tag,
        const std::filesystem::path& weights, const TextFiles& files);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  // What points the runtime here.
  std::map<std::string, std::string> variables(const Runtime& runtime) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace onebit::npu

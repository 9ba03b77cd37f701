#pragma once

// Prepares a model for FastFlowLM, the NPU's runtime. It has kernels only for the models in its
// list, whose config.json files hold addresses within those kernels. So our model runs in the place
// of a listed one with the same shapes, from a list and a folder made for that run.

#include "formats/model_file.h"
#include "npu/diagnosis.h"
#include "npu/tokenizer_files.h"

namespace onebit::npu {

// Says why FastFlowLM and OpenFlowLM do not run this architecture. Empty if they do.
std::string why_not_run(const std::string& architecture);

// The entry of the runtime's list that has our model's shapes, and whose kernels it borrows.
struct ListedModel {
  std::string tag;     // "qwen3:0.6b"
  std::string name;    // the name of its folder and of its kernels' folder
  std::string family;  // the runtime's handler to use, which need not be the listed one
  std::string entry;   // JSON
  std::string config;  // JSON
  int context = 0;     // the runtime's default
};

// Finds the listed model that has our model's shapes. Each entry's config.json comes from the
// runtime's own copy of the model, or else from the Hub. Throws, saying how each differs, if none
// suits.
ListedModel find_listed_model(const Runtime& runtime, const ModelFile& model);

// The folder and model list of one run of the runtime. The destructor removes them.
class Stage {
 public:
  // Writes a model list with one entry, `tag`, whose weights are those of the Q4NX folder
  // `weights`.
  Stage(std::filesystem::path folder, const ListedModel& listed_model, const std::string& tag,
        const std::filesystem::path& weights, const TextFiles& files);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  // The environment variables that point the runtime at this folder.
  std::map<std::string, std::string> variables(const Runtime& runtime) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace onebit::npu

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

// The entry of FastFlowLM's model list that has our model's shapes, and whose kernels our model
// borrows.
struct ListedModel {
  std::string tag;     // "qwen3:0.6b"
  std::string name;    // the name of its folder and of its kernels' folder
  std::string family;  // the model family that FastFlowLM runs it as; may differ from the list's
  std::string entry;   // the list's entry, as JSON
  std::string config;  // the text of its config.json
  int context = 0;     // FastFlowLM's default context for it, in tokens
};

// Finds the model in FastFlowLM's list that has our model's shapes. Each entry's config.json comes
// from a copy on this machine, or else from the Hub. Throws, saying how each differs, if none
// suits.
ListedModel find_listed_model(const Runtime& runtime, const ModelFile& model);

// The temporary folder, with a model list of its own, from which FastFlowLM loads our model. The
// destructor removes it.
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

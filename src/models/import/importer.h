#pragma once

// Renames and reshapes a transformers checkpoint's tensors for GGUF, as a family directs.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "models/import/config.h"
#include "models/import/source.h"

namespace onebit::models {

// Takes tensors out of a checkpoint one by one, so that whatever is left at the end is known to be
// unused. Both checkpoint and GGUF names are relative to the current layer. In a multimodal
// checkpoint it sees only the text model.
class Importer {
 public:
  // With kVisionTower, `tensors` are the tower's alone, and keep their names.
  enum class Part { kTextModel, kVisionTower };
  Importer(std::string folder, Config& config, std::map<std::string, Safetensor> tensors,
           Part part = Part::kTextModel);

  const int64_t hidden;
  float norm_offset = 0;  // added to each norm's weight, for classes that store it minus 1

  Config& config() { return config_; }
  // The prefix of the base model's tensors: ModelClass::root, or empty if it was saved alone.
  const std::string& root() const { return root_; }

  // The names of a decoder's modules in the checkpoint, below the root, and its last norm's name in
  // GGUF.
  struct Names {
    std::string embedding = "embed_tokens";
    std::string layers = "layers.";
    std::string last_norm = "norm";
    std::string last_norm_name = "output_norm";
  };
  // Imports the embedding, each layer, the last norm and the LM head.
  void decoder(const std::function<void(int64_t layer)>& import_layer, const Names& names);
  void decoder(const std::function<void(int64_t layer)>& import_layer) {
    decoder(import_layer, Names());
  }
  // Sets the prefixes of the checkpoint's names and of GGUF's, until the next layer.
  void enter(std::string from, std::string to);

  bool has(const std::string& name) const { return unused_.contains(from_ + name); }
  int64_t rows_of(const std::string& name) const;  // 0 if absent
  bool is_rotated(const std::string& name) const { return rotated_.contains(from_ + name); }
  void drop(const std::string& prefix);

  // take() removes a tensor from the checkpoint and checks its shape; put() adds one to the result.
  SourceTensor take(const std::string& name, const Shape& shape);
  // Takes `module`.weight, which in a BitNet may be packed or scaled.
  SourceTensor take_matrix(const std::string& module, const Shape& shape);
  void put(const std::string& name, SourceTensor tensor);
  void copy(const std::string& from, const std::string& to, const Shape& shape) {
    put(to, take(from, shape));
  }

  // norm() and linear() import a module, named without ".weight". A norm's bias comes along if it
  // has one, and its width is `hidden` by default. `rows` reorders a matrix's rows.
  void norm(const std::string& module, const std::string& name, int64_t width = 0);
  void linear(const std::string& module, const std::string& name, const Shape& shape,
              bool bias = false, const IndexMap& rows = {});

  // Refuses any tensor that is left, and returns the imported ones.
  std::vector<SourceTensor> finish();

 private:
  std::string text_model_name(const std::string& name) const;
  bool has_own_head(const std::string& embedding) const;
  float take_scale(const std::string& module);
  std::pair<std::string, Safetensor> extract(const std::string& name, const Shape& shape);
  void read_rotation();
  void list_rotated_tensors();

  const std::string folder_;
  Config& config_;
  bool multimodal_ = false;
  std::string root_;
  std::map<std::string, Safetensor> unused_;
  // The tensors that hadamard_packing.json lists. The value is true for an embedding table.
  std::map<std::string, bool> rotated_;
  std::vector<SourceTensor> imported_;
  std::string from_;
  std::string to_;
};

}  // namespace onebit::models

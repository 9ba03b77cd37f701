#pragma once

#include <set>

#include "convert/config.h"
#include "convert/source.h"

namespace onebit {

// Takes tensors out of a checkpoint one by one, so that whatever is left at the end is known to be
// unused. Names on both sides are relative to the current layer, and a multimodal checkpoint's are
// those of its text model alone.
class Importer {
 public:
  Importer(std::string folder, Config& config, std::map<std::string, Safetensor> tensors);

  const int64_t hidden;
  float norm_offset = 0;  // some classes store each norm's weight less 1

  Config& config() { return config_; }

  struct Names {
    std::string root = "model.";
    std::string embedding = "embed_tokens";
    std::string layers = "layers.";
    std::string last_norm = "norm";
    std::string last_norm_name = "output_norm";
  };
  // The embedding, each layer, the last norm and the head.
  void decoder(const std::function<void(int64_t layer)>& import_layer) {
    decoder(import_layer, Names());
  }
  void decoder(const std::function<void(int64_t layer)>& import_layer, const Names& names);
  void enter(std::string from, std::string to);  // other prefixes, until the next layer

  bool has(const std::string& name) const { return unused_.contains(from_ + name); }
  bool is_rotated(const std::string& name) const { return rotated_.contains(from_ + name); }
  void drop(const std::string& prefix);

  SourceTensor take(const std::string& name, const Shape& shape);
  SourceTensor take_matrix(const std::string& module,
                           const Shape& shape);  // a BitNet's may be packed or scaled
  void put(const std::string& name, SourceTensor tensor);
  void copy(const std::string& from, const std::string& to, const Shape& shape) {
    put(to, take(from, shape));
  }

  // These name modules, without ".weight". A norm's bias comes along if it has one.
  void norm(const std::string& module, const std::string& name, int64_t width = 0);
  void linear(const std::string& module, const std::string& name, const Shape& shape,
              bool bias = false, const IndexMap& rows = {});

  std::vector<SourceTensor> finish();

 private:
  bool has_own_head(const std::string& embedding) const;
  float take_scale(const std::string& module);
  std::pair<std::string, Safetensor> extract(const std::string& name, const Shape& shape);
  void read_rotation();
  void list_rotated_tensors();

  const std::string folder_;
  Config& config_;
  std::map<std::string, Safetensor> unused_;
  std::map<std::string, bool>
      rotated_;  // by hadamard_packing.json; true for a table whose rows are looked up
  std::vector<SourceTensor> imported_;
  std::string from_;
  std::string to_;
};

}  // namespace onebit

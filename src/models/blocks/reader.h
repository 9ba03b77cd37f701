#pragma once

// Checked access to a model file's keys and tensors, for the graphs.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/model_file.h"
#include "models/blocks/rotation.h"
#include "models/lora/site.h"

namespace onebit::models {

// Gives a graph the file's keys and tensors, and records which were read. One that was never read
// may change the arithmetic, so refuse_leftovers() throws for it. Keys are named without the
// architecture's prefix.
class Reader {
 public:
  Reader(const ModelFile& file, std::string_view architecture, int context, bool drafts);

  int context();                           // the context length that the program is built for
  bool drafts() const { return drafts_; }  // whether to build the MTP block, for draft tokens
  // All the file's metadata, for keys that are not the architecture's own, such as tokenizer.*.
  const Metadata& metadata() const { return metadata_; }
  Rotation& rotation() { return rotation_; }
  // Where LoRA adapters can apply. A graph adds a site for each matmul that it emits.
  std::vector<LoraSite>& lora_sites() { return lora_sites_; }
  bool has(std::string_view key) const;

  // Reads an integer from 1 to `max`. Without a fallback, the key is required.
  int count(std::string_view key, int max, std::optional<int> fallback = {});
  int count_or_zero(std::string_view key, int max);  // 0 if absent
  // Reads an integer from 0 to `max` for each layer. The file may give one number for all.
  std::vector<int> counts(std::string_view key, int layers, int max,
                          std::optional<int> fallback = {});
  // Like counts(), but returns nothing unless the value is an array.
  std::optional<std::vector<int>> list(std::string_view key, int layers, int max);
  bool flag(std::string_view key, bool fallback);
  std::optional<double> real(std::string_view key);  // finite, and not negative
  double positive(std::string_view key, std::optional<double> fallback = {});
  std::optional<std::string> string(std::string_view key);
  void ignore(std::string_view key);
  [[noreturn]] void refuse(std::string_view key, std::string_view what) const;

  // Finds a tensor and checks its shape. `shape` has the row length first; 0 accepts any size.
  const Tensor& tensor(const std::string& name, const std::vector<int64_t>& shape);
  const Tensor* optional_tensor(const std::string& name, const std::vector<int64_t>& shape);
  bool has_tensor(const std::string& name) const { return tensors_.contains(name); }
  void ignore_tensors(const std::string& prefix);

  void refuse_leftovers() const;

 private:
  const std::string& take(std::string_view key);

  const Metadata& metadata_;
  const std::string prefix_;
  std::set<std::string> taken_keys_;
  std::map<std::string_view, const Tensor*> tensors_;
  std::set<std::string_view> untaken_tensors_;
  Rotation rotation_;
  std::vector<LoraSite> lora_sites_;
  const int context_;
  const bool drafts_;
};

}  // namespace onebit::models

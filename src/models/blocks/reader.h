#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/model_file.h"
#include "models/blocks/rotation.h"

namespace onebit::models {

// Hands a family its keys and tensors, and remembers which it took. A key or tensor that nobody
// took may change the arithmetic, so it is refused rather than ignored. Keys are named without the
// architecture's prefix.
class Reader {
 public:
  Reader(const ModelFile& file, std::string_view architecture, int context, bool drafts);

  int context();                           // that the program is built for
  bool drafts() const { return drafts_; }  // the program is to have a drafting head
  Rotation& rotation() { return rotation_; }
  bool has(std::string_view key) const;

  // From 1 to `most`. Without a fallback, the key is required.
  int count(std::string_view key, int most, std::optional<int> fallback = {});
  int count_or_zero(std::string_view key, int most);  // 0 if absent
  // One for each layer, from 0 to `most`. The file may give one number for all.
  std::vector<int> counts(std::string_view key, int layers, int most,
                          std::optional<int> fallback = {});
  std::optional<std::vector<int>> list(std::string_view key, int layers,
                                       int most);  // nothing unless it is an array
  bool flag(std::string_view key, bool fallback);
  std::optional<double> real(std::string_view key);  // finite, and not negative
  double positive(std::string_view key, std::optional<double> fallback = {});
  std::optional<std::string> string(std::string_view key);
  void ignore(std::string_view key);
  [[noreturn]] void refuse(std::string_view key, std::string_view what) const;

  // `shape` has the row length first; 0 accepts any size.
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
  const int context_;
  const bool drafts_;
};

}  // namespace onebit::models

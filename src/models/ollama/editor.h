#pragma once

// Edits to an opened model's keys and tensor table. The file on disk is never written.

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "formats/model_file.h"

namespace onebit::models {

// A key is named without the architecture's prefix, unless it begins with "tokenizer.". In a list
// of patterns, one that ends in '.' matches every name that begins with it.
class Editor {
 public:
  using Patterns = std::initializer_list<std::string_view>;

  explicit Editor(ModelFile& file);

  ModelFile& file() { return file_; }
  const std::string& architecture() const { return architecture_; }
  bool changed() const { return changed_; }

  const MetaValue* find(std::string_view key) const { return file_.metadata.find(full(key)); }
  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> real(std::string_view key) const;
  std::optional<std::string> string(std::string_view key) const;
  bool has_key(Patterns patterns) const;
  bool has_tensor(Patterns patterns) const;

  void set(std::string_view key, MetaValue value);
  void set_if_absent(std::string_view key, MetaValue value);
  void set_count(std::string_view key, int64_t count);          // throws unless it fits 32 bits
  void rename_key(std::string_view from, std::string_view to);  // a value that `to` has stays
  void drop_keys(Patterns patterns);
  void rename_architecture(const std::string& name);  // with its keys

  // Throws if the new name is taken.
  void rename_tensor(Tensor& tensor, const std::string& name);
  void rename_tensor_endings(std::string_view from, std::string_view to);
  void drop_tensors(Patterns patterns);

 private:
  std::string full(std::string_view key) const;

  ModelFile& file_;
  std::string architecture_;
  bool changed_ = false;
};

}  // namespace onebit::models

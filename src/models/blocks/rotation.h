#pragma once

// The Hadamard rotation that the prism.hadamard.* keys say is folded into some matrices.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace onebit::models {

// Adds the Hadamard transforms that cancel a rotation folded into the weights. For a file without
// prism.hadamard.* keys, it adds none.
class Rotation {
 public:
  explicit Rotation(const ModelFile& file);

  bool rotates(const Tensor& weight) const { return inputs_.contains(weight.name); }
  // Whether a rotated ssm_out has its delta net's value heads in the checkpoint's order, not
  // GGUF's.
  bool groups_value_heads() const { return groups_value_heads_; }

  // Returns the input for a matmul by `weight`: `x`, Hadamard-rotated if the matrix was. Each value
  // is rotated once, however many matrices read it.
  ValueId input(Builder& graph, ValueId x, const Tensor& weight);
  // Undoes the rotation of rows that were looked up in an embedding table.
  ValueId unrotate_rows(Builder& graph, ValueId rows, const Tensor& table);

  // refuse_leftovers() throws for a tensor that the file lists as rotated but whose input the graph
  // never rotated, since it would give noise. ignore() exempts the tensors whose names start with
  // `prefix`.
  void ignore(const std::string& prefix);
  void refuse_leftovers() const;

 private:
  void read_signs(const Metadata& metadata);
  ValueId rotate(Builder& graph, ValueId x, const Tensor& weight, bool inverse);

  int block_ = 0;
  bool groups_value_heads_ = false;
  std::map<int, std::vector<float>> signs_;  // sign vectors by width; empty if all signs are 1
  std::set<std::string> inputs_;
  std::set<std::string> tables_;
  std::set<std::string> unused_;
  std::map<ValueId, ValueId> rotated_;
};

}  // namespace onebit::models

#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace onebit::models {

// The Hadamard rotation that prism.hadamard.* says is folded into some matrices. Without those keys
// it does nothing.
class Rotation {
 public:
  explicit Rotation(const ModelFile& file);

  bool rotates(const Tensor& weight) const { return inputs_.contains(weight.name); }
  bool groups_value_heads() const { return groups_value_heads_; }

  // What `weight` multiplies in place of `x`. Each value is rotated once, however many matrices
  // read it.
  ValueId input(Builder& graph, ValueId x, const Tensor& weight);
  ValueId looked_up(Builder& graph, ValueId rows, const Tensor& table);

  // A listed matrix whose input was never rotated would give noise.
  void ignore(const std::string& prefix);
  void refuse_leftovers() const;

 private:
  void read_signs(const Metadata& metadata);
  ValueId rotate(Builder& graph, ValueId x, const Tensor& weight, bool inverse);

  int block_ = 0;
  bool groups_value_heads_ = false;
  std::map<int, std::vector<float>> signs_;  // by width; empty if all are 1
  std::set<std::string> inputs_;
  std::set<std::string> tables_;
  std::set<std::string> unused_;
  std::map<ValueId, ValueId> rotated_;
};

}  // namespace onebit::models

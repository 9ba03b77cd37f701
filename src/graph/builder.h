#pragma once

#include "graph/program.h"

namespace onebit {

// Appends ops to a program. Weights are checked against the widths of the values that they meet, so a damaged file
// stops here and kernels need no checks.
class Builder {
 public:
  void set_layer(int layer) { layer_ = layer; }
  int width(ValueId value) const { return program_.values[value].width; }

  RopeId add_rope_table(RopeTable table);

  ValueId embed(const Tensor& table);
  ValueId norm(ValueId in, const Tensor& weight, float epsilon);  // over runs as long as the weight
  ValueId linear(ValueId in, const Tensor& weight, const Tensor* bias = nullptr, float scale = 1);
  ValueId gated(ValueId gate, ValueId up, Activation activation);
  ValueId add(ValueId a, ValueId b);
  ValueId rope(ValueId in, RopeId table, int head_size);
  ValueId select_rows(ValueId in);

  // Declares a cache, writes the keys and values to it, and attends over it.
  ValueId attention(ValueId queries, ValueId keys, ValueId values, int head_size, float scale);

  Program finish(ValueId logits);

 private:
  ValueId new_value(int width, Rows rows);
  ValueId new_value_like(ValueId other);
  WeightId weight_id(const Tensor& tensor);
  void require_alike(ValueId a, ValueId b, std::string_view op) const;
  ValueId emit(const Op& op);

  Program program_;
  int layer_ = kNone;
};

}  // namespace onebit

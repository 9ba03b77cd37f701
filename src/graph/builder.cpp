#include "graph/builder.h"

#include <algorithm>

#include "base/fail.h"

namespace onebit {
namespace {

constexpr int64_t kMaxWidth = 1 << 22;

void require(bool holds, const Tensor& tensor, int width) {
  const Matrix& matrix = tensor.matrix;
  if (holds && matrix.rows > 0 && matrix.rows <= kMaxWidth && matrix.columns <= kMaxWidth) return;
  fail(ErrorCode::kBadInput, "tensor {} has {} rows of {}, which does not suit a value of width {}", tensor.name,
       matrix.rows, matrix.columns, width);
}

}  // namespace

ValueId Builder::new_value(int width, Rows rows) {
  program_.values.push_back({width, rows});
  return static_cast<ValueId>(program_.values.size()) - 1;
}

ValueId Builder::new_value_like(ValueId other) { return new_value(width(other), program_.values[other].rows); }

WeightId Builder::weight_id(const Tensor& tensor) {
  auto& weights = program_.weights;
  const auto index = static_cast<size_t>(std::ranges::find(weights, &tensor) - weights.begin());
  if (index == weights.size()) weights.push_back(&tensor);
  return static_cast<WeightId>(index);
}

void Builder::require_alike(ValueId a, ValueId b, std::string_view op) const {
  if (width(a) == width(b) && program_.values[a].rows == program_.values[b].rows) return;
  fail(ErrorCode::kBadInput, "layer {}: {} of unlike values, {} and {} wide", layer_, op, width(a), width(b));
}

ValueId Builder::emit(const Op& op) {
  program_.nodes.push_back({op, layer_});
  return op_output(op);
}

RopeId Builder::add_rope_table(RopeTable table) {
  program_.ropes.push_back(std::move(table));
  return static_cast<RopeId>(program_.ropes.size()) - 1;
}

ValueId Builder::embed(const Tensor& table) {
  const auto columns = static_cast<int>(table.matrix.columns);
  require(columns > 0, table, columns);
  return emit(Embed{weight_id(table), new_value(columns, Rows::kTokens)});
}

ValueId Builder::norm(ValueId in, const Tensor& weight, float epsilon) {
  const auto group = static_cast<int>(weight.matrix.columns);
  require(weight.matrix.rows == 1 && group > 0 && width(in) % group == 0, weight, width(in));
  return emit(Norm{in, weight_id(weight), group, epsilon, new_value_like(in)});
}

ValueId Builder::linear(ValueId in, const Tensor& weight, const Tensor* bias, float scale) {
  require(weight.matrix.columns == width(in), weight, width(in));
  const auto rows = static_cast<int>(weight.matrix.rows);
  if (bias != nullptr) require(bias->matrix.rows == 1 && bias->matrix.columns == rows, *bias, rows);
  return emit(Linear{in, weight_id(weight), bias != nullptr ? weight_id(*bias) : kNone, scale,
                     new_value(rows, program_.values[in].rows)});
}

ValueId Builder::gated(ValueId gate, ValueId up, Activation activation) {
  require_alike(gate, up, "gated activation");
  return emit(GatedActivation{gate, up, activation, new_value_like(gate)});
}

ValueId Builder::add(ValueId a, ValueId b) {
  require_alike(a, b, "sum");
  return emit(Add{a, b, new_value_like(a)});
}

ValueId Builder::rope(ValueId in, RopeId table, int head_size) {
  const auto turned = static_cast<int>(2 * program_.ropes[table].frequencies.size());
  if (width(in) % head_size != 0 || turned > head_size) {
    fail(ErrorCode::kBadInput, "layer {}: RoPE over {} dimensions does not suit heads of {} in a width of {}", layer_,
         turned, head_size, width(in));
  }
  return emit(Rope{in, table, head_size, new_value_like(in)});
}

ValueId Builder::select_rows(ValueId in) { return emit(SelectRows{in, new_value(width(in), Rows::kOutputs)}); }

ValueId Builder::attention(ValueId queries, ValueId keys, ValueId values, int head_size, float scale) {
  require_alike(keys, values, "attention");
  if (width(keys) % head_size != 0 || width(queries) % width(keys) != 0) {
    fail(ErrorCode::kBadInput, "layer {}: queries of {} and keys of {} are not whole groups of heads of {}", layer_,
         width(queries), width(keys), head_size);
  }
  const auto cache = static_cast<CacheId>(program_.caches.size());
  program_.caches.push_back({width(keys) / head_size, head_size});
  emit(CacheWrite{keys, values, cache});
  return emit(Attention{queries, cache, width(queries) / head_size, scale, new_value_like(queries)});
}

Program Builder::finish(ValueId logits) {
  program_.logits = logits;
  return std::move(program_);
}

}  // namespace onebit

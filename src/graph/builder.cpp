#include "graph/builder.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"

namespace onebit {
namespace {

constexpr int64_t kMaxWidth = 1 << 22;

void require(bool holds, const Tensor& tensor, int width) {
  const Matrix& matrix = tensor.matrix;
  if (holds && matrix.rows > 0 && matrix.rows <= kMaxWidth && matrix.columns <= kMaxWidth) return;
  fail(ErrorCode::kBadInput, "tensor {} has {} rows of {}, which does not suit a value of width {}",
       tensor.name, matrix.rows, matrix.columns, width);
}

}  // namespace

ValueId Builder::new_value(int width, Rows rows) {
  program_.values.push_back({width, rows});
  return static_cast<ValueId>(program_.values.size()) - 1;
}

ValueId Builder::new_value_like(ValueId other) {
  return new_value(width(other), program_.values[other].rows);
}

WeightId Builder::weight_id(const Tensor& tensor) {
  auto& weights = program_.weights;
  const auto index = static_cast<size_t>(std::ranges::find(weights, &tensor) - weights.begin());
  if (index == weights.size()) weights.push_back(&tensor);
  return static_cast<WeightId>(index);
}

void Builder::require_alike(ValueId a, ValueId b, std::string_view op) const {
  if (width(a) == width(b) && program_.values[a].rows == program_.values[b].rows) return;
  fail(ErrorCode::kBadInput, "layer {}: {} of unlike values, {} and {} wide", layer_, op, width(a),
       width(b));
}

ValueId Builder::emit(const Op& op) {
  program_.nodes.push_back({op, layer_});
  return op_output(op);
}

RopeId Builder::add_rope_table(RopeTable table) {
  program_.ropes.push_back(std::move(table));
  return static_cast<RopeId>(program_.ropes.size()) - 1;
}

ValueId Builder::embed(const Tensor& table, Embed::Index index) {
  const auto columns = static_cast<int>(table.matrix.columns);
  require(columns > 0, table, columns);
  return emit(Embed{weight_id(table), new_value(columns, Rows::kTokens), index});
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
    fail(ErrorCode::kBadInput,
         "layer {}: RoPE over {} dimensions does not suit heads of {} in a width of {}", layer_,
         turned, head_size, width(in));
  }
  return emit(Rope{in, table, head_size, new_value_like(in)});
}

ValueId Builder::select_rows(ValueId in) {
  return emit(SelectRows{in, new_value(width(in), Rows::kOutputs)});
}

const Tensor& Builder::constant(std::vector<float> values, int rows) {
  struct Constant : Tensor {
    std::vector<float> values;
  };
  const Tensor*& known = constants_[{rows, values}];
  if (known != nullptr) return *known;
  auto tensor = std::make_shared<Constant>();
  tensor->name = "a constant";
  tensor->values = std::move(values);
  tensor->shape = {std::ssize(tensor->values) / rows, rows};
  tensor->matrix = {Type::kF32, rows, tensor->shape[0],
                    reinterpret_cast<const uint8_t*>(tensor->values.data())};
  known = program_.owned.emplace_back(std::move(tensor)).get();
  return *known;
}

const Tensor& Builder::rows_of(const Tensor& tensor, int64_t first, int64_t count) {
  const Matrix& whole = tensor.matrix;
  if (first < 0 || count < 1 || first + count > whole.rows) {
    fail(ErrorCode::kBadInput, "tensor {} has {} rows, not the {} that are wanted", tensor.name,
         whole.rows, first + count);
  }
  if (type_info(whole.type).trailer_bytes != 0) {
    fail(ErrorCode::kUnsupported,
         "tensor {} holds several matrices, which is not implemented for {}", tensor.name,
         type_info(whole.type).name);
  }
  const Matrix part{whole.type, count, whole.columns, whole.row(first)};
  return *program_.owned.emplace_back(
      std::make_shared<Tensor>(Tensor{tensor.name, {whole.columns, count}, part, tensor.file}));
}

WeightId Builder::vector_id(const Tensor* tensor, int64_t size) {
  if (tensor == nullptr) return kNone;
  if (tensor->matrix.rows * tensor->matrix.columns != size) {
    fail(ErrorCode::kBadInput, "tensor {} has {} values, not the {} that are wanted", tensor->name,
         tensor->matrix.rows * tensor->matrix.columns, size);
  }
  return weight_id(*tensor);
}

void Builder::require_shape(bool holds, std::string_view op,
                            std::initializer_list<ValueId> inputs) const {
  std::string widths;
  for (const ValueId input : inputs) {
    if (input == kNone) continue;
    holds = holds && program_.values[input].rows == program_.values[*inputs.begin()].rows;
    widths += fmt::format("{}{}", widths.empty() ? "" : ", ", width(input));
  }
  if (!holds)
    fail(ErrorCode::kBadInput, "layer {}: the sizes of {} do not suit its inputs of width {}",
         layer_, op, widths);
}

ValueId Builder::layer_norm(ValueId in, const Tensor& weight, const Tensor* bias, float epsilon) {
  return emit(LayerNorm{in, vector_id(&weight, width(in)), vector_id(bias, width(in)), epsilon,
                        new_value_like(in)});
}

ValueId Builder::head_linear(ValueId in, const Tensor& weight, int heads) {
  require(
      heads > 0 && weight.matrix.columns * heads == width(in) && weight.matrix.rows % heads == 0,
      weight, width(in));
  return emit(
      HeadLinear{in, weight_id(weight), heads,
                 new_value(static_cast<int>(weight.matrix.rows), program_.values[in].rows)});
}

ValueId Builder::activate(ValueId in, Activation activation, float in_scale, float out_scale) {
  return emit(Activate{in, activation, in_scale, out_scale, new_value_like(in)});
}

ValueId Builder::scale(ValueId in, float factor) {
  return factor == 1 ? in : activate(in, Activation::kIdentity, 1, factor);
}

ValueId Builder::soft_cap(ValueId in, float cap) {
  return cap == 0 ? in : activate(in, Activation::kTanh, 1 / cap, cap);
}

ValueId Builder::affine(ValueId in, const Tensor* weight, const Tensor* bias) {
  return emit(
      Affine{in, vector_id(weight, width(in)), vector_id(bias, width(in)), new_value_like(in)});
}

ValueId Builder::rotate(ValueId in, const Tensor* signs, int block, bool inverse) {
  require_shape(
      block > 0 && std::has_single_bit(static_cast<unsigned>(block)) && width(in) % block == 0,
      "a rotation", {in});
  return emit(Rotate{in, vector_id(signs, width(in)), block, inverse, new_value_like(in)});
}

ValueId Builder::gather(ValueId a, ValueId b, const std::vector<int>& columns) {
  const int available = width(a) + (b == kNone ? 0 : width(b));
  const auto within = [&](int column) { return column >= 0 && column < available; };
  require_shape(
      !columns.empty() && std::ssize(columns) <= kMaxWidth && std::ranges::all_of(columns, within),
      "a gather", {a, b});
  const WeightId table = weight_id(constant(std::vector<float>(columns.begin(), columns.end())));
  return emit(
      Gather{a, b, table, new_value(static_cast<int>(columns.size()), program_.values[a].rows)});
}

ValueId Builder::slice(ValueId in, int first, int count, int heads) {
  require_shape(heads > 0 && width(in) % heads == 0 && first >= 0 &&
                    int64_t{first} + count <= width(in) / heads,
                "a slice", {in});
  std::vector<int> columns;
  for (int head = 0; head < heads; ++head) {
    for (int i = 0; i < count; ++i) columns.push_back(head * (width(in) / heads) + first + i);
  }
  return gather(in, kNone, columns);
}

ValueId Builder::join(ValueId a, ValueId b, int heads) {
  require_shape(heads > 0 && width(a) % heads == 0 && width(b) % heads == 0, "a join", {a, b});
  std::vector<int> columns;
  for (int head = 0; head < heads; ++head) {
    for (int i = 0; i < width(a) / heads; ++i) columns.push_back(head * (width(a) / heads) + i);
    for (int i = 0; i < width(b) / heads; ++i)
      columns.push_back(width(a) + head * (width(b) / heads) + i);
  }
  return gather(a, b, columns);
}

ValueId Builder::spread(ValueId in, int times) {
  require_shape(times > 0 && int64_t{times} * width(in) <= kMaxWidth, "a spread", {in});
  std::vector<int> columns;
  columns.reserve(static_cast<size_t>(width(in)) * times);
  for (int i = 0; i < width(in) * times; ++i) columns.push_back(i / times);
  return gather(in, kNone, columns);
}

ValueId Builder::route(ValueId logits, const Routing& routing, const Tensor* bias,
                       const Tensor* expert_scales) {
  const int count = width(logits);
  const bool groups_suit = routing.groups > 0 && count % routing.groups == 0 &&
                           routing.groups_used > 0 && routing.groups_used <= routing.groups &&
                           (routing.groups == 1 || (routing.group_merit > 0 &&
                                                    routing.group_merit <= count / routing.groups));
  require_shape(groups_suit && count <= kMaxExperts && routing.used > 0 &&
                    routing.used <= kMaxExpertsUsed &&
                    routing.used <= count / routing.groups * routing.groups_used,
                "a routing", {logits});
  return emit(Route{logits, vector_id(bias, count), vector_id(expert_scales, count), routing,
                    new_value(2 * routing.used, program_.values[logits].rows)});
}

ValueId Builder::experts(ValueId in, ValueId routes, const Tensor& gate, const Tensor* up,
                         const Tensor& down, int count, Activation activation) {
  const int64_t inner = down.matrix.columns;
  const auto has_shape = [&](const Tensor& tensor, int64_t rows) {
    return tensor.matrix.rows == rows * count && tensor.matrix.columns == width(in);
  };
  const bool suits = count > 0 && count <= kMaxExperts && inner > 0 &&
                     inner * count <= kMaxWidth * 16 &&
                     down.matrix.rows == int64_t{count} * width(in) &&
                     (up != nullptr ? has_shape(gate, inner) && has_shape(*up, inner)
                                    : has_shape(gate, 2 * inner));
  require_shape(suits, "the experts in " + gate.name, {in, routes});
  return emit(Experts{in, routes, weight_id(gate), up != nullptr ? weight_id(*up) : kNone,
                      weight_id(down), count, activation, new_value_like(in)});
}

StateId Builder::new_state(int64_t floats, std::initializer_list<ValueId> inputs,
                           std::string_view op) {
  require_shape(
      floats > 0 && floats <= 1 << 28 && program_.values[*inputs.begin()].rows == Rows::kTokens, op,
      inputs);
  program_.states.push_back({static_cast<int>(floats)});
  return static_cast<StateId>(program_.states.size()) - 1;
}

ValueId Builder::convolve(ValueId in, const Tensor& weight, const Tensor* bias,
                          Activation activation) {
  const int64_t taps = weight.matrix.columns;
  require(weight.matrix.rows == width(in) && taps > 1 && taps <= kMaxTaps, weight, width(in));
  const StateId state = new_state((taps - 1) * width(in), {in}, "a convolution");
  return emit(Convolve{in, weight_id(weight), vector_id(bias, width(in)), static_cast<int>(taps),
                       activation, state, new_value_like(in)});
}

ValueId Builder::gated_delta(ValueId qkv, ValueId alpha, ValueId beta, const Tensor& decay,
                             const Tensor& alpha_bias, const DeltaShape& shape) {
  const int heads = shape.value_heads;
  const int64_t values = int64_t{heads} * shape.value_size;
  require_shape(shape.key_heads > 0 && shape.key_size > 0 && shape.value_size > 0 &&
                    heads % shape.key_heads == 0 && width(alpha) == heads && width(beta) == heads &&
                    width(qkv) == int64_t{2} * shape.key_heads * shape.key_size + values,
                "a delta net", {qkv, alpha, beta});
  const StateId state = new_state(values * shape.key_size, {qkv}, "a delta net");
  return emit(GatedDelta{qkv, alpha, beta, vector_id(&decay, heads), vector_id(&alpha_bias, heads),
                         shape, state, new_value(static_cast<int>(values), Rows::kTokens)});
}

ValueId Builder::scan(ValueId x, ValueId step, ValueId b, ValueId c, const Tensor& decay,
                      const Tensor* step_bias, const Tensor& skip, const ScanShape& shape) {
  const int heads = shape.heads;
  require_shape(shape.groups > 0 && heads % shape.groups == 0 && width(step) == heads &&
                    width(x) == int64_t{heads} * shape.head_size &&
                    width(b) == int64_t{shape.groups} * shape.state_size && width(c) == width(b),
                "a scan", {x, step, b, c});
  const bool one_decay = decay.matrix.rows * decay.matrix.columns == heads;
  const StateId state = new_state(int64_t{width(x)} * shape.state_size, {x}, "a scan");
  return emit(
      Scan{x, step, b, c, vector_id(&decay, int64_t{heads} * (one_decay ? 1 : shape.state_size)),
           vector_id(step_bias, heads), vector_id(&skip, heads), shape, state, new_value_like(x)});
}

CacheId Builder::cache(ValueId keys, ValueId values, int head_size, int window) {
  require_alike(keys, values, "attention");
  require_shape(head_size > 0 && width(keys) % head_size == 0 && window >= 0 &&
                    program_.values[keys].rows == Rows::kTokens,
                "the heads of a cache", {keys});
  const auto id = static_cast<CacheId>(program_.caches.size());
  program_.caches.push_back({width(keys) / head_size, head_size, window});
  emit(CacheWrite{keys, values, id});
  return id;
}

CacheId Builder::latent_cache(ValueId keys, int value_size) {
  require_shape(
      value_size > 0 && value_size <= width(keys) && program_.values[keys].rows == Rows::kTokens,
      "a latent cache", {keys});
  const auto id = static_cast<CacheId>(program_.caches.size());
  program_.caches.push_back({1, width(keys), 0, value_size});
  emit(CacheWrite{keys, kNone, id});
  return id;
}

ValueId Builder::attend(ValueId queries, CacheId cache, float scale, float soft_cap, bool causal) {
  const KvCache shape = program_.caches[cache];
  if (width(queries) % (shape.kv_heads * shape.head_size) != 0) {
    fail(ErrorCode::kBadInput,
         "layer {}: queries of {} and keys of {} are not whole groups of heads of {}", layer_,
         width(queries), shape.kv_heads * shape.head_size, shape.head_size);
  }
  require_shape((causal || shape.window == 0) && program_.values[queries].rows == Rows::kTokens,
                "attention", {queries});
  const int heads = width(queries) / shape.head_size;
  return emit(Attention{queries, cache, heads, scale,
                        new_value(heads * shape.value_size(), Rows::kTokens), soft_cap, causal});
}

ValueId Builder::previous(ValueId in, StateId& state) {
  if (state == kNone) state = new_state(width(in), {in}, "a delay");
  require_shape(
      program_.states[state].floats == width(in) && program_.values[in].rows == Rows::kTokens,
      "a delay", {in});
  std::vector<float> taps(2 * static_cast<size_t>(width(in)));
  for (size_t i = 0; i < taps.size(); i += 2) taps[i] = 1;
  return emit(Convolve{in, weight_id(constant(std::move(taps), width(in))), kNone, 2,
                       Activation::kIdentity, state, new_value_like(in)});
}

ValueId Builder::input(std::string name, int width) {
  return program_.inputs.emplace_back(Port{std::move(name), new_value(width, Rows::kTokens)}).value;
}

void Builder::output(std::string name, ValueId value) {
  program_.outputs.push_back({std::move(name), value});
}

void Builder::begin_draft(ValueId logits) {
  program_.logits = logits;
  program_.draft_start = static_cast<int>(program_.nodes.size());
}

void Builder::rewrite_cache(CacheId cache, ValueId keys, ValueId values) {
  require_alike(keys, values, "attention");
  const KvCache& shape = program_.caches[cache];
  require_shape(width(keys) == shape.kv_heads * shape.head_size && shape.latent == 0,
                "the heads of a cache", {keys});
  emit(CacheWrite{keys, values, cache});
}

Program Builder::finish(ValueId logits) {
  (program_.draft_start == kNone ? program_.logits : program_.draft_logits) = logits;
  return std::move(program_);
}

}  // namespace onebit

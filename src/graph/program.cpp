#include "graph/program.h"

#include <algorithm>

namespace onebit {
namespace {

using Ids = std::vector<int>;

Ids without_none(Ids ids) {
  std::erase(ids, kNone);
  return ids;
}

}  // namespace

std::string_view op_name(const Op& op) {
  constexpr std::string_view kNames[] = {
      "embed",       "norm",        "linear",          "gated activation",
      "add",         "rope",        "cache write",     "attention",
      "select rows", "layer norm",  "per-head linear", "activation",
      "affine",      "gather",      "rotate",          "route",
      "experts",     "convolution", "gated delta",     "scan"};
  static_assert(std::size(kNames) == std::variant_size_v<Op>);
  return kNames[op.index()];
}

std::vector<ValueId> op_inputs(const Op& op) {
  return without_none(std::visit(
      Overloaded{
          [](const Embed&) { return Ids{}; },
          [](const GatedActivation& gated) { return Ids{gated.gate, gated.up}; },
          [](const Add& add) { return Ids{add.a, add.b}; },
          [](const Gather& gather) { return Ids{gather.a, gather.b}; },
          [](const CacheWrite& write) { return Ids{write.keys, write.values}; },
          [](const Attention& attention) { return Ids{attention.queries}; },
          [](const Route& route) { return Ids{route.logits}; },
          [](const Experts& experts) { return Ids{experts.in, experts.routes}; },
          [](const GatedDelta& delta) { return Ids{delta.qkv, delta.alpha, delta.beta}; },
          [](const Scan& scan) { return Ids{scan.x, scan.step, scan.b, scan.c}; },
          [](const auto& other) { return Ids{other.in}; },
      },
      op));
}

ValueId op_output(const Op& op) {
  return std::visit(Overloaded{[](const CacheWrite&) { return kNone; },
                               [](const auto& other) { return other.out; }},
                    op);
}

WeightId op_main_weight(const Op& op) {
  if (const auto* embed = std::get_if<Embed>(&op)) return embed->table;
  if (const auto* norm = std::get_if<Norm>(&op)) return norm->weight;
  const std::vector<MatrixUse> matrices = op_matrices(op);
  return matrices.empty() ? kNone : matrices[0].weight;
}

std::vector<MatrixUse> op_matrices(const Op& op) {
  if (const auto* linear = std::get_if<Linear>(&op)) return {{linear->weight, 1}};
  if (const auto* linear = std::get_if<HeadLinear>(&op)) return {{linear->weight, linear->heads}};
  const auto* experts = std::get_if<Experts>(&op);
  if (experts == nullptr) return {};
  const int count = experts->experts;
  if (experts->up == kNone) return {{experts->gate, 2 * count}, {experts->down, count}};
  return {{experts->gate, count}, {experts->up, count}, {experts->down, count}};
}

std::vector<WeightId> op_vectors(const Op& op) {
  return without_none(std::visit(
      Overloaded{
          [](const Norm& norm) { return Ids{norm.weight}; },
          [](const LayerNorm& norm) { return Ids{norm.weight, norm.bias}; },
          [](const Linear& linear) { return Ids{linear.bias}; },
          [](const Affine& affine) { return Ids{affine.weight, affine.bias}; },
          [](const Gather& gather) { return Ids{gather.columns}; },
          [](const Rotate& rotate) { return Ids{rotate.signs}; },
          [](const Route& route) { return Ids{route.bias, route.expert_scales}; },
          [](const Convolve& convolve) { return Ids{convolve.weight, convolve.bias}; },
          [](const GatedDelta& delta) { return Ids{delta.decay, delta.alpha_bias}; },
          [](const Scan& scan) { return Ids{scan.decay, scan.step_bias, scan.skip}; },
          [](const OneOf<Embed, GatedActivation, Add, Rope, CacheWrite, Attention, SelectRows,
                         HeadLinear, Activate, Experts> auto&) { return Ids{}; },
      },
      op));
}

std::vector<int> count_readers(const Program& program) {
  std::vector<int> readers(program.values.size());
  for (const Node& node : program.nodes) {
    for (const ValueId value : op_inputs(node.op)) ++readers[value];
  }
  ++readers[program.logits];
  for (const Port& output : program.outputs) ++readers[output.value];
  return readers;
}

Program part_of(const Program& program, bool drafting) {
  Program part = program;
  if (program.draft_start == kNone) return part;
  const auto border = program.nodes.begin() + program.draft_start;
  part.nodes.assign(drafting ? border : program.nodes.begin(),
                    drafting ? program.nodes.end() : border);
  if (drafting) {
    part.logits = program.draft_logits;
    part.inputs.clear();
    part.outputs.clear();
  }
  part.draft_start = kNone;
  part.draft_logits = kNone;
  return part;
}

int widest_window(const Program& program) {
  int window = 0;
  for (const KvCache& cache : program.caches) window = std::max(window, cache.window);
  return window;
}

size_t weight_bytes_per_token(const Program& program) {
  size_t total = 0;
  for (const Node& node : part_of(program, false).nodes) {
    size_t bytes = 0;
    for (const MatrixUse& use : op_matrices(node.op))
      bytes += program.weights[use.weight]->matrix.bytes();
    if (const auto* experts = std::get_if<Experts>(&node.op)) {
      bytes = bytes / experts->experts * (program.values[experts->routes].width / 2);
    }
    if (const auto* norm = std::get_if<Norm>(&node.op))
      bytes = program.weights[norm->weight]->matrix.bytes();
    total += bytes;
  }
  return total;
}

bool is_causal(const Program& program) {
  return std::ranges::none_of(program.nodes, [](const Node& node) {
    const auto* attention = std::get_if<Attention>(&node.op);
    return attention != nullptr && !attention->causal;
  });
}

}  // namespace onebit

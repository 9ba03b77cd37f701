#include "backends/cpu/streamed_experts.h"

#include <algorithm>

#include "base/fail.h"

namespace onebit::cpu {
namespace {

size_t share_bytes(const Weight& weight, const Experts& op) {
  return round_up<size_t>(weight.parts / op.experts * weight.part_bytes(), 64);
}

}  // namespace

size_t expert_entry_bytes(const Program& program, const Kernels& kernels) {
  const std::vector<Weight> weights = describe_weights(program, kernels, true);
  size_t most = 0;
  for (const Node& node : program.nodes) {
    const auto* op = std::get_if<Experts>(&node.op);
    if (op == nullptr) continue;
    size_t bytes = 0;
    for (const MatrixUse& use : op_matrices(node.op))
      bytes += share_bytes(weights[use.weight], *op);
    most = std::max(most, bytes);
  }
  return most;
}

size_t offset_in_entry(const Weights& weights, const Experts& op, WeightId weight) {
  if (weight == op.gate) return 0;
  return share_bytes(weights[op.gate], op) +
         (weight == op.up || op.up == kNone ? 0 : share_bytes(weights[op.up], op));
}

std::unique_ptr<ExpertCache> make_expert_cache(const Program& program, const Kernels& kernels,
                                               const Weights& weights, size_t bytes) {
  const auto fill = [&weights](const Experts& op, WeightId id, const Matrix& rows, uint8_t* entry) {
    const Weight& weight = weights[id];
    uint8_t* panel = entry + offset_in_entry(weights, op, id);
    for (int first = 0; first < rows.rows; first += weight.part_rows) {
      for (int row = 0; row < weight.part_rows; row += kPanelRows, panel += weight.panel_bytes) {
        std::fill_n(panel, weight.panel_bytes, 0);
        if (weight.kernel->pack(rows, first + row, std::min(kPanelRows, weight.part_rows - row),
                                panel) &&
            !weights.has_twos()) {
          fail(ErrorCode::kUnsupported,
               "an expert holds the two-bit code for +2, so this model cannot be streamed");
        }
      }
    }
  };
  return std::make_unique<ExpertCache>(program, expert_entry_bytes(program, kernels), bytes, fill);
}

}  // namespace onebit::cpu

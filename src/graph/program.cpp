#include "graph/program.h"

namespace onebit {

std::string_view op_name(const Op& op) {
  constexpr std::string_view kNames[] = {"embed", "norm",        "linear",    "gated activation", "add",
                                         "rope",  "cache write", "attention", "select rows"};
  static_assert(std::size(kNames) == std::variant_size_v<Op>);
  return kNames[op.index()];
}

std::vector<ValueId> op_inputs(const Op& op) {
  using Ids = std::vector<ValueId>;
  return std::visit(Overloaded{
                        [](const Embed&) { return Ids{}; },
                        [](const GatedActivation& gated) { return Ids{gated.gate, gated.up}; },
                        [](const Add& add) { return Ids{add.a, add.b}; },
                        [](const CacheWrite& write) { return Ids{write.keys, write.values}; },
                        [](const Attention& attention) { return Ids{attention.queries}; },
                        [](const auto& other) { return Ids{other.in}; },
                    },
                    op);
}

ValueId op_output(const Op& op) {
  return std::visit(Overloaded{[](const CacheWrite&) { return kNone; }, [](const auto& other) { return other.out; }},
                    op);
}

WeightId op_main_weight(const Op& op) {
  return std::visit(Overloaded{
                        [](const Embed& embed) { return embed.table; },
                        [](const Norm& norm) { return norm.weight; },
                        [](const Linear& linear) { return linear.weight; },
                        [](const auto&) { return kNone; },
                    },
                    op);
}

std::vector<int> count_readers(const Program& program) {
  std::vector<int> readers(program.values.size());
  for (const Node& node : program.nodes) {
    for (const ValueId value : op_inputs(node.op)) ++readers[value];
  }
  ++readers[program.logits];
  return readers;
}

}  // namespace onebit

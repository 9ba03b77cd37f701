#include "cpu/schedule.h"

#include <map>

#include "base/memory.h"
#include "graph/scratch.h"

namespace onebit::cpu {
namespace {

class Scheduler {
 public:
  Scheduler(const Program& program, const Kernels& kernels, const Limits& limits, ScheduleOptions options)
      : program_(program), kernels_(kernels), limits_(limits), options_(options) {}

  Schedule run() {
    for (const Value& value : program_.values) add_buffer(value.rows, sizeof(float) * value.width);
    for (RopeId id = 0; id < static_cast<RopeId>(program_.ropes.size()); ++id) {
      const BufferId turns = add_buffer(Rows::kTokens, 2 * sizeof(float) * program_.ropes[id].frequencies.size());
      schedule_.turns.push_back(turns);
      add_row_op(Rows::kTokens, Turns{id, turns});
      use(turns);
    }
    for (size_t index = 0; index < program_.nodes.size();) index += add_nodes(index);
    add_row_op(Rows::kOutputs, Choose{});
    use(program_.logits);

    const ScratchPlan plan = plan_scratch(lifetimes_);
    for (size_t id = 0; id < lifetimes_.size(); ++id) schedule_.buffers[id].offset = plan.offsets[id];
    schedule_.arena_bytes = plan.bytes;
    return std::move(schedule_);
  }

 private:
  BufferId add_buffer(Rows rows, size_t row_bytes) {
    // Logits are handed out as one array. Other rows take an odd number of cache lines, to spread over the cache's
    // sets.
    const auto id = static_cast<BufferId>(schedule_.buffers.size());
    const size_t stride = id == program_.logits ? row_bytes : round_up<size_t>(row_bytes, 64) | 64;
    schedule_.buffers.push_back({rows, stride});
    lifetimes_.push_back({stride * (rows == Rows::kTokens ? limits_.rows : limits_.outputs), kNone, kNone});
    return id;
  }

  // Notes that the newest stage reads or writes the buffer.
  void use(BufferId id) {
    Lifetime& lifetime = lifetimes_[id];
    lifetime.last = static_cast<int>(schedule_.stages.size()) - 1;
    if (lifetime.first == kNone) lifetime.first = lifetime.last;
  }

  void use_operands(const Op& op) {
    for (const ValueId input : op_inputs(op)) use(input);
    if (op_output(op) != kNone) use(op_output(op));
  }

  void add_row_op(Rows rows, const RowOp& op) {
    auto* stage = schedule_.stages.empty() ? nullptr : std::get_if<RowStage>(&schedule_.stages.back());
    if (options_.fuse && stage != nullptr && stage->rows == rows) return stage->ops.push_back(op);
    schedule_.stages.emplace_back(RowStage{rows, {op}});
  }

  // Schedules the node and those that it fuses with, and says how many that makes.
  size_t add_nodes(size_t index) {
    const Op& op = program_.nodes[index].op;
    if (std::holds_alternative<Linear>(op)) return add_products(index);
    const Rows rows = op_output(op) == kNone ? Rows::kTokens : program_.values[op_output(op)].rows;
    std::visit(Overloaded{
                   [](const Linear&) {},
                   [&](const Attention& attention) { schedule_.stages.emplace_back(attention); },
                   [&](const auto& row_op) { add_row_op(rows, row_op); },
               },
               op);
    use_operands(op);
    if (const auto* rope = std::get_if<Rope>(&op)) use(schedule_.turns[rope->table]);
    return 1;
  }

  size_t add_products(size_t first) {
    const ValueId in = std::get<Linear>(program_.nodes[first].op).in;
    const Value& value = program_.values[in];
    ProductStage stage{value.rows};
    std::map<const InputFormat*, BufferId> prepared;
    for (size_t index = first; index < program_.nodes.size() && (options_.fuse || index == first); ++index) {
      const auto* linear = std::get_if<Linear>(&program_.nodes[index].op);
      if (linear == nullptr || linear->in != in) break;
      const InputFormat* format =
          kernels_.product(program_.weights[linear->weight]->matrix.type)->input_format(options_.twos);
      if (!prepared.contains(format)) {
        prepared[format] = add_buffer(value.rows, format->bytes(value.width));
        add_row_op(value.rows, Prepare{in, format, prepared[format]});
        use(in);
        use(prepared[format]);
      }
      stage.products.push_back({*linear, prepared[format]});
    }
    schedule_.stages.emplace_back(stage);
    for (const Product& product : stage.products) {
      use(product.input);
      use(product.linear.out);
    }
    return stage.products.size();
  }

  const Program& program_;
  const Kernels& kernels_;
  const Limits& limits_;
  const ScheduleOptions options_;
  Schedule schedule_;
  std::vector<Lifetime> lifetimes_;
};

}  // namespace

Schedule make_schedule(const Program& program, const Kernels& kernels, const Limits& limits, ScheduleOptions options) {
  return Scheduler(program, kernels, limits, options).run();
}

}  // namespace onebit::cpu

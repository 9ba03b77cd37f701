#include "cpu/schedule.h"

#include <algorithm>
#include <stdexcept>

#include "base/memory.h"
#include "graph/scratch.h"

namespace onebit::cpu {
namespace {

class Scheduler {
 public:
  Scheduler(const Program& program, const Kernels& kernels, const Limits& limits, ScheduleOptions options)
      : program_(program), kernels_(kernels), limits_(limits), options_(options), readers_(count_readers(program)) {}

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

    for (Lifetime& lifetime : lifetimes_) {
      if (lifetime.first == kNone) lifetime.bytes = 0;  // fused away
    }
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
    if (std::holds_alternative<Linear>(op)) return add_products(index, nullptr);
    if (const auto* norm = fusable<Norm>(index);
        norm != nullptr && readers_[norm->out] > 0 && count_linears(index + 1, norm->out) == readers_[norm->out]) {
      return 1 + add_products(index + 1, norm);
    }
    const Rows rows = op_output(op) == kNone ? Rows::kTokens : program_.values[op_output(op)].rows;
    std::visit(Overloaded{
                   [](const Linear&) {},
                   [&](const Attention& attention) { schedule_.stages.emplace_back(attention); },
                   [&]<class T>(const T& row_op) {
                     if constexpr (std::is_constructible_v<RowOp, T>)
                       add_row_op(rows, row_op);
                     else
                       throw std::logic_error("no CPU kernel");
                   },
               },
               op);
    use_operands(op);
    if (const auto* rope = std::get_if<Rope>(&op)) use(schedule_.turns[rope->table]);
    return 1;
  }

  template <class Kind>
  const Kind* fusable(size_t index) const {
    return options_.fuse && index < program_.nodes.size() ? std::get_if<Kind>(&program_.nodes[index].op) : nullptr;
  }

  // The length of the run of products of `in` that starts at this node.
  int count_linears(size_t index, ValueId in) const {
    int count = 0;
    while (fusable<Linear>(index + count) != nullptr && fusable<Linear>(index + count)->in == in) ++count;
    return count;
  }

  Factor make_factor(const Linear& linear, PrepareStage& stage) {
    const InputFormat* format =
        kernels_.product(program_.weights[linear.weight]->matrix.type)->input_format(options_.twos);
    const auto form = std::ranges::find(stage.forms, format, &PrepareStage::Form::format) - stage.forms.begin();
    if (form == std::ssize(stage.forms)) {
      stage.forms.push_back({format, add_buffer(stage.rows, format->bytes(program_.values[stage.in].width))});
    }
    return {linear, static_cast<int>(form)};
  }

  // Folds the node after the products into them, if it alone reads their results.
  bool fuse_ending(size_t index, std::vector<Product>& products) const {
    if (!std::ranges::all_of(products, [&](const Product& product) { return readers_[product.out] == 1; }))
      return false;
    Product& first = products.front();
    if (const auto* add = fusable<Add>(index); add != nullptr && products.size() == 1 && add->b == first.out) {
      first.residual = add->a;
      first.out = add->out;
      return true;
    }
    const auto* gated = fusable<GatedActivation>(index);
    if (gated == nullptr || products.size() != 2 || gated->gate != first.out || gated->up != products[1].out)
      return false;
    first.up = products[1].main;
    first.activation = gated->activation;
    first.out = gated->out;
    products.pop_back();
    return true;
  }

  size_t add_products(size_t first, const Norm* norm) {
    const ValueId in = std::get<Linear>(program_.nodes[first].op).in;
    PrepareStage prepare{program_.values[in].rows, norm != nullptr ? norm->in : in};
    if (norm != nullptr) prepare.norm = *norm;
    ProductStage stage{prepare.rows};
    size_t end = first + std::max(1, count_linears(first, in));
    for (size_t index = first; index < end; ++index) {
      const auto& linear = std::get<Linear>(program_.nodes[index].op);
      stage.products.push_back({make_factor(linear, prepare), linear.out});
    }
    if (fuse_ending(end, stage.products)) ++end;

    size_t row_bytes = 0;
    for (const Stage& each : {Stage(prepare), Stage(stage)}) {
      schedule_.stages.push_back(each);
      use(prepare.in);  // in both: a single row is prepared within the products' stage
      for (const PrepareStage::Form& form : prepare.forms) use(form.buffer);
    }
    for (const PrepareStage::Form& form : prepare.forms) row_bytes += schedule_.buffers[form.buffer].stride;
    schedule_.prepared_row_bytes = std::max(schedule_.prepared_row_bytes, row_bytes);
    for (const Product& product : stage.products) {
      use(product.out);
      if (product.residual != kNone) use(product.residual);
    }
    return end - first;
  }

  const Program& program_;
  const Kernels& kernels_;
  const Limits& limits_;
  const ScheduleOptions options_;
  const std::vector<int> readers_;
  Schedule schedule_;
  std::vector<Lifetime> lifetimes_;
};

}  // namespace

Schedule make_schedule(const Program& program, const Kernels& kernels, const Limits& limits, ScheduleOptions options) {
  return Scheduler(program, kernels, limits, options).run();
}

}  // namespace onebit::cpu

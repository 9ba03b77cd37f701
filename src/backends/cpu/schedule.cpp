#include "backends/cpu/schedule.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"
#include "graph/scratch.h"
#include "quant/decode.h"

namespace onebit::cpu {
namespace {

class Scheduler {
 public:
  Scheduler(const Program& program, const Kernels& kernels, const Limits& limits,
            ScheduleOptions options)
      : program_(program),
        kernels_(kernels),
        limits_(limits),
        options_(options),
        readers_(count_readers(program)) {}

  Schedule run() {
    for (const Value& value : program_.values) add_buffer(value.rows, sizeof(float) * value.width);
    for (RopeId id = 0; id < static_cast<RopeId>(program_.ropes.size()); ++id) {
      const BufferId turns =
          add_buffer(Rows::kTokens, 2 * sizeof(float) * program_.ropes[id].frequencies.size());
      schedule_.turns.push_back(turns);
      add_row_op(Rows::kTokens, Turns{id, turns});
      use(turns);
    }
    for (const Port& input : program_.inputs)
      lifetimes_[input.value].first = lifetimes_[input.value].last = 0;
    for (size_t index = 0; index < program_.nodes.size();) index += add_nodes(index);
    schedule_.stages.emplace_back(Choose{});
    use(program_.logits);
    for (const Port& output : program_.outputs) use(output.value);

    for (Lifetime& lifetime : lifetimes_) {
      if (lifetime.first == kNone) lifetime.bytes = 0;  // fused away
    }
    const ScratchPlan plan = plan_scratch(lifetimes_);
    for (size_t id = 0; id < lifetimes_.size(); ++id)
      schedule_.buffers[id].offset = plan.offsets[id];
    schedule_.arena_bytes = plan.bytes;
    return std::move(schedule_);
  }

 private:
  BufferId add_buffer(Rows rows, size_t row_bytes, int copies = 1) {
    const auto id = static_cast<BufferId>(schedule_.buffers.size());
    const size_t stride =
        id == program_.logits ? row_bytes : padded_stride(row_bytes);  // logits go out as one array
    schedule_.buffers.push_back({rows, stride});
    const uint64_t bytes =
        uint64_t{stride} * copies * (rows == Rows::kTokens ? limits_.rows : limits_.outputs);
    // Past a 32-bit address space it stays too large, and is refused when it is placed.
    lifetimes_.push_back(
        {static_cast<size_t>(std::min<uint64_t>(bytes, SIZE_MAX - 4096)), kNone, kNone});
    return id;
  }

  const Matrix& matrix(WeightId id) const { return program_.weights[id]->matrix; }
  const InputFormat* format_of(WeightId id) const {
    return kernels_.product(matrix(id).type)->input_format(options_.twos);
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

  int slices_of(const RowOp& op) const {
    constexpr int kMinColumns = 128;
    const auto in_units = [&](ValueId value, int unit) {
      const int width = program_.values[value].width;
      return width % unit == 0 ? width / unit : 1;
    };
    return std::visit(
        Overloaded{
            [&](const Norm& norm) { return in_units(norm.in, norm.group); },
            [&](const Rope& rope) { return in_units(rope.in, rope.head_size); },
            [&](const Rotate& rotate) { return in_units(rotate.in, rotate.block); },
            [&](const CacheWrite& write) { return program_.caches[write.cache].kv_heads; },
            [&](const GatedActivation& gated) { return in_units(gated.out, kMinColumns); },
            [&](const Activate& activate) { return in_units(activate.out, kMinColumns); },
            [](const OneOf<Embed, LayerNorm, Affine, Add, Copy, Route, MixExperts, SelectRows,
                           Turns> auto&) { return 1; },
        },
        op);
  }

  void add_row_op(Rows rows, const RowOp& op) {
    auto* stage =
        schedule_.stages.empty() ? nullptr : std::get_if<RowStage>(&schedule_.stages.back());
    if (options_.fuse && stage != nullptr && stage->rows == rows) {
      stage->ops.push_back(op);
      stage->slices = std::gcd(stage->slices, slices_of(op));
    } else {
      schedule_.stages.emplace_back(RowStage{rows, {op}, slices_of(op)});
    }
  }

  // Schedules the node and those that it fuses with, and says how many that makes.
  size_t add_nodes(size_t index) {
    const Op& op = program_.nodes[index].op;
    if (std::holds_alternative<Linear>(op)) return add_products(index, nullptr);
    if (const auto* norm = fusable<Norm>(index);
        norm != nullptr && readers_[norm->out] > 0 &&
        count_linears(index + 1, norm->out) == readers_[norm->out]) {
      return 1 + add_products(index + 1, norm);
    }
    const Rows rows = op_output(op) == kNone ? Rows::kTokens : program_.values[op_output(op)].rows;
    std::visit(Overloaded{
                   [](const Linear&) {},
                   [&](const Gather& gather) { add_row_op(rows, as_copy(gather)); },
                   [&](const Experts& experts) { add_experts(rows, experts); },
                   [&](const HeadLinear& linear) { add_head_linear(linear); },
                   [&]<class Kind>(const Kind& other) {
                     if constexpr (std::is_constructible_v<RowOp, Kind>) {
                       add_row_op(rows, other);
                     } else {
                       schedule_.stages.emplace_back(other);
                     }
                   },
               },
               op);
    use_operands(op);
    if (const auto* rope = std::get_if<Rope>(&op)) use(schedule_.turns[rope->table]);
    return 1;
  }

  Copy as_copy(const Gather& gather) const {
    Copy copy{gather.a, gather.b, {}, gather.out};
    const int first_width = program_.values[gather.a].width;
    for (const float index : decode_matrix(matrix(gather.columns))) {
      const int source = static_cast<int>(index) < first_width ? 0 : 1;
      const int column = static_cast<int>(index) - source * first_width;
      Copy::Run* last = copy.runs.empty() ? nullptr : &copy.runs.back();
      if (last != nullptr && last->source == source && last->first + last->count == column) {
        ++last->count;
      } else {
        copy.runs.push_back({source, column, 1});
      }
    }
    return copy;
  }

  void add_head_linear(const HeadLinear& op) {
    const size_t stride =
        padded_stride(format_of(op.weight)->bytes(static_cast<int>(matrix(op.weight).columns)));
    schedule_.prepared_bytes = std::max(schedule_.prepared_bytes, kHeadTokens * stride);
    schedule_.stages.emplace_back(op);
  }

  void add_experts(Rows rows, const Experts& op) {
    using Phase = ExpertStage::Phase;
    const int used = program_.values[op.routes].width / 2;
    const auto form_for = [&](WeightId id) {
      return Form{
          format_of(id),
          add_buffer(rows, format_of(id)->bytes(static_cast<int>(matrix(id).columns)), used)};
    };
    ExpertStage stage{
        .op = op,
        .inputs = {form_for(op.gate)},
        .inner = add_buffer(rows, sizeof(float) * matrix(op.down).columns, used),
        .inner_input = form_for(op.down),
        .results = add_buffer(rows, sizeof(float) * program_.values[op.out].width, used)};
    if (op.up != kNone && format_of(op.up) != format_of(op.gate))
      stage.inputs.push_back(form_for(op.up));
    for (const Phase phase :
         {Phase::kSort, Phase::kSpread, Phase::kUp, Phase::kPrepareInner, Phase::kDown}) {
      stage.phase = phase;
      schedule_.stages.emplace_back(stage);
      for (const BufferId id : {stage.inputs.front().buffer, stage.inputs.back().buffer,
                                stage.inner, stage.inner_input.buffer, stage.results})
        use(id);
    }
    add_row_op(rows, MixExperts{op.routes, stage.results, op.out});
    use(stage.results);
  }

  template <class Kind>
  const Kind* fusable(size_t index) const {
    return options_.fuse && index < program_.nodes.size()
               ? std::get_if<Kind>(&program_.nodes[index].op)
               : nullptr;
  }

  // The length of the run of products of `in` that starts at this node.
  int count_linears(size_t index, ValueId in) const {
    int count = 0;
    while (fusable<Linear>(index + count) != nullptr && fusable<Linear>(index + count)->in == in)
      ++count;
    return count;
  }

  Factor make_factor(const Linear& linear, PrepareStage& stage) {
    const InputFormat* format = format_of(linear.weight);
    const auto form = std::ranges::find(stage.forms, format, &Form::format) - stage.forms.begin();
    if (form == std::ssize(stage.forms)) {
      stage.forms.push_back(
          {format, add_buffer(stage.rows, format->bytes(program_.values[stage.in].width))});
    }
    return {linear, static_cast<int>(form)};
  }

  // Folds the node after the products into them, if it alone reads their results.
  bool fuse_ending(size_t index, std::vector<Product>& products) const {
    if (!std::ranges::all_of(products,
                             [&](const Product& product) { return readers_[product.out] == 1; }))
      return false;
    Product& first = products.front();
    if (const auto* add = fusable<Add>(index);
        add != nullptr && products.size() == 1 && add->b == first.out) {
      first.residual = add->a;
      first.out = add->out;
      return true;
    }
    if (const auto* activate = fusable<Activate>(index);
        activate != nullptr && products.size() == 1 && activate->in == first.out) {
      first.activate = *activate;
      first.out = activate->out;
      return true;
    }
    const auto* gated = fusable<GatedActivation>(index);
    if (gated == nullptr || products.size() != 2 || gated->gate != first.out ||
        gated->up != products[1].out)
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
      for (const Form& form : prepare.forms) use(form.buffer);
    }
    for (const Form& form : prepare.forms) row_bytes += schedule_.buffers[form.buffer].stride;
    schedule_.prepared_bytes = std::max(schedule_.prepared_bytes, row_bytes);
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

Schedule make_schedule(const Program& program, const Kernels& kernels, const Limits& limits,
                       ScheduleOptions options) {
  return Scheduler(program, kernels, limits, options).run();
}

}  // namespace onebit::cpu

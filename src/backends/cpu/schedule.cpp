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
      const BufferId cos_sin =
          add_buffer(Rows::kTokens, 2 * sizeof(float) * program_.ropes[id].frequencies.size());
      schedule_.cos_sin.push_back(cos_sin);
      add_row_op(Rows::kTokens, RopeCosSin{id, cos_sin});
      use(cos_sin);
    }
    for (const Port& input : program_.inputs)
      lifetimes_[input.value].first = lifetimes_[input.value].last = 0;
    for (size_t index = 0; index < program_.nodes.size();) index += add_nodes(index);
    schedule_.stages.emplace_back(Argmax{});
    use(program_.logits);
    for (const Port& output : program_.outputs) use(output.value);

    for (Lifetime& lifetime : lifetimes_) {
      if (lifetime.first == kNone) lifetime.bytes = 0;  // fusion removed every use of this value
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
    // Logits are not padded, because the caller reads them as one array.
    const size_t stride = id == program_.logits ? row_bytes : padded_stride(row_bytes);
    schedule_.buffers.push_back({rows, stride});
    const int max_rows = rows == Rows::kTokens ? limits_.rows : limits_.outputs;
    const uint64_t bytes = uint64_t{stride} * copies * max_rows;
    // On a 32-bit system an oversized buffer is clamped, not wrapped, so that placing it fails.
    lifetimes_.push_back(
        {static_cast<size_t>(std::min<uint64_t>(bytes, SIZE_MAX - 4096)), kNone, kNone});
    return id;
  }

  const Matrix& matrix(WeightId id) const { return program_.weights[id]->matrix; }
  const InputFormat* format_of(WeightId id) const {
    return kernels_.matmul(matrix(id).type)->input_format(options_.twos);
  }

  // Extends the buffer's lifetime to the newest stage, which reads or writes it.
  void use(BufferId id) {
    Lifetime& lifetime = lifetimes_[id];
    lifetime.last = static_cast<int>(schedule_.stages.size()) - 1;
    if (lifetime.first == kNone) lifetime.first = lifetime.last;
  }

  void use_operands(const Op& op) {
    for (const ValueId input : op_inputs(op)) use(input);
    if (op_output(op) != kNone) use(op_output(op));
  }

  // Returns how many independent parts the op's columns split into.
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
                           RopeCosSin> auto&) { return 1; },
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

  // Schedules a node and the following nodes that fuse with it. Returns how many nodes it consumed.
  size_t add_nodes(size_t index) {
    const Op& op = program_.nodes[index].op;
    if (std::holds_alternative<Linear>(op)) return add_matmuls(index, nullptr);
    if (const auto* norm = fusable<Norm>(index);
        norm != nullptr && readers_[norm->out] > 0 &&
        count_linears(index + 1, norm->out) == readers_[norm->out]) {
      return 1 + add_matmuls(index + 1, norm);
    }
    const Rows rows = op_output(op) == kNone ? Rows::kTokens : program_.values[op_output(op)].rows;
    std::visit(Overloaded{
                   [](const Linear&) {},
                   [&](const Gather& gather) { add_row_op(rows, as_copy(gather)); },
                   [&](const Experts& experts) { add_experts(rows, experts); },
                   [&](const HeadLinear& linear) { add_head_linear(linear); },
                   [&](const Attention& attention) { add_attention(attention); },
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
    if (const auto* rope = std::get_if<Rope>(&op)) use(schedule_.cos_sin[rope->table]);
    return 1;
  }

  Copy as_copy(const Gather& gather) const {
    Copy copy{gather.a, gather.b, {}, gather.out};
    const int first_width = program_.values[gather.a].width;
    for (const float stored : decode_matrix(matrix(gather.columns))) {
      const auto index = static_cast<int>(stored);  // into the columns of a, then those of b
      const int source = index < first_width ? 0 : 1;
      const int column = index - source * first_width;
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

  void add_attention(const Attention& op) {
    // Room to split a step of this many rows at the longest context, within a limit that is waived
    // for one row.
    constexpr int kSplitRows = 64;
    constexpr uint64_t kMaxBytes = 32 << 20;
    AttentionStage stage{op, false, kNone, 0, false};
    const KvCache& cache = program_.caches[op.cache];
    auto* rows =
        schedule_.stages.empty() ? nullptr : std::get_if<RowStage>(&schedule_.stages.back());
    if (options_.fuse && rows != nullptr && rows->rows == Rows::kTokens &&
        rows->slices % cache.kv_heads == 0) {
      rows->attention = static_cast<int>(schedule_.stages.size());
      stage.after_rows = true;
      use(op.out);  // it may be written while those ops run
    }
    if (kernels_.attention->merge != nullptr) {
      const int span =
          cache.window != 0 ? std::min(cache.window, limits_.context) : limits_.context;
      const uint64_t row_bytes = sizeof(float) * AttentionTile::partial_floats(cache.value_size()) *
                                 op.heads * (uint64_t{2} + span / AttentionTile::kBlockTokens);
      const uint64_t bytes =
          std::max(row_bytes, std::min(row_bytes * std::min(kSplitRows, limits_.rows), kMaxBytes));
      stage.partials = add_buffer(Rows::kTokens, ceil_div<uint64_t>(bytes, limits_.rows));
      stage.partial_bytes = bytes;
    }
    for (const bool merges : {false, true}) {
      stage.merges = merges;
      schedule_.stages.emplace_back(stage);
      use_operands(op);
      if (stage.partials != kNone) use(stage.partials);
    }
  }

  void add_experts(Rows rows, const Experts& op) {
    using Phase = ExpertStage::Phase;
    const int used = program_.values[op.routes].width / 2;
    const auto input_for = [&](WeightId id) {
      const InputFormat* format = format_of(id);
      const size_t input_bytes = format->bytes(static_cast<int>(matrix(id).columns));
      return PreparedInput{format, add_buffer(rows, input_bytes, used)};
    };
    ExpertStage stage{
        .op = op,
        .inputs = {input_for(op.gate)},
        .inner = add_buffer(rows, sizeof(float) * matrix(op.down).columns, used),
        .inner_input = input_for(op.down),
        .results = add_buffer(rows, sizeof(float) * program_.values[op.out].width, used)};
    if (op.up != kNone && format_of(op.up) != format_of(op.gate))
      stage.inputs.push_back(input_for(op.up));
    for (const Phase phase :
         {Phase::kSort, Phase::kScatter, Phase::kUp, Phase::kPrepareInner, Phase::kDown}) {
      stage.phase = phase;
      schedule_.stages.emplace_back(stage);
      for (const BufferId id : {stage.inputs.front().buffer, stage.inputs.back().buffer,
                                stage.inner, stage.inner_input.buffer, stage.results})
        use(id);
    }
    add_row_op(rows, MixExperts{op.routes, stage.results, op.out});
    use(stage.results);
  }

  // Returns the node's op if it is a Kind and fusion is on, or else null.
  template <class Kind>
  const Kind* fusable(size_t index) const {
    return options_.fuse && index < program_.nodes.size()
               ? std::get_if<Kind>(&program_.nodes[index].op)
               : nullptr;
  }

  // Counts the consecutive Linear nodes, from `index` on, whose input is `in`.
  int count_linears(size_t index, ValueId in) const {
    int count = 0;
    while (fusable<Linear>(index + count) != nullptr && fusable<Linear>(index + count)->in == in)
      ++count;
    return count;
  }

  Projection make_projection(const Linear& linear, PrepareStage& stage) {
    const InputFormat* format = format_of(linear.weight);
    const auto input =
        std::ranges::find(stage.prepared, format, &PreparedInput::format) - stage.prepared.begin();
    if (input == std::ssize(stage.prepared)) {
      stage.prepared.push_back(
          {format, add_buffer(stage.rows, format->bytes(program_.values[stage.in].width))});
    }
    return {linear, static_cast<int>(input)};
  }

  // Fuses node `index` (a residual add, an activation or a gated activation) into the matmuls, if
  // nothing else reads their results. Returns whether it did.
  bool fuse_epilogue(size_t index, std::vector<Matmul>& matmuls) const {
    if (!std::ranges::all_of(matmuls,
                             [&](const Matmul& matmul) { return readers_[matmul.out] == 1; }))
      return false;
    Matmul& first = matmuls.front();
    if (const auto* add = fusable<Add>(index);
        add != nullptr && matmuls.size() == 1 && add->b == first.out) {
      first.residual = add->a;
      first.out = add->out;
      return true;
    }
    if (const auto* activate = fusable<Activate>(index);
        activate != nullptr && matmuls.size() == 1 && activate->in == first.out) {
      first.activate = *activate;
      first.out = activate->out;
      return true;
    }
    const auto* gated = fusable<GatedActivation>(index);
    if (gated == nullptr || matmuls.size() != 2 || gated->gate != first.out ||
        gated->up != matmuls[1].out)
      return false;
    first.up = matmuls[1].main;
    first.activation = gated->activation;
    first.out = gated->out;
    matmuls.pop_back();
    return true;
  }

  size_t add_matmuls(size_t first, const Norm* norm) {
    const ValueId in = std::get<Linear>(program_.nodes[first].op).in;
    PrepareStage prepare{program_.values[in].rows, norm != nullptr ? norm->in : in};
    if (norm != nullptr) prepare.norm = *norm;
    MatmulStage stage{prepare.rows};
    size_t end = first + std::max(1, count_linears(first, in));
    for (size_t index = first; index < end; ++index) {
      const auto& linear = std::get<Linear>(program_.nodes[index].op);
      stage.matmuls.push_back({make_projection(linear, prepare), linear.out});
    }
    if (fuse_epilogue(end, stage.matmuls)) ++end;

    size_t row_bytes = 0;
    for (const Stage& each : {Stage(prepare), Stage(stage)}) {
      schedule_.stages.push_back(each);
      // The input lives through both the prepare and the matmul stage, because a one-token batch is
      // prepared in the matmul stage.
      use(prepare.in);
      for (const PreparedInput& input : prepare.prepared) use(input.buffer);
    }
    for (const PreparedInput& input : prepare.prepared)
      row_bytes += schedule_.buffers[input.buffer].stride;
    schedule_.prepared_bytes = std::max(schedule_.prepared_bytes, row_bytes);
    for (const Matmul& matmul : stage.matmuls) {
      use(matmul.out);
      if (matmul.residual != kNone) use(matmul.residual);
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

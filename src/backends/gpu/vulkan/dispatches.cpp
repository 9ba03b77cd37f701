#include "backends/gpu/vulkan/dispatches.h"

#include "backends/gpu/plan/placement.h"
#include "backends/gpu/plan/support.h"
#include "backends/gpu/vulkan/dispatcher.h"
#include "backends/gpu/vulkan/weights.h"
#include "base/fail.h"

namespace onebit::gpu::vulkan {
namespace {

// The shaders read the step's data by these offsets.
static_assert(sizeof(StepCounts) == 4 * kCountWords && offsetof(StepCounts, outputs) == 4 &&
              offsetof(StepCounts, candidates) == 20);
static_assert(sizeof(RowInfo) == 4 * kRowWords && offsetof(RowInfo, position) == 4 &&
              offsetof(RowInfo, first_page) == 8 && offsetof(RowInfo, end) == 12 &&
              offsetof(RowInfo, slot) == 20);
static_assert(sizeof(RowRun) == 4 * kRunWords && sizeof(SequenceInfo) == 4 * kRunWords &&
              kPools == 2);
static_assert(static_cast<uint>(Activation::kIdentity) == kIdentity && kTopKeys == kCandidateKeys);

void dispatch(Dispatcher& to, const Embed& op) {
  constexpr size_t kFields[] = {offsetof(RowInfo, token), offsetof(RowInfo, position),
                                offsetof(RowInfo, segment)};
  constexpr int kThreads = 64;
  const Matrix& table = to.matrix(op.table);
  const WeightLayout layout = weight_layout(table.type);
  to.add({"embed", kThreads, {layout.shader_type, layout.unit_bytes, layout.unit_chunks}},
         {to.rows(op.out), ceil_div(to.width(op.out), 32 * kThreads), 1},
         EmbedArgs{to.weights(op.table), to.plan.codebooks.at(table.type), to.count(op.out),
                   static_cast<uint>(kFields[static_cast<int>(op.index)] / 4), u(table.rows - 1),
                   u(table.columns), to.addresses.tensor_scales[op.table], to.at(op.out)});
}

void add_norm(Dispatcher& to, int rows, const NormArgs& args) {
  const bool wide = args.group > 512;
  const int groups_together = wide ? 1 : kRowThreads / to.traits.subgroup;
  to.add({"norm", kRowThreads, {wide}},
         {rows, ceil_div<int>(args.width / args.group, groups_together), 1}, args);
}

void dispatch(Dispatcher& to, const LayerNorm& op) {
  const uint width = to.width(op.in);
  add_norm(to, to.rows(op.in),
           {.count = to.count(op.in),
            .from = to.at(op.in),
            .width = width,
            .group = width,
            .weights = to.vector(op.weight),
            .epsilon = op.epsilon,
            .to = to.at(op.out),
            .centred = 1,
            .bias = to.vector(op.bias)});
}

// The fields that all of elementwise.comp's operations on whole values share.
ElementwiseArgs elementwise(const Dispatcher& to, uint operation, ValueId a, ValueId b,
                            ValueId out) {
  return {.operation = operation,
          .count = to.count(out),
          .per_row = 1,
          .width = u(to.width(out)),
          .to = to.at(out),
          .a = to.at(a),
          .a_stride = to.stride(a),
          .b = to.at(b),
          .b_stride = to.stride(b),
          .activation = kIdentity,
          .size = u(to.width(a)),
          .a_scale = 1,
          .to_scale = 1};
}

void dispatch(Dispatcher& to, const Add& op) {
  add_elementwise(to, to.rows(op.out), elementwise(to, kAdd, op.a, op.b, op.out));
}

void dispatch(Dispatcher& to, const GatedActivation& op) {
  ElementwiseArgs args = elementwise(to, kGate, op.gate, op.up, op.out);
  args.activation = activation_of(op.activation);
  add_elementwise(to, to.rows(op.out), args);
}

void dispatch(Dispatcher& to, const SelectRows& op) {
  ElementwiseArgs args = elementwise(to, kSelect, op.in, kNone, op.out);
  args.list = Dispatcher::step(to.offsets.outputs);
  add_elementwise(to, to.rows(op.out), args);
}

void dispatch(Dispatcher& to, const Activate& op) {
  ElementwiseArgs args = elementwise(to, kMap, op.in, kNone, op.out);
  args.activation = activation_of(op.activation);
  args.a_scale = op.in_scale;
  args.to_scale = op.out_scale;
  add_elementwise(to, to.rows(op.out), args);
}

void dispatch(Dispatcher& to, const Affine& op) {
  ElementwiseArgs args = elementwise(to, kMap, op.in, kNone, op.out);
  args.weights = to.vector(op.weight);
  args.bias = to.vector(op.bias);
  add_elementwise(to, to.rows(op.out), args);
}

void dispatch(Dispatcher& to, const Gather& op) {
  ElementwiseArgs args = elementwise(to, kGather, op.a, op.b, op.out);
  args.list = to.vector(op.columns);
  add_elementwise(to, to.rows(op.out), args);
}

void dispatch(Dispatcher& to, const Rotate& op) {
  PrepareArgs args{to.count(op.in), 1, to.at(op.in), u(to.width(op.in))};
  (op.inverse ? args.signs_after : args.signs_before) = to.vector(op.signs);
  args.to = to.at(op.out);
  add_prepare(to, to.rows(op.in), kAsFloats, op.block, args);
}

void dispatch(Dispatcher& to, const Route& op) {
  const Routing& routing = op.routing;
  to.add(
      {"route", to.traits.subgroup, {to.width(op.logits)}}, {to.rows(op.out), 1, 1},
      RouteArgs{to.count(op.out), to.at(op.logits), to.vector(op.bias), to.vector(op.expert_scales),
                u(routing.used), routing.scoring == Routing::Scoring::kSoftmax, routing.normalise,
                routing.scale, u(routing.groups), u(routing.groups_used), u(routing.group_merit),
                to.at(op.out)});
}

// The arguments of a recurrent op, with only the fields of state.glsl set.
template <class Args>
Args state_args(const Dispatcher& to, StateId state) {
  return {to.cache(to.plan.states[state]), u(state_stride(to.program.states[state])),
          Dispatcher::step(to.offsets.sequences)};
}

void dispatch(Dispatcher& to, const Convolve& op) {
  auto args = state_args<ConvolveArgs>(to, op.state);
  args.from = to.at(op.in);
  args.channels = to.width(op.in);
  args.weights = to.vector(op.weight);
  args.bias = to.vector(op.bias);
  args.activation = activation_of(op.activation);
  args.to = to.at(op.out);
  const int runs = to.bucket.tiles > 0 ? ceil_div(to.bucket.rows, 16 * to.bucket.sequences) : 1;
  to.add({"convolve", kRowThreads, {op.taps}},
         {ceil_div(to.width(op.in), kRowThreads), to.bucket.sequences, runs}, args);
}

void dispatch(Dispatcher& to, const GatedDelta& op) {
  const DeltaShape& shape = op.shape;
  auto args = state_args<DeltaArgs>(to, op.state);
  args.qkv = to.at(op.qkv);
  args.alpha = to.at(op.alpha);
  args.beta = to.at(op.beta);
  args.decay = to.vector(op.decay);
  args.alpha_bias = to.vector(op.alpha_bias);
  args.key_heads = shape.key_heads;
  args.value_heads = shape.value_heads;
  args.value_size = shape.value_size;
  args.epsilon = shape.epsilon;
  args.to = to.at(op.out);
  to.add({"delta", kRowThreads, {shape.key_size}},
         {ceil_div(shape.value_size, kRowThreads / 8), to.bucket.sequences, shape.value_heads},
         args);
}

void dispatch(Dispatcher& to, const DeltaNet& net) {
  dispatch(to, net.convolve);
  if (!net.gates.skinny.empty()) {
    dispatch(to, net.gates);
    to.dispatches.back().overlaps = true;
  }
  dispatch(to, net.delta);
  dispatch(to, net.normalise);
}

void dispatch(Dispatcher& to, const ScanStage& stage) {
  const Scan& op = stage.scan;
  const ScanShape& shape = op.shape;
  auto args = state_args<ScanArgs>(to, op.state);
  args.x = to.at(stage.x.value) + stage.x.first;
  args.x_stride = to.stride(stage.x.value);
  args.b = to.at(stage.b.value) + stage.b.first;
  args.b_stride = to.stride(stage.b.value);
  args.c = to.at(stage.c.value) + stage.c.first;
  args.c_stride = to.stride(stage.c.value);
  args.step = to.at(op.step);
  args.step_bias = to.vector(op.step_bias);
  args.decay = to.vector(op.decay);
  args.skip = to.vector(op.skip);
  args.heads = shape.heads;
  args.head_size = shape.head_size;
  args.groups = shape.groups;
  args.min_step = shape.min_step;
  args.gate = to.at(stage.gate);
  args.to = to.at(op.out);
  const Matrix& decay = to.matrix(op.decay);
  to.add({"scan", kRowThreads, {shape.state_size, decay.rows * decay.columns == shape.heads}},
         {ceil_div(to.width(op.out), kRowThreads / 8), to.bucket.sequences, 1}, args);
}

void dispatch(Dispatcher& to, const Scan& op) {
  dispatch(to, ScanStage{op, {op.x}, {op.b}, {op.c}});
}
void dispatch(Dispatcher& to, const Norm& op) { dispatch(to, NormStage{op, op.out}); }
void dispatch(Dispatcher& to, const Linear& op) { dispatch(to, MatmulStage{{op.in}, {op}}); }
void dispatch(Dispatcher& to, const Experts& op) {
  dispatch(to, MoeStage{{op.in}, op, kNone, op.out});
}

void dispatch(Dispatcher& to, const Op& op) {
  std::visit([&](const auto& each) { dispatch(to, each); }, op);
}

void add_argmax_and_top_k(Dispatcher& to) {
  const ValueId logits = to.bucket.drafting ? to.program.draft_logits : to.program.logits;
  const int width = to.width(logits);
  const auto add_passes = [&](std::string_view shader, int parts, uint64_t results) {
    TopArgs args{0, to.at(logits), u(width), u(parts), to.plan.finalists};
    to.add({shader, kRowThreads}, {to.bucket.outputs, parts, 1}, args);
    args.results = results;
    to.add({shader, kRowThreads}, {to.bucket.outputs, 1, 1}, args);
  };
  add_passes("argmax", argmax_parts(width), to.addresses.argmax);
  if (to.bucket.candidates) add_passes("top_k", top_k_parts(width), to.addresses.candidates);
}

}  // namespace

uint activation_of(Activation activation) { return static_cast<uint>(activation); }

void add_elementwise(Dispatcher& to, int rows, const ElementwiseArgs& args) {
  to.add({"elementwise", kRowThreads}, {rows, ceil_div<int>(args.width, kRowThreads), 1}, args);
}

void add_prepare(Dispatcher& to, int rows, uint form, int block, const PrepareArgs& args) {
  // With few rows, each is split between workgroups to use more cores.
  const int pieces = rows < to.traits.cores ? ceil_div<int>(args.columns, 16 * kRowThreads) : 1;
  to.add({"prepare", kRowThreads, {static_cast<int>(form), block}}, {rows, pieces, 1}, args);
}

void dispatch(Dispatcher& to, const NormStage& stage) {
  const Norm& norm = stage.norm;
  add_norm(to, to.rows(norm.in),
           {.count = to.count(norm.in),
            .from = to.at(norm.in),
            .width = u(to.width(norm.in)),
            .group = u(norm.group),
            .weights = to.vector(norm.weight),
            .epsilon = norm.epsilon,
            .to = to.at(stage.out),
            .column_weights = to.vector(stage.column_weights),
            .other = to.at(stage.other),
            .activation = stage.activation ? activation_of(*stage.activation) : kNoGate,
            .order = to.vector(stage.order)});
}

std::vector<Dispatch> plan_dispatches(const MemoryPlan& plan, const Addresses& addresses,
                                      const Bucket& bucket, int context) {
  Dispatcher to{plan, plan.program, plan.traits, addresses, bucket, StepOffsets(bucket), context};
  const std::span all(plan.stages);
  for (const Stage& stage :
       bucket.drafting ? all.subspan(plan.main_stages) : all.first(plan.main_stages)) {
    if (to.rows(stage_values(stage)[0]) > 0)
      std::visit([&](const auto& each) { dispatch(to, each); }, stage);
  }
  if (bucket.outputs > 0) add_argmax_and_top_k(to);
  return std::move(to.dispatches);
}

Support support_on(const Traits& traits, const Program& program, const Op& op) {
  if (Support shared = support_for(program, op); !shared.supported) return shared;
  const auto refuse = [](std::string_view what, int size) {
    return Support{false, fmt::format("the Vulkan shaders need {} that is a multiple of 4, not {}",
                                      what, size)};
  };
  if (const auto* heads = std::get_if<HeadLinear>(&op)) {
    const int size = program.values[heads->out].width / heads->heads;
    if (size % 4 != 0) return refuse("a head size", size);
  }
  if (const auto* net = std::get_if<GatedDelta>(&op);
      net != nullptr && net->shape.key_size % 4 != 0)
    return refuse("a key size", net->shape.key_size);
  if (op_matrices(op).empty()) return {true, std::string(op_name(op))};
  return {true, traits.matrix.m > 0 ? "cooperative-matrix matmul" : "dot-product matmul"};
}

}  // namespace onebit::gpu::vulkan

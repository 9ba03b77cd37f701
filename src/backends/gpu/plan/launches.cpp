#include "backends/gpu/plan/launches.h"

#include <algorithm>

#include "backends/gpu/plan/launcher.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

Geometry by_columns(const Launcher& to, Kernel kernel, ValueId out) {
  return by_columns(kernel, to.rows(out), to.width(out));
}

void launch(Launcher& to, const Embed& op) {
  constexpr int kFields[] = {offsetof(RowInfo, token), offsetof(RowInfo, position),
                             offsetof(RowInfo, segment)};
  const Matrix& table = to.matrix(op.table);
  to.add(by_columns(to, Kernel::kEmbed, op.out),
         EmbedArgs{to.count(op.out), to.step<RowInfo>(to.offsets.rows),
                   kFields[static_cast<int>(op.index)], static_cast<int>(table.rows) - 1,
                   to.loaded.weights + to.placement.matrix(op.table).tiles, layout_of(table.type),
                   to.width(op.out), to.loaded.tensor_scales[op.table], to.floats(op.out)});
}

void add_norm(Launcher& to, int rows, const NormArgs& args) {
  const int groups = args.width / args.group;
  if (args.group <= kWidestWarpNorm)
    return to.add({Kernel::kNorm, {rows, ceil_div(groups, kRowThreads / kLanes), 1}, kRowThreads},
                  args);
  to.add(
      {Kernel::kNorm, {rows, groups, 1}, std::min(1024, round_up(ceil_div(args.group, 4), kLanes))},
      args);
}

void launch(Launcher& to, const LayerNorm& op) {
  const int width = to.width(op.in);
  add_norm(to, to.rows(op.in),
           {to.count(op.in),
            to.floats(op.in),
            {to.vector(op.weight), op.epsilon},
            width,
            width,
            to.floats(op.out),
            true,
            to.vector(op.bias)});
}

void add_elementwise(Launcher& to, Combine combine, ValueId a, ValueId b, ValueId out) {
  to.add(by_columns(to, Kernel::kElementwise, out),
         ElementwiseArgs{to.count(out), to.step<int>(to.offsets.outputs), combine, to.width(out),
                         to.floats(a), to.floats(b), to.floats(out)});
}

void launch(Launcher& to, const GatedActivation& op) {
  add_elementwise(to, combine_of(op.activation), op.gate, op.up, op.out);
}

void launch(Launcher& to, const Add& op) { add_elementwise(to, Combine::kAdd, op.a, op.b, op.out); }
void launch(Launcher& to, const SelectRows& op) {
  add_elementwise(to, Combine::kNone, op.in, op.in, op.out);
}

void launch(Launcher& to, const Activate& op) {
  to.add(by_columns(to, Kernel::kMap, op.out),
         MapArgs{to.count(op.in), to.width(op.in), to.floats(op.in), to.floats(op.out),
                 combine_of(op.activation), op.in_scale, op.out_scale});
}

void launch(Launcher& to, const Affine& op) {
  to.add(by_columns(to, Kernel::kMap, op.out),
         MapArgs{to.count(op.in), to.width(op.in), to.floats(op.in), to.floats(op.out),
                 Combine::kIdentity, 1, 1, to.vector(op.weight), to.vector(op.bias)});
}

void launch(Launcher& to, const Gather& op) {
  to.add(by_columns(to, Kernel::kGather, op.out),
         GatherArgs{to.count(op.out), to.width(op.out), to.vector(op.columns), to.floats(op.a),
                    to.width(op.a), to.floats(op.b), to.floats(op.out)});
}

void launch(Launcher& to, const Rotate& op) {
  const Rotation rotation{to.vector(op.signs), op.block};
  const int threads = rotating_threads(rotation, kRowThreads);
  to.add({Kernel::kRotate,
          {to.rows(op.in), ceil_div(to.width(op.in), 4 * threads), 1},
          threads,
          16 * threads},
         RotateArgs{to.count(op.in), to.width(op.in), rotation, op.inverse, to.floats(op.in),
                    to.floats(op.out)});
}

void launch(Launcher& to, const Norm& op) { launch(to, NormStage{op, op.out}); }
void launch(Launcher& to, const Linear& op) { launch(to, MatmulStage{{op.in}, {op}}); }
void launch(Launcher& to, const Experts& op) { launch(to, MoeStage{{op.in}, op, kNone, op.out}); }

void launch(Launcher& to, const Op& op) {
  std::visit([&](const auto& each) { launch(to, each); }, op);
}

}  // namespace

void add_stage(Launcher& to, const Stage& stage) {
  std::visit([&](const auto& each) { launch(to, each); }, stage);
}

void add_argmax_and_top_k(Launcher& to) {
  const ValueId logits = to.loaded.logits(to.bucket.drafting);
  const int width = to.width(logits);
  const int outputs = to.bucket.outputs;
  auto* counters = to.scratch<int>(to.placement.counters);
  const int parts =
      std::min(ceil_div(width, 4 * kRowThreads), ceil_div(4 * to.card.multiprocessors, outputs));
  to.add({Kernel::kArgmax, {outputs, parts, 1}, kRowThreads},
         ArgmaxArgs{to.step<int>(offsetof(StepCounts, outputs)), to.floats(logits), width,
                    to.scratch<unsigned long long>(to.placement.best), counters, to.loaded.argmax});
  if (!to.bucket.candidates) return;
  to.add({Kernel::kCandidates, {outputs, ceil_div(width, kCandidateKeys), 1}, kCandidateThreads},
         CandidateArgs{to.step<StepCounts>(0), to.floats(logits), width,
                       to.scratch<unsigned long long>(to.placement.finalists), counters,
                       to.loaded.candidates});
}

Combine combine_of(Activation activation) {
  switch (activation) {
    case Activation::kSilu: return Combine::kSilu;
    case Activation::kReluSquared: return Combine::kReluSquared;
    case Activation::kGelu: return Combine::kGelu;
    case Activation::kGeluTanh: return Combine::kGeluTanh;
    case Activation::kSigmoid: return Combine::kSigmoid;
    case Activation::kTanh: return Combine::kTanh;
    case Activation::kRelu: return Combine::kRelu;
    case Activation::kIdentity: break;
  }
  return Combine::kIdentity;
}

Geometry by_columns(Kernel kernel, int rows, int width) {
  return {kernel, {rows, ceil_div(width, kRowThreads), 1}, kRowThreads};
}

int rotating_threads(const Rotation& rotation, int wanted) {
  return round_up(wanted, std::max(kLanes, rotation.block / 4));
}

void launch(Launcher& to, const NormStage& stage) {
  const Norm& norm = stage.norm;
  const Combine plain = stage.other != kNone ? Combine::kAdd : Combine::kNone;
  add_norm(to, to.rows(norm.in),
           {to.count(norm.in), to.floats(norm.in), to.norm_weights(norm), to.width(norm.in),
            norm.group, to.floats(stage.out), false, nullptr,
            stage.activation ? combine_of(*stage.activation) : plain, to.floats(stage.other),
            to.vector(stage.order), to.vector(stage.column_weights)});
}

Floats LoadedProgram::floats(ValueId value) const {
  return {reinterpret_cast<float*>(scratch + placement.values[value]),
          value_stride(program->values[value])};
}

LoadedProgram plan_program(const Program& program, const Limits& limits, const Card& card,
                           bool fuse) {
  LoadedProgram loaded{&program, limits, card, plan_stages(part_of(program, false), fuse)};
  loaded.main_stages = loaded.stages.size();
  if (program.draft_start != kNone)
    std::ranges::move(plan_stages(part_of(program, true), fuse), std::back_inserter(loaded.stages));
  loaded.placement = place(program, loaded.stages, limits, card);
  loaded.tensor_scales.assign(program.weights.size(), 1);
  return loaded;
}

std::vector<Launch> plan_launches(const LoadedProgram& loaded, const Bucket& bucket,
                                  std::vector<ExpertFetch>* fetches) {
  Launcher to(loaded, bucket);
  const std::span all(loaded.stages);
  for (const Stage& stage :
       bucket.drafting ? all.subspan(loaded.main_stages) : all.first(loaded.main_stages)) {
    if (to.rows(stage_values(stage)[0]) == 0) continue;
    if (const auto* moe = std::get_if<MoeStage>(&stage); moe != nullptr && fetches != nullptr)
      fetches->push_back({to.launches.size(), moe->experts});
    add_stage(to, stage);
  }
  if (bucket.outputs > 0) add_argmax_and_top_k(to);
  return std::move(to.launches);
}

}  // namespace onebit::gpu

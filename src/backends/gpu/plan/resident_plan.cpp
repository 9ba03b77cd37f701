#include "backends/gpu/plan/resident_plan.h"

#include <algorithm>

#include "backends/gpu/plan/resident_tasks.h"
#include "base/memory.h"
#include "quant/decode.h"

namespace onebit::gpu {
namespace {

constexpr Bucket kOneToken{.rows = 1, .outputs = 1, .split_rows = 1, .decoding = true};
constexpr int kRopeTermBytes = 16;
// A smaller ring buffer could not hold two of the largest pieces, or prefetch enough to pay.
constexpr int kSmallestRing = 48 << 10;

// The kernel takes no named inputs, and the drafting part has none.
bool plans_drafting_part(const Program& program) { return !program.inputs.empty(); }

std::span<const Stage> planned_stages(const LoadedProgram& loaded) {
  const std::span all(loaded.stages);
  return plans_drafting_part(*loaded.program) ? all.subspan(loaded.main_stages)
                                              : all.first(loaded.main_stages);
}

// Adds an op whose threads each compute a column.
template <class Args>
void add_columns(TaskList& to, TaskKind kind, const Op& op) {
  const auto args = to.args_for<Args>(op);
  const int width = to.width(op_output(op));
  const int each = kWorkers * ceil_div(width, kWorkers * to.blocks);
  for (int first = 0; first < width; first += each) {
    to.add_task(to.next_block(), kind,
                ColumnsTask<Args>{first, std::min(first + each, width), args}, args.out.data);
  }
}

void add_norm(TaskList& to, const Stage& stage) {
  const auto args = to.args_for<NormArgs>(stage);
  if (!to.require(args.group % 4 == 0 && args.group <= kMaxHeldColumns)) return;
  for (int first = 0; first < args.width; first += args.group) {
    to.add_task(to.next_block(), TaskKind::kNorm,
                ColumnsTask<NormArgs>{first, first + args.group, args}, args.out.data);
  }
}

// A slice needs no task: its mailbox is part of its source's.
void add_gather(TaskList& to, const Gather& op) {
  const std::vector<float> columns = decode_matrix(to.matrix(op.columns));
  const auto first = static_cast<int>(columns.front());
  const auto is_gap = [](float column, float next) { return next != column + 1; };
  if (std::ranges::adjacent_find(columns, is_gap) != columns.end() || first % 4 != 0 ||
      first + std::ssize(columns) > to.width(op.a) || op.out == to.logits) {
    return add_columns<GatherArgs>(to, TaskKind::kGather, op);
  }
  to.mailboxes[op.out] = to.mailbox(op.a) + first;
}

void add_tasks(TaskList& to, const NormStage& stage) { add_norm(to, stage); }

void add_tasks(TaskList& to, const Op& any) {
  const auto add_elementwise = [&] {
    add_columns<ElementwiseArgs>(to, TaskKind::kElementwise, any);
  };
  std::visit(
      Overloaded{[&](const Embed&) { add_columns<EmbedArgs>(to, TaskKind::kEmbed, any); },
                 [&](const Convolve&) { add_columns<ConvolveArgs>(to, TaskKind::kConvolve, any); },
                 [&](const OneOf<Activate, Affine> auto&) {
                   add_columns<MapArgs>(to, TaskKind::kMap, any);
                 },
                 [&](const OneOf<GatedActivation, Add> auto&) { add_elementwise(); },
                 [&](const OneOf<Norm, LayerNorm> auto&) { add_norm(to, any); },
                 [&](const OneOf<HeadLinear, Rope> auto& op) { add_tasks(to, op); },
                 [&](const Gather& op) { add_gather(to, op); },
                 [&](const Route& op) { to.route = op; },
                 [&](const SelectRows& op) {
                   if (op.out == to.logits) return add_elementwise();
                   to.mailboxes[op.out] = to.mailbox(op.in);
                 },
                 [&](const Rotate& op) {
                   add_rotation(
                       to, {to.floats(op.in), to.width(op.in), {}, {to.vector(op.signs), op.block}},
                       op.inverse, to.mailbox(op.out));
                 },
                 // The kernel has these only within the stages that they are usually fused into.
                 [&](const OneOf<Linear, Experts, CacheWrite, Attention, GatedDelta, Scan> auto&) {
                   to.require(false);
                 }},
      any);
}

// Whether anything but an Experts op reads a router's result, which never leaves shared memory, or
// anything reads the logits, which have no tags.
bool reads_private_values(const Program& program) {
  std::vector<bool> is_private(program.values.size());
  is_private[program.logits] = true;
  for (const Node& node : program.nodes) {
    const auto* experts = std::get_if<Experts>(&node.op);
    for (const ValueId in : op_inputs(node.op)) {
      if (is_private[in] && (experts == nullptr || experts->routes != in)) return true;
    }
    if (const auto* route = std::get_if<Route>(&node.op)) is_private[route->out] = true;
  }
  return false;
}

TaskList list_tasks(const LoadedProgram& loaded, uint8_t* mailboxes, int ring_bytes) {
  TaskList to(loaded, mailboxes, ring_bytes);
  for (const Stage& stage : planned_stages(loaded)) {
    if (to.suits) std::visit([&](const auto& each) { add_tasks(to, each); }, stage);
  }
  return to;
}

}  // namespace

TaskList::TaskList(const LoadedProgram& its_loaded, uint8_t* memory, int its_ring_bytes)
    : Launcher(its_loaded, kOneToken),
      logits(loaded.logits(plans_drafting_part(program))),
      blocks(card.multiprocessors),
      ring_bytes(its_ring_bytes),
      tasks(blocks),
      memory_(memory) {
  mailboxes.resize(program.values.size());
  for (const Stage& stage : planned_stages(loaded)) {
    for (const ValueId value : stage_values(stage)) {
      if (mailboxes[value] == nullptr) mailboxes[value] = new_mailbox(width(value));
    }
  }
  mailboxes[logits] = loaded.floats(logits).data;
}

float* TaskList::new_mailbox(size_t count) {
  return reinterpret_cast<float*>(
      memory_ +
      std::exchange(mailbox_bytes, mailbox_bytes + round_up(count * sizeof(float), kLineBytes)));
}

bool TaskList::is_in_logits(const float* out) const {
  return !std::less()(out, mailbox(logits)) && std::less()(out, mailbox(logits) + width(logits));
}

void add_rotation(TaskList& to, const Input& input, bool inverse, float* out) {
  const int each = std::max(input.rotation.block, kWorkers);
  const bool fits = input.norm.weights == nullptr || input.columns <= kMaxHeldColumns;
  if (!to.require(fits && each <= 4 * kWorkers && input.columns % 4 == 0)) return;
  for (int first = 0; first < input.columns; first += each) {
    to.add_task(to.spare_block(first / each), TaskKind::kRotate,
                ColumnsTask<RotateTask>{
                    first, std::min(first + each, input.columns), {input, inverse, out}},
                out);
  }
}

size_t ResidentPlan::tasks_per_block() const {
  return 1 + std::ranges::max_element(blocks, {}, &std::vector<Task>::size)->size();
}

std::optional<ResidentPlan> plan_resident(const LoadedProgram& loaded, uint8_t* mailboxes) {
  const Program& program = *loaded.program;
  const bool drafting = plans_drafting_part(program);
  if (!loaded.card.has_resident || loaded.limits.expert_bytes > 0 || !is_causal(program) ||
      (drafting ? program.draft_start == kNone : !program.outputs.empty()) ||
      reads_private_values(part_of(program, drafting))) {
    return std::nullopt;
  }
  // The ring buffer gets the shared memory that the tasks leave, so they are listed twice.
  const int shared_bytes = loaded.card.block_shared_bytes;
  const TaskList trial = list_tasks(loaded, mailboxes, shared_bytes);
  ResidentPlan plan{.drafting = drafting,
                    .work_at = kControlBytes + trial.rope_size * kRopeTermBytes};
  plan.ring_at = round_up(plan.work_at + trial.work_bytes, 128);
  plan.ring_bytes = shared_bytes - plan.ring_at;
  if (!trial.suits || plan.ring_bytes < kSmallestRing) return std::nullopt;
  TaskList list = list_tasks(loaded, mailboxes, plan.ring_bytes);
  if (!list.suits) return std::nullopt;
  plan.blocks = std::move(list.tasks);
  plan.mailbox_bytes = list.mailbox_bytes;
  return plan;
}

std::vector<Launch> plan_sampling(const LoadedProgram& loaded, const Bucket& bucket) {
  Launcher to(loaded, bucket);
  add_argmax_and_top_k(to);
  return std::move(to.launches);
}

}  // namespace onebit::gpu

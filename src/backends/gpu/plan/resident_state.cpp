// Turns attention and recurrent stages, which keep state between steps, into tasks of the resident
// kernel.

#include <algorithm>
#include <numbers>

#include "backends/gpu/plan/resident_tasks.h"
#include "base/memory.h"
#include "quant/decode.h"

namespace onebit::gpu {
namespace {

HeadInput head_input(const HeadSource& source, size_t head) {
  if (source.heads == 0) return {};
  return {source.in.data + head * source.step, source.norm.weights, source.norm.epsilon,
          source.step, source.rotation};
}

// A task that prepares `count` query heads from `first` on, and applies their gates.
AttentionTask query_task(const HeadsArgs& heads, int first, int count, int value_size) {
  return {.inputs = {head_input(heads.queries, first)},
          .gate = head_input(heads.gate, first).in,
          .rope = heads.rope,
          .out = heads.out.data + static_cast<size_t>(first) * value_size,
          .gate_step = heads.gate.step,
          .heads = count,
          .head_size = heads.head_size,
          .value_size = value_size,
          .max_splits = 1};
}

AttentionVariant variant_of(const AttentionTask& task) {
  if (task.cache == nullptr || task.latent || task.cap != 0) return kAnyHeads;
  const bool quantized = task.format.keys.bits < 16 || task.format.values.bits < 16;
  if (task.head_size == 128) return quantized ? kQuantizedHeads128 : kHeads128;
  if (task.head_size == 64 && !quantized) return kHeads64;
  return task.head_size == 256 && !quantized ? kHeads256 : kAnyHeads;
}

void add_attention_task(TaskList& to, int block, const AttentionTask& task) {
  to.work_bytes = std::max(to.work_bytes, task.work_bytes());
  if (task.rope.pairs > 0) to.rope_size = std::max(to.rope_size, task.padded_size());
  to.add_task(block, TaskKind::kAttention, task, task.out, variant_of(task));
}

void add_prepared_heads(TaskList& to, const HeadsArgs& heads) {
  for (int first = 0; first < heads.queries.heads; first += kSplitHeads) {
    const int count = std::min(kSplitHeads, heads.queries.heads - first);
    add_attention_task(to, to.next_block(), query_task(heads, first, count, heads.head_size));
  }
}

}  // namespace

void add_tasks(TaskList& to, const Rope& op) {
  add_prepared_heads(to, to.args_for<HeadsArgs>(Op{op}));
}

void add_tasks(TaskList& to, const AttentionStage& attend) {
  const Attention& op = attend.attention;
  const KvCache& cache = to.program.caches[op.cache];
  const int value_size = cache.value_size();
  HeadsArgs heads = attention_heads(to, attend);
  const int group_bytes = heads.format.group_bytes;
  if (!to.require(value_size <= kMaxWideTileValue && 2 * group_bytes <= to.ring_bytes)) return;
  heads.gate = head_source(to, attend.gate);
  heads.out = to.floats(op.out);
  // The rotation of 4-bit values is undone by further tasks, and the gate must follow that.
  HeadsArgs outputs{.gate = heads.gate, .head_size = value_size, .out = heads.out};
  const int rotation = (cache.latent != 0 ? heads.keys : heads.values).rotation;
  if (rotation > 0) {
    heads.gate = {};
    heads.out.data = to.new_mailbox(to.width(op.out));
    outputs.queries = {heads.out, op.heads, value_size, {}, rotation};
  }

  const int group = op.heads / cache.kv_heads;
  const int parts = ceil_div(group, kSplitHeads);
  const int part_heads = ceil_div(group, parts);
  const int teams = cache.kv_heads * parts;  // each team of blocks splits one context
  const int max_splits = std::max(1, to.blocks / teams);
  for (int team = 0; team < teams; ++team) {
    const int kv_head = team / parts;
    const int first = team % parts * part_heads;
    AttentionTask task =
        query_task(heads, kv_head * group + first, std::min(part_heads, group - first), value_size);
    task.inputs[1] = head_input(heads.keys, kv_head);
    task.inputs[2] = head_input(heads.values, kv_head);
    task.cache = heads.cache + static_cast<size_t>(kv_head) * 2 * group_bytes;
    task.partials = to.new_mailbox(static_cast<size_t>(max_splits) * task.heads * (value_size + 4));
    task.format = heads.format;
    task.page_bytes = cache.kv_heads * 2 * group_bytes;
    task.window = cache.window;
    task.scale = op.scale * std::numbers::log2e_v<float>;
    task.cap = op.soft_cap * std::numbers::log2e_v<float>;
    task.max_splits = max_splits;
    task.pass_groups = std::clamp(to.ring_bytes * 2 / 5 / group_bytes, 1, kWorkerWarps);
    task.latent = cache.latent != 0;
    task.writes = first == 0;
    for (; task.split < max_splits; ++task.split)
      add_attention_task(to, to.spare_block(task.split * teams + team), task);
  }
  add_prepared_heads(to, outputs);
}

void add_tasks(TaskList& to, const DeltaNet& net) {
  if (!net.gates.skinny.empty()) add_tasks(to, net.gates);
  const auto args = to.args_for<DeltaNetArgs>(net);
  const ConvolveArgs& convolve = args.convolve;
  const DeltaArgs& delta = args.delta;
  std::vector<float> order;
  if (net.normalise.order != kNone) order = decode_matrix(to.matrix(net.normalise.order));
  auto* counters = reinterpret_cast<int*>(to.new_mailbox(2 * static_cast<size_t>(delta.key_heads)));
  for (int place = 0; place < delta.value_heads; ++place) {
    constexpr size_t kSize = kDeltaNetSize;
    const size_t head = order.empty() ? place : static_cast<size_t>(order[place * kSize]) / kSize;
    const size_t key_head = head % delta.key_heads;
    DeltaNetTask task{.state = delta.slots.states.data + head * kSize * kSize,
                      .raw_gates = {delta.alpha.data + head, delta.beta.data + head},
                      .decay = delta.decay + head,
                      .alpha_bias = delta.alpha_bias + head,
                      .norm = args.norm,
                      .gate = args.gate.data + head * kSize,
                      .out = args.out.data + place * kSize,
                      .counters = counters + 2 * key_head,
                      .sharers = delta.value_heads / delta.key_heads,
                      .channels = convolve.channels,
                      .conv_stride = convolve.slots.states.stride,
                      .state_stride = delta.slots.states.stride,
                      .epsilon = delta.epsilon};
    for (size_t part = 0; part < 3; ++part) {
      const size_t channel = (part * delta.key_heads + (part < 2 ? key_head : head)) * kSize;
      task.inputs[part] = convolve.in.data + channel;
      task.taps[part] = convolve.weights + channel * kDeltaNetTaps;
      task.conv_states[part] = convolve.slots.states.data + channel;
    }
    to.add_task(to.spare_block(place), TaskKind::kDeltaNet, task, task.out);
  }
}

void add_tasks(TaskList& to, const ScanStage& stage) {
  const auto args = to.args_for<ScanArgs>(stage);
  if (!to.require(args.state_size % 4 == 0 && args.state_size <= kMaxHeadScanState)) return;
  const int group_channels = args.heads / args.groups * args.head_size;
  const int fitting = std::min(kMaxScanChannels, to.ring_bytes / 2 / (args.state_size * 4));
  const int each =
      std::min(fitting, ceil_div(group_channels, std::max(1, to.blocks / args.groups)));
  int share = 0;
  for (int begin = 0; begin < args.heads * args.head_size; begin += group_channels) {
    for (int first = begin; first < begin + group_channels; first += each) {
      to.add_task(to.spare_block(share++), TaskKind::kScan,
                  ScanTask{first, std::min(first + each, begin + group_channels), args},
                  args.out.data);
    }
  }
}

}  // namespace onebit::gpu

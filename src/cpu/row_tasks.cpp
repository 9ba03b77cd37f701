// Ops that need only their own row. A task is a row.

#include <algorithm>

#include "cpu/frame.h"
#include "cpu/routing.h"
#include "cpu/rows.h"

namespace onebit::cpu {
namespace {

struct RowRunner {
  Frame& frame;
  int row;

  float* at(BufferId id) const { return frame.floats(id, row); }

  void operator()(const Embed& op) const {
    const Weight& table = frame.weights[op.table];
    const auto [position, sequence] = frame.places[row];
    int index = frame.batch->tokens[row];
    if (op.index == Embed::Index::kPosition) index = position;
    if (op.index == Embed::Index::kSegment)
      index = sequence->second_segment != 0 && position >= sequence->second_segment ? 1 : 0;
    table.read_row(std::min(index, static_cast<int>(table.source->rows) - 1), at(op.out));
  }

  void operator()(const Norm& op) const { normalise(frame, op, row, at(op.out)); }

  void operator()(const LayerNorm& op) const {
    standardise(at(op.in), frame.width(op.in), op.epsilon, at(op.out));
    affine(at(op.out), frame.vector(op.weight), frame.vector(op.bias), frame.width(op.in), at(op.out));
  }

  void operator()(const GatedActivation& op) const {
    frame.kernels.gated(op.activation, at(op.gate), at(op.up), frame.width(op.out), at(op.out));
  }

  void operator()(const Activate& op) const { activate(frame.kernels, op, at(op.in), frame.width(op.in), at(op.out)); }

  void operator()(const Affine& op) const {
    affine(at(op.in), frame.vector(op.weight), frame.vector(op.bias), frame.width(op.in), at(op.out));
  }

  void operator()(const Add& op) const { add(at(op.a), at(op.b), frame.width(op.out), at(op.out)); }

  void operator()(const Copy& op) const {
    const float* sources[] = {at(op.a), op.b == kNone ? nullptr : at(op.b)};
    float* out = at(op.out);
    for (const Copy::Run& run : op.runs) out = std::copy_n(sources[run.source] + run.first, run.count, out);
  }

  void operator()(const Rotate& op) const {
    const int width = frame.width(op.in);
    affine(at(op.in), op.inverse ? nullptr : frame.vector(op.signs), nullptr, width, at(op.out));
    for (int i = 0; i < width; i += op.block) frame.kernels.hadamard(at(op.out) + i, op.block);
    if (op.inverse) affine(at(op.out), frame.vector(op.signs), nullptr, width, at(op.out));
  }

  void operator()(const Turns& op) const {
    rope_turns(frame.program.ropes[op.table], frame.places[row].position, at(op.out));
  }

  void operator()(const Rope& op) const {
    const float* turns = at(frame.schedule.turns[op.table]);
    for (int i = 0; i < frame.width(op.in); i += op.head_size) {
      rope_head(frame.program.ropes[op.table], turns, at(op.in) + i, op.head_size, at(op.out) + i);
    }
  }

  void operator()(const CacheWrite& op) const {
    const PagedCache& cache = frame.program.caches[op.cache];
    const auto [position, sequence] = frame.places[row];
    const int32_t page = page_table(cache, *sequence)[position / kPageTokens];
    for (int head = 0; head < cache.kv_heads; ++head) {
      const int first = head * cache.head_size;
      frame.pages.kernels().write_head(at(op.keys) + first, op.values == kNone ? nullptr : at(op.values) + first,
                                       cache.head_size, position % kPageTokens, frame.pages.head(op.cache, head, page));
    }
  }

  void operator()(const Route& op) const {
    route(op.routing, at(op.logits), frame.width(op.logits), frame.vector(op.bias), frame.vector(op.expert_scales),
          at(op.out));
  }

  void operator()(const MixExperts& op) const {
    const int used = frame.width(op.routes) / 2;
    const int width = frame.width(op.out);
    std::fill_n(at(op.out), width, 0.0F);
    for (int i = 0; i < used; ++i) {
      const int rank = frame.routes.ranks[row * used + i];
      if (rank != kNone) add_scaled(frame.floats(op.results, rank), at(op.routes)[used + i], width, at(op.out));
    }
  }

  void operator()(const SelectRows& op) const {
    std::copy_n(frame.floats(op.in, frame.batch->output_rows[row]), frame.width(op.in), at(op.out));
  }

  void operator()(Choose /*op*/) const {
    frame.likeliest[row] = likeliest(at(frame.program.logits), frame.width(frame.program.logits));
  }
};

}  // namespace

void activate(const Kernels& kernels, const Activate& op, const float* in, int count, float* out) {
  if (in != out) std::copy_n(in, count, out);
  if (op.in_scale != 1) scale_and_shift(out, op.in_scale, nullptr, count);
  if (op.activation != Activation::kIdentity) kernels.gated(op.activation, out, nullptr, count, out);
  if (op.out_scale != 1) scale_and_shift(out, op.out_scale, nullptr, count);
}

void normalise(const Frame& frame, const Norm& op, int row, float* out) {
  for (int i = 0; i < frame.width(op.in); i += op.group) {
    rms_norm(frame.floats(op.in, row) + i, frame.vector(op.weight), op.group, op.epsilon, out + i);
  }
}

int count_tasks(const Frame& frame, const RowStage& stage) { return frame.count(stage.rows); }

void run_task(Frame& frame, const RowStage& stage, Task task) {
  for (const RowOp& op : stage.ops) std::visit(RowRunner{frame, task.index}, op);
}

}  // namespace onebit::cpu

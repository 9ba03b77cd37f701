// Row-wise ops, which read only their own token's row, and the final argmax. A task is a row, or an
// equal share of its columns when there are threads to spare.

#include <algorithm>

#include "backends/cpu/tasks/frame.h"
#include "backends/cpu/tasks/routing.h"
#include "backends/cpu/tasks/rows.h"

namespace onebit::cpu {
namespace {

struct RowRunner {
  Frame& frame;
  int row;
  int share;
  int shares;  // how many tasks split this row; see RowStage::slices
  float* work;

  float* at(BufferId id) const { return frame.floats(id, row); }
  int columns(ValueId id) const { return frame.width(id) / shares; }
  float* own(ValueId id) const { return at(id) + share * columns(id); }

  void operator()(const Embed& op) const {
    const Weight& table = frame.weights[op.table];
    const auto [position, sequence] = frame.places[row];
    int index = frame.batch->tokens[row];
    if (op.index == Embed::Index::kPosition) index = position;
    if (op.index == Embed::Index::kSegment)
      index = sequence->second_segment != 0 && position >= sequence->second_segment ? 1 : 0;
    table.read_row(std::min(index, static_cast<int>(table.source->rows) - 1), at(op.out));
  }

  void operator()(const Norm& op) const {
    normalise(frame, op, own(op.in), columns(op.in), own(op.out));
  }

  void operator()(const LayerNorm& op) const {
    standardise(at(op.in), frame.width(op.in), op.epsilon, at(op.out));
    affine(at(op.out), frame.vector(op.weight), frame.vector(op.bias), frame.width(op.in),
           at(op.out));
  }

  void operator()(const GatedActivation& op) const {
    frame.kernels.gated(op.activation, own(op.gate), own(op.up), columns(op.out), own(op.out));
  }

  void operator()(const Activate& op) const {
    activate(frame.kernels, op, own(op.in), columns(op.in), own(op.out));
  }

  void operator()(const Affine& op) const {
    affine(at(op.in), frame.vector(op.weight), frame.vector(op.bias), frame.width(op.in),
           at(op.out));
  }

  void operator()(const Add& op) const { add(at(op.a), at(op.b), frame.width(op.out), at(op.out)); }

  void operator()(const Copy& op) const {
    const float* sources[] = {at(op.a), op.b == kNone ? nullptr : at(op.b)};
    float* out = at(op.out);
    for (const Copy::Run& run : op.runs)
      out = std::copy_n(sources[run.source] + run.first, run.count, out);
  }

  void operator()(const Rotate& op) const {
    const int width = columns(op.in);
    const float* signs = op.signs == kNone ? nullptr : frame.vector(op.signs) + share * width;
    affine(own(op.in), op.inverse ? nullptr : signs, nullptr, width, own(op.out));
    for (int i = 0; i < width; i += op.block) frame.kernels.hadamard(own(op.out) + i, op.block);
    if (op.inverse) affine(own(op.out), signs, nullptr, width, own(op.out));
  }

  void operator()(const RopeCosSin& op) const {
    rope_cos_sin(frame.program.ropes[op.table], frame.places[row].position, at(op.out));
  }

  void operator()(const Rope& op) const {
    const float* cos_sin = at(frame.schedule.cos_sin[op.table]);
    for (int i = 0; i < columns(op.in); i += op.head_size) {
      rope_head(frame.program.ropes[op.table], cos_sin, own(op.in) + i, op.head_size,
                own(op.out) + i);
    }
  }

  void operator()(const CacheWrite& op) const {
    const KvCache& cache = frame.program.caches[op.cache];
    const auto [position, sequence] = frame.places[row];
    const int32_t page = page_table(cache, *sequence)[position / kPageTokens];
    const int first_head = cache.kv_heads * share / shares;
    const int end_head = cache.kv_heads * (share + 1) / shares;
    for (int head = first_head; head < end_head; ++head) {
      const int first = head * cache.head_size;
      frame.kernels.cache->write_head(frame.pages.format(op.cache), at(op.keys) + first,
                                      op.values == kNone ? nullptr : at(op.values) + first,
                                      position % kPageTokens,
                                      frame.pages.head(op.cache, head, page), work);
    }
  }

  void operator()(const Route& op) const {
    route(op.routing, at(op.logits), frame.width(op.logits), frame.vector(op.bias),
          frame.vector(op.expert_scales), at(op.out));
  }

  void operator()(const MixExperts& op) const {
    const int used = frame.width(op.routes) / 2;
    const int width = frame.width(op.out);
    std::fill_n(at(op.out), width, 0.0F);
    for (int i = 0; i < used; ++i) {
      const int rank = frame.routes.ranks[row * used + i];
      if (rank != kNone)
        add_scaled(frame.floats(op.results, rank), at(op.routes)[used + i], width, at(op.out));
    }
  }

  void operator()(const SelectRows& op) const {
    std::copy_n(frame.floats(op.in, frame.batch->output_rows[row]), frame.width(op.in), at(op.out));
  }
};

int count_shares(const Frame& frame, const RowStage& stage) {
  int shares = std::clamp(frame.threads / std::max(1, frame.count(stage.rows)), 1, stage.slices);
  while (stage.slices % shares != 0) --shares;
  return shares;
}

// Returns how many Argmax tasks split each row of logits.
int count_shares(const Frame& frame) {
  constexpr int kMinLogits = 128;
  return std::max(1, std::min(frame.threads / std::max(1, frame.count(Rows::kOutputs)),
                              frame.width(frame.program.logits) / kMinLogits));
}

}  // namespace

void activate(const Kernels& kernels, const Activate& op, const float* in, int count, float* out) {
  if (in != out) std::copy_n(in, count, out);
  if (op.in_scale != 1) scale_and_shift(out, op.in_scale, nullptr, count);
  if (op.activation != Activation::kIdentity)
    kernels.gated(op.activation, out, nullptr, count, out);
  if (op.out_scale != 1) scale_and_shift(out, op.out_scale, nullptr, count);
}

void normalise(const Frame& frame, const Norm& op, const float* in, int count, float* out) {
  for (int i = 0; i < count; i += op.group)
    rms_norm(in + i, frame.vector(op.weight), op.group, op.epsilon, out + i);
}

int count_tasks(const Frame& frame, const RowStage& stage) {
  if (stage.attention != kNone &&
      runs_row_ops(frame, std::get<AttentionStage>(frame.schedule.stages[stage.attention])))
    return 0;
  return frame.count(stage.rows) * count_shares(frame, stage);
}

void run_row(Frame& frame, const RowStage& stage, int row, int share, int shares, float* work) {
  for (const RowOp& op : stage.ops) std::visit(RowRunner{frame, row, share, shares, work}, op);
}

void run_task(Frame& frame, const RowStage& stage, Task task) {
  const int shares = count_shares(frame, stage);
  run_row(frame, stage, task.index / shares, task.index % shares, shares, task.workspace.floats);
}

// The argmax is split like the output matmul, so that each thread searches logits that are probably
// in its own cache.
int count_tasks(const Frame& frame, Argmax /*stage*/) {
  return frame.count(Rows::kOutputs) * count_shares(frame);
}

void run_task(Frame& frame, Argmax /*stage*/, Task task) {
  const int shares = count_shares(frame);
  const int64_t width = frame.width(frame.program.logits);
  const int row = task.index / shares;
  const int share = task.index % shares;
  const auto first = static_cast<int>(width * share / shares);
  const auto end = static_cast<int>(width * (share + 1) / shares);
  const int32_t found = argmax(frame.floats(frame.program.logits, row) + first, end - first);
  frame.argmax[task.index] = found < 0 ? found : first + found;
}

void finish_argmax(Frame& frame) {
  const int shares = count_shares(frame);
  for (int row = 0; row < frame.count(Rows::kOutputs); ++row) {
    const float* logits = frame.floats(frame.program.logits, row);
    const auto found = std::span(frame.argmax).subspan(static_cast<size_t>(row) * shares, shares);
    const bool broken = std::ranges::min(found) < 0;
    frame.argmax[row] =
        broken ? -1 : std::ranges::max(found, {}, [&](int32_t id) { return logits[id]; });
  }
}

}  // namespace onebit::cpu

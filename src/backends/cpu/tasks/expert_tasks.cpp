// Mixture-of-experts tasks. The phases are: sort the routes (pairs of a token and an expert) by
// expert, so that a step reads each expert once; scatter the quantized inputs into that order;
// multiply by the gate and up matrices; quantize the results; and multiply by the down matrix.

#include <algorithm>

#include "backends/cpu/tasks/frame.h"

namespace onebit::cpu {
namespace {

using Phase = ExpertStage::Phase;

int used(const Frame& frame, const ExpertStage& stage) { return frame.width(stage.op.routes) / 2; }
int rows_in(const Frame& frame, const ExpertStage& stage) {
  return frame.count(frame.program.values[stage.op.in].rows);
}

// Returns an upper bound on the number of groups, each of up to kTileTokens tokens routed to one
// expert. Tasks are counted before the router has run, and the surplus ones do nothing.
int max_groups(const Frame& frame, const ExpertStage& stage) {
  const int routes = rows_in(frame, stage) * used(frame, stage);
  return std::min(routes, stage.op.experts + routes / kTileTokens);
}

const Weight& first_matrix(const Frame& frame, const ExpertStage& stage) {
  return frame.weights[stage.phase == Phase::kUp ? stage.op.gate : stage.op.down];
}

int row_tiles(const Frame& frame, const ExpertStage& stage) {
  return ceil_div(first_matrix(frame, stage).part_rows, kTileRows);
}

void sort_routes(Frame& frame, const ExpertStage& stage) {
  SortedRoutes& sorted = frame.routes;
  const int each = used(frame, stage);
  const int routes = rows_in(frame, stage) * each;
  const auto expert_of = [&](int route) {
    const float* expert_ids = frame.floats(stage.op.routes, route / each);
    return static_cast<int>(expert_ids[route % each]);
  };
  sorted.starts.assign(stage.op.experts, 0);
  for (int route = 0; route < routes; ++route) {
    if (expert_of(route) < stage.op.experts) ++sorted.starts[expert_of(route)];
  }
  sorted.groups.clear();
  sorted.count = 0;
  for (int expert = 0; expert < stage.op.experts; ++expert) {
    const int count = std::exchange(sorted.starts[expert], sorted.count);
    for (int i = 0; i < count; i += kTileTokens)
      sorted.groups.push_back({expert, sorted.count + i, std::min(kTileTokens, count - i)});
    sorted.count += count;
  }
  for (int route = 0; route < routes; ++route) {
    const int expert = expert_of(route);
    sorted.ranks[route] = expert < stage.op.experts ? sorted.starts[expert]++ : kNone;
  }
}

// Starts reading uncached experts from disk, and reorders the token groups (one expert each) so
// that every thread has work meanwhile: they are dealt round-robin to the threads, cached experts
// first.
void fetch_experts(Frame& frame, const ExpertStage& stage) {
  SortedRoutes& sorted = frame.routes;
  sorted.experts.clear();
  for (const SortedRoutes::Group& group : sorted.groups) {
    if (sorted.experts.empty() || sorted.experts.back() != group.expert)
      sorted.experts.push_back(group.expert);
  }
  frame.streamed->fetch(stage.op, sorted.experts, sorted.entries);
  std::vector<SortedRoutes::Group> by_arrival;
  std::vector<SortedRoutes::Group> missing;
  for (SortedRoutes::Group group : sorted.groups) {
    const auto found = std::ranges::lower_bound(sorted.experts, group.expert);
    group.entry = sorted.entries[found - sorted.experts.begin()];
    (group.entry->ready ? by_arrival : missing).push_back(group);
  }
  by_arrival.insert(by_arrival.end(), missing.begin(), missing.end());
  sorted.groups.clear();
  for (int share = 0; share < frame.threads; ++share) {
    for (size_t i = share; i < by_arrival.size(); i += frame.threads)
      sorted.groups.push_back(by_arrival[i]);
  }
}

// Converts a token's activations to the matmul kernels' input formats once, and copies the result
// to the input row of each expert that the token is routed to.
void scatter_input(const Frame& frame, const ExpertStage& stage, int row) {
  const int* ranks = &frame.routes.ranks[row * used(frame, stage)];
  for (const PreparedInput& input : stage.inputs) {
    const uint8_t* prepared = nullptr;
    for (const int rank : std::span(ranks, used(frame, stage))) {
      if (rank == kNone) continue;
      uint8_t* place = frame.bytes(input.buffer, rank);
      if (prepared == nullptr) {
        input.format->prepare(frame.floats(stage.op.in, row), frame.width(stage.op.in), place);
        prepared = place;
      } else {
        std::copy_n(prepared, frame.stride(input.buffer), place);
      }
    }
  }
}

void multiply(const Frame& frame, const ExpertStage& stage, Task task) {
  const int tiles = row_tiles(frame, stage);
  const size_t index = task.index / tiles;
  if (index >= frame.routes.groups.size()) return;
  const SortedRoutes::Group& group = frame.routes.groups[index];
  const int first_row = task.index % tiles * kTileRows;
  const int rows = std::min(kTileRows, first_matrix(frame, stage).part_rows - first_row);
  float* sums = task.workspace.floats;
  float* work = sums + 2 * kTileSums;
  // An entry of the streamed-expert cache holds a single expert, so its index there is 0.
  const int expert = group.entry != nullptr ? 0 : group.expert;
  const auto matmul = [&](WeightId id, int part, const PreparedInput& input, float* out) {
    const uint8_t* panels = group.entry != nullptr
                                ? group.entry->wait() + offset_in_entry(frame.weights, stage.op, id)
                                : nullptr;
    frame.weights[id].multiply(
        {part, first_row, rows, panels},
        {frame.bytes(input.buffer, group.first), frame.stride(input.buffer), group.count}, 1,
        nullptr, out, work);
  };
  const Experts& op = stage.op;
  if (stage.phase == Phase::kDown) {
    matmul(op.down, expert, stage.inner_input, sums);
    for (int i = 0; i < group.count; ++i)
      std::copy_n(sums + i * kTileRows, rows,
                  frame.floats(stage.results, group.first + i) + first_row);
    return;
  }
  // With no separate up tensor, the gate tensor holds each expert's gate rows, then its up rows.
  const bool joined = op.up == kNone;
  const int gate_part = joined ? 2 * expert : expert;
  const int up_part = joined ? gate_part + 1 : expert;
  matmul(op.gate, gate_part, stage.inputs.front(), sums);
  matmul(joined ? op.gate : op.up, up_part, stage.inputs.back(), sums + kTileSums);
  for (int i = 0; i < group.count; ++i) {
    const float* gate = sums + i * kTileRows;
    frame.kernels.gated(op.activation, gate, gate + kTileSums, rows,
                        frame.floats(stage.inner, group.first + i) + first_row);
  }
}

}  // namespace

int count_tasks(const Frame& frame, const ExpertStage& stage) {
  const int rows = rows_in(frame, stage);
  switch (stage.phase) {
    case Phase::kSort: return std::min(rows, 1);
    case Phase::kScatter: return rows > 1 ? rows : 0;
    case Phase::kPrepareInner: return rows * used(frame, stage);
    case Phase::kUp:
    case Phase::kDown: break;
  }
  return max_groups(frame, stage) * row_tiles(frame, stage);
}

void run_task(Frame& frame, const ExpertStage& stage, Task task) {
  switch (stage.phase) {
    case Phase::kSort:
      sort_routes(frame, stage);
      if (frame.streamed != nullptr) fetch_experts(frame, stage);
      if (rows_in(frame, stage) == 1) scatter_input(frame, stage, 0);
      return;
    case Phase::kScatter: return scatter_input(frame, stage, task.index);
    case Phase::kPrepareInner:
      if (task.index >= frame.routes.count) return;
      return stage.inner_input.format->prepare(frame.floats(stage.inner, task.index),
                                               frame.weights[stage.op.gate].part_rows,
                                               frame.bytes(stage.inner_input.buffer, task.index));
    case Phase::kUp:
    case Phase::kDown: return multiply(frame, stage, task);
  }
}

}  // namespace onebit::cpu

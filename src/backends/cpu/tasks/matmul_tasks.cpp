// Tasks for matmuls (Linear) and per-head matmuls (HeadLinear): input preparation, tiling, fused
// epilogues and the prefetch plan.

#include <algorithm>

#include "backends/cpu/tasks/frame.h"
#include "backends/cpu/tasks/rows.h"

namespace onebit::cpu {
namespace {

template <class Place>
void prepare(const Frame& frame, const PrepareStage& stage, int row, float* work,
             const Place& destination) {
  if (stage.norm)
    normalise(frame, *stage.norm, frame.floats(stage.in, row), frame.width(stage.in), work);
  for (int input = 0; input < std::ssize(stage.prepared); ++input) {
    const InputFormat& format = *stage.prepared[input].format;
    auto* convert = format.prepare;
    if (format.block_tokens != 0) {
      const bool in_block = row < round_down(frame.count(stage.rows), format.block_tokens);
      convert = in_block ? format.prepare_in_block : format.prepare_left_over;
    }
    convert(stage.norm ? work : frame.floats(stage.in, row), frame.width(stage.in),
            destination(input));
  }
}

// Returns the weight rows in a task. Small tiles balance the threads in decode; large ones reuse
// the inputs more in prefill.
int tile_rows(const Frame& frame, const MatmulStage& stage) {
  return frame.count(stage.rows) > kMaxDecodeTokens ? kTileRows : kPanelRows;
}

int row_tiles(const Frame& frame, const MatmulStage& stage, int height) {
  int tiles = 0;
  for (const Matmul& matmul : stage.matmuls) tiles += ceil_div(frame.width(matmul.out), height);
  return tiles;
}

struct TilePlace {
  const Matmul* matmul;
  int first_row;
};

TilePlace find_tile(const Frame& frame, const MatmulStage& stage, int tile, int height) {
  for (const Matmul* matmul = stage.matmuls.data();; ++matmul) {
    if (tile * height < frame.width(matmul->out)) return {matmul, tile * height};
    tile -= ceil_div(frame.width(matmul->out), height);
  }
}

void store_sums(const Frame& frame, const Matmul& matmul, const float* sums, int token,
                int first_row, int rows) {
  float* out = frame.floats(matmul.out, token) + first_row;
  if (matmul.up) {
    frame.kernels.gated(matmul.activation, sums, sums + kTileSums, rows, out);
  } else if (matmul.residual != kNone) {
    add(frame.floats(matmul.residual, token) + first_row, sums, rows, out);
  } else if (matmul.activate) {
    activate(frame.kernels, *matmul.activate, sums, rows, out);
  } else {
    std::copy_n(sums, rows, out);
  }
}

}  // namespace

// A task converts one token to the matmuls' input formats. With a single token there are no tasks:
// each thread converts its own copy in the matmul stage, which is quicker than a barrier and a read
// from another core's cache.
int count_tasks(const Frame& frame, const PrepareStage& stage) {
  return frame.count(stage.rows) > 1 ? frame.count(stage.rows) : 0;
}

void run_task(Frame& frame, const PrepareStage& stage, Task task) {
  prepare(frame, stage, task.index, task.workspace.floats,
          [&](int input) { return frame.bytes(stage.prepared[input].buffer, task.index); });
}

// A task is one tile of weight rows by tokens. Consecutive tasks share their tokens, so that a
// thread's inputs stay in its cache.
int count_tasks(const Frame& frame, const MatmulStage& stage) {
  return row_tiles(frame, stage, tile_rows(frame, stage)) *
         ceil_div(frame.count(stage.rows), kTileTokens);
}

void run_task(Frame& frame, const MatmulStage& stage, Task task) {
  Workspace& workspace = task.workspace;
  const int height = tile_rows(frame, stage);
  const int tiles = row_tiles(frame, stage, height);
  const int token_tile = task.index / tiles;
  const int row_tile = task.index % tiles;
  const int first_token = token_tile * kTileTokens;
  const TilePlace place = find_tile(frame, stage, row_tile, height);
  const Matmul* matmul = place.matmul;
  const int first_row = place.first_row;
  const int rows = std::min(height, frame.width(matmul->out) - first_row);
  const int tokens = std::min(kTileTokens, frame.count(stage.rows) - first_token);

  const auto& inputs = std::get<PrepareStage>(frame.schedule.stages[task.stage - 1]);
  const auto stride_of = [&](int input) { return frame.stride(inputs.prepared[input].buffer); };
  const auto input_of = [&](int input) {
    if (frame.count(stage.rows) > 1) return frame.bytes(inputs.prepared[input].buffer, first_token);
    uint8_t* own = workspace.prepared;
    for (int earlier = 0; earlier < input; ++earlier) own += stride_of(earlier);
    return own;
  };
  if (frame.count(stage.rows) == 1 &&
      std::exchange(workspace.prepared_for, task.stage) != task.stage) {
    prepare(frame, inputs, 0, workspace.floats, input_of);
  }

  const auto multiply = [&](const Projection& projection, float* sums) {
    const Linear& op = projection.linear;
    const Weight& weight = frame.weights[op.weight];
    Weight::RowRange range{0, first_row, rows};
    if (frame.count(stage.rows) == 1)
      range.ahead =
          workspace.prefetcher->range_for(task.stage, task.index, weight.panel(first_row).data());
    weight.multiply(range, {input_of(projection.input), stride_of(projection.input), tokens},
                    op.scale, frame.vector(op.bias), sums, workspace.floats + 2 * kTileSums);
  };
  multiply(matmul->main, workspace.floats);
  if (matmul->up) multiply(*matmul->up, workspace.floats + kTileSums);
  for (int token = 0; token < tokens; ++token) {
    store_sums(frame, *matmul, workspace.floats + token * kTileRows, first_token + token, first_row,
               rows);
  }
}

Prefetcher plan_prefetch(const Frame& frame, int thread) {
  Prefetcher prefetcher;
  for (const Stage& each : frame.schedule.stages) {
    prefetcher.add_stage();
    const auto* stage = std::get_if<MatmulStage>(&each);
    if (stage == nullptr) continue;
    const auto [first, count] =
        ThreadPool::share(row_tiles(frame, *stage, kPanelRows), thread, frame.threads);
    for (int task = first; task < first + count; ++task) {
      const TilePlace place = find_tile(frame, *stage, task, kPanelRows);
      const auto add = [&](const Projection& projection) {
        const std::span<const uint8_t> panel =
            frame.weights[projection.linear.weight].panel(place.first_row);
        prefetcher.add_panel(task, panel.data(), panel.size());
      };
      add(place.matmul->main);
      if (place.matmul->up) add(*place.matmul->up);
    }
  }
  return prefetcher;
}

// A task is one head for up to kHeadTokens tokens, and converts its own inputs to the kernel's
// format.
int count_tasks(const Frame& frame, const HeadLinear& op) {
  return op.heads * ceil_div(frame.count(frame.program.values[op.in].rows), kHeadTokens);
}

void run_task(Frame& frame, const HeadLinear& op, Task task) {
  const Weight& weight = frame.weights[op.weight];
  const InputFormat& format = *weight.kernel->input_format(frame.weights.has_twos());
  const int head = task.index % op.heads;
  const int first_token = task.index / op.heads * kHeadTokens;
  const int step_tokens = frame.count(frame.program.values[op.in].rows);
  const int tokens = std::min(kHeadTokens, step_tokens - first_token);
  const int columns = frame.width(op.in) / op.heads;
  const size_t stride = padded_stride(format.bytes(columns));
  for (int token = 0; token < tokens; ++token) {
    format.prepare(frame.floats(op.in, first_token + token) + head * columns, columns,
                   task.workspace.prepared + token * stride);
  }
  float* sums = task.workspace.floats;
  for (int row = 0; row < weight.part_rows; row += kTileRows) {
    const int rows = std::min(kTileRows, weight.part_rows - row);
    weight.multiply({head, row, rows}, {task.workspace.prepared, stride, tokens}, 1, nullptr, sums,
                    sums + 2 * kTileSums);
    for (int token = 0; token < tokens; ++token) {
      float* head_out = frame.floats(op.out, first_token + token) + head * weight.part_rows;
      std::copy_n(sums + token * kTileRows, rows, head_out + row);
    }
  }
}

}  // namespace onebit::cpu

// Products with whole matrices, and with one matrix for each head.

#include <algorithm>

#include "backends/cpu/frame.h"
#include "backends/cpu/rows.h"

namespace onebit::cpu {
namespace {

template <class Place>
void prepare(const Frame& frame, const PrepareStage& stage, int row, float* work,
             const Place& place_of_form) {
  if (stage.norm)
    normalise(frame, *stage.norm, frame.floats(stage.in, row), frame.width(stage.in), work);
  for (int form = 0; form < std::ssize(stage.forms); ++form) {
    stage.forms[form].format->prepare(stage.norm ? work : frame.floats(stage.in, row),
                                      frame.width(stage.in), place_of_form(form));
  }
}

// Small tiles end a stage evenly; large ones reuse the inputs more.
int tile_rows(const Frame& frame, const ProductStage& stage) {
  return frame.count(stage.rows) > kMaxTokensForStrips ? kTileRows : kStripRows;
}

int row_tiles(const Frame& frame, const ProductStage& stage, int height) {
  int tiles = 0;
  for (const Product& product : stage.products) tiles += ceil_div(frame.width(product.out), height);
  return tiles;
}

struct TilePlace {
  const Product* product;
  int first_row;
};

TilePlace find_tile(const Frame& frame, const ProductStage& stage, int tile, int height) {
  for (const Product* product = stage.products.data();; ++product) {
    if (tile * height < frame.width(product->out)) return {product, tile * height};
    tile -= ceil_div(frame.width(product->out), height);
  }
}

void store_sums(const Frame& frame, const Product& product, const float* sums, int token,
                int first_row, int rows) {
  float* out = frame.floats(product.out, token) + first_row;
  if (product.up) {
    frame.kernels.gated(product.activation, sums, sums + kTileSums, rows, out);
  } else if (product.residual != kNone) {
    add(frame.floats(product.residual, token) + first_row, sums, rows, out);
  } else if (product.activate) {
    activate(frame.kernels, *product.activate, sums, rows, out);
  } else {
    std::copy_n(sums, rows, out);
  }
}

}  // namespace

// A task is a row. A single row is prepared by each thread for itself instead, which is quicker
// than waiting for one to do it and then fetching the result from that core's cache.
int count_tasks(const Frame& frame, const PrepareStage& stage) {
  return frame.count(stage.rows) > 1 ? frame.count(stage.rows) : 0;
}

void run_task(Frame& frame, const PrepareStage& stage, Task task) {
  prepare(frame, stage, task.index, task.workspace.floats,
          [&](int form) { return frame.bytes(stage.forms[form].buffer, task.index); });
}

// A task is a tile. The matrices' rows run fastest, so that a thread keeps its tokens in its cache.
int count_tasks(const Frame& frame, const ProductStage& stage) {
  return row_tiles(frame, stage, tile_rows(frame, stage)) *
         ceil_div(frame.count(stage.rows), kTileTokens);
}

void run_task(Frame& frame, const ProductStage& stage, Task task) {
  Workspace& workspace = task.workspace;
  const int height = tile_rows(frame, stage);
  const int tiles = row_tiles(frame, stage, height);
  const int first_token = task.index / tiles * kTileTokens;
  const TilePlace place = find_tile(frame, stage, task.index % tiles, height);
  const Product* product = place.product;
  const int first_row = place.first_row;
  const int rows = std::min(height, frame.width(product->out) - first_row);
  const int tokens = std::min(kTileTokens, frame.count(stage.rows) - first_token);

  const auto& inputs = std::get<PrepareStage>(frame.schedule.stages[task.stage - 1]);
  const auto stride_of = [&](int form) { return frame.stride(inputs.forms[form].buffer); };
  const auto input_of = [&](int form) {
    if (frame.count(stage.rows) > 1) return frame.bytes(inputs.forms[form].buffer, first_token);
    uint8_t* own = workspace.prepared;
    for (int earlier = 0; earlier < form; ++earlier) own += stride_of(earlier);
    return own;
  };
  if (frame.count(stage.rows) == 1 &&
      std::exchange(workspace.prepared_for, task.stage) != task.stage) {
    prepare(frame, inputs, 0, workspace.floats, input_of);
  }

  const auto multiply = [&](const Factor& factor, float* sums) {
    const Linear& op = factor.linear;
    const Weight& weight = frame.weights[op.weight];
    Weight::RowRange range{0, first_row, rows};
    if (frame.count(stage.rows) == 1)
      range.ahead =
          workspace.lookahead->during(task.stage, task.index, weight.strip(first_row).data());
    weight.multiply(range, {input_of(factor.form), stride_of(factor.form), tokens}, op.scale,
                    frame.vector(op.bias), sums, workspace.floats + 2 * kTileSums);
  };
  multiply(product->main, workspace.floats);
  if (product->up) multiply(*product->up, workspace.floats + kTileSums);
  for (int token = 0; token < tokens; ++token) {
    store_sums(frame, *product, workspace.floats + token * kTileRows, first_token + token,
               first_row, rows);
  }
}

Lookahead plan_lookahead(const Frame& frame, int thread) {
  Lookahead lookahead;
  for (const Stage& each : frame.schedule.stages) {
    lookahead.add_stage();
    const auto* stage = std::get_if<ProductStage>(&each);
    if (stage == nullptr) continue;
    const auto [first, count] =
        ThreadPool::share(row_tiles(frame, *stage, kStripRows), thread, frame.threads);
    for (int task = first; task < first + count; ++task) {
      const TilePlace place = find_tile(frame, *stage, task, kStripRows);
      const auto add = [&](const Factor& factor) {
        const std::span<const uint8_t> strip =
            frame.weights[factor.linear.weight].strip(place.first_row);
        lookahead.add_strip(task, strip.data(), strip.size());
      };
      add(place.product->main);
      if (place.product->up) add(*place.product->up);
    }
  }
  return lookahead;
}

// A task is one head of a few tokens, and prepares its own inputs.
int count_tasks(const Frame& frame, const HeadLinear& op) {
  return op.heads * ceil_div(frame.count(frame.program.values[op.in].rows), kHeadTokens);
}

void run_task(Frame& frame, const HeadLinear& op, Task task) {
  const Weight& weight = frame.weights[op.weight];
  const InputFormat& format = *weight.kernel->input_format(frame.weights.has_twos());
  const int head = task.index % op.heads;
  const int first_token = task.index / op.heads * kHeadTokens;
  const int tokens =
      std::min(kHeadTokens, frame.count(frame.program.values[op.in].rows) - first_token);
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
      std::copy_n(sums + token * kTileRows, rows,
                  frame.floats(op.out, first_token + token) + head * weight.part_rows + row);
    }
  }
}

}  // namespace onebit::cpu

// Products with whole matrices, and with one matrix for each head.

#include <algorithm>

#include "cpu/frame.h"
#include "cpu/rows.h"

namespace onebit::cpu {
namespace {

template <class Place>
void prepare(const Frame& frame, const PrepareStage& stage, int row, float* work, const Place& place_of_form) {
  if (stage.norm) normalise(frame, *stage.norm, row, work);
  for (int form = 0; form < std::ssize(stage.forms); ++form) {
    stage.forms[form].format->prepare(stage.norm ? work : frame.floats(stage.in, row), frame.width(stage.in),
                                      place_of_form(form));
  }
}

// Small tiles end a stage evenly; large ones reuse the inputs more.
int tile_rows(const Frame& frame, const ProductStage& stage) {
  return frame.count(stage.rows) > 4 ? kTileRows : kStripRows;
}

int row_tiles(const Frame& frame, const ProductStage& stage, const Product& product) {
  return ceil_div(frame.width(product.out), tile_rows(frame, stage));
}

int row_tiles(const Frame& frame, const ProductStage& stage) {
  int tiles = 0;
  for (const Product& product : stage.products) tiles += row_tiles(frame, stage, product);
  return tiles;
}

void store_sums(const Frame& frame, const Product& product, const float* sums, int token, int first_row, int rows) {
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

// A task is a row. A single row is prepared by each thread for itself instead, which is quicker than waiting for one to
// do it and then fetching the result from that core's cache.
int count_tasks(const Frame& frame, const PrepareStage& stage) {
  return frame.count(stage.rows) > 1 ? frame.count(stage.rows) : 0;
}

void run_task(Frame& frame, const PrepareStage& stage, Task task) {
  prepare(frame, stage, task.index, task.workspace.floats,
          [&](int form) { return frame.bytes(stage.forms[form].buffer, task.index); });
}

// A task is a tile. The matrices' rows run fastest, so that a thread keeps its tokens in its cache.
int count_tasks(const Frame& frame, const ProductStage& stage) {
  return row_tiles(frame, stage) * ceil_div(frame.count(stage.rows), kTileTokens);
}

void run_task(Frame& frame, const ProductStage& stage, Task task) {
  Workspace& workspace = task.workspace;
  const int tiles = row_tiles(frame, stage);
  const int first_token = task.index / tiles * kTileTokens;
  const Product* product = stage.products.data();
  int tile = task.index % tiles;
  while (tile >= row_tiles(frame, stage, *product)) tile -= row_tiles(frame, stage, *product++);
  const int first_row = tile * tile_rows(frame, stage);
  const int rows = std::min(tile_rows(frame, stage), frame.width(product->out) - first_row);
  const int tokens = std::min(kTileTokens, frame.count(stage.rows) - first_token);

  const auto& inputs = std::get<PrepareStage>(frame.schedule.stages[task.stage - 1]);
  const auto stride_of = [&](int form) { return frame.stride(inputs.forms[form].buffer); };
  const auto input_of = [&](int form) {
    if (frame.count(stage.rows) > 1) return frame.bytes(inputs.forms[form].buffer, first_token);
    uint8_t* place = workspace.prepared;
    for (int earlier = 0; earlier < form; ++earlier) place += stride_of(earlier);
    return place;
  };
  if (frame.count(stage.rows) == 1 && std::exchange(workspace.prepared_for, task.stage) != task.stage) {
    prepare(frame, inputs, 0, workspace.floats, input_of);
  }

  const auto multiply = [&](const Factor& factor, float* sums) {
    const Linear& op = factor.linear;
    frame.weights[op.weight].multiply({0, first_row, rows}, {input_of(factor.form), stride_of(factor.form), tokens},
                                      op.scale, frame.vector(op.bias), sums, workspace.floats + 2 * kTileSums);
  };
  multiply(product->main, workspace.floats);
  if (product->up) multiply(*product->up, workspace.floats + kTileSums);
  for (int token = 0; token < tokens; ++token) {
    store_sums(frame, *product, workspace.floats + token * kTileRows, first_token + token, first_row, rows);
  }
}

bool fetch_ahead(const Frame& frame, int stage, int thread, Workspace& workspace) {
  constexpr size_t kPieceBytes = 512;
  constexpr size_t kMostBytes = 256 << 10;  // a part of the second-level cache
  const ProductStage* next = nullptr;
  while (next == nullptr && ++stage < std::ssize(frame.schedule.stages)) {
    next = std::get_if<ProductStage>(&frame.schedule.stages[stage]);
  }
  if (next == nullptr || tile_rows(frame, *next) != kStripRows) return false;
  if (std::exchange(workspace.fetching_for, stage) != stage) workspace.fetched = 0;

  const int tasks = count_tasks(frame, *next);
  int tile = tasks * thread / frame.threads;  // the first of the thread's share
  const int share = tasks * (thread + 1) / frame.threads - tile;
  if (share == 0) return false;
  const Product* product = next->products.data();
  while (tile >= row_tiles(frame, *next, *product)) tile -= row_tiles(frame, *next, *product++);
  const auto fetch = [&](const Factor& factor) {
    const Weight& weight = frame.weights[factor.linear.weight];
    const size_t bytes = std::min(share, row_tiles(frame, *next, *product) - tile) * weight.strip_bytes;
    if (workspace.fetched >= std::min(bytes, kMostBytes)) return false;
    const uint8_t* from = weight.strips + tile * weight.strip_bytes + workspace.fetched;
    for (size_t line = 0; line < kPieceBytes; line += 64) __builtin_prefetch(from + line, 0, 2);
    return true;
  };
  const bool more = fetch(product->main) && (!product->up || fetch(*product->up));
  workspace.fetched += kPieceBytes;
  return more;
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
  const int tokens = std::min(kHeadTokens, frame.count(frame.program.values[op.in].rows) - first_token);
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

// Turns matmul and expert stages into tasks of the resident kernel.

#include <algorithm>

#include "backends/gpu/plan/resident_tasks.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

// A task for a whole matrix, before it is divided between blocks.
struct Matvec : MatvecTask {
  Layout layout;
};

// A task for all the rows of a weight matrix or, if it is a stack of `parts`, of its first part.
Matvec whole_matrix(TaskList& to, WeightId weight, int parts, const Input& input, float* out) {
  const Matrix& matrix = to.matrix(weight);
  const Layout layout = layout_of(matrix.type);
  const auto columns = static_cast<int>(matrix.columns);
  const uint8_t* tiles = to.loaded.weights + to.placement.matrix(weight, parts).tiles;
  const int tile_bytes = format_of(layout).tile_bytes(columns);
  const float scale = to.loaded.tensor_scales[weight];
  // Codebooks are faster from shared memory, where only the launch chain has room for them.
  to.require(columns % 4 == 0 && !is_codebook(layout));
  return {{.tiles = {tiles, tiles + tile_bytes},
           .in = input.floats.data,
           .norm = input.norm,
           .out = out,
           .scales = {scale, scale},

           .chunk_bytes = format_of(layout).chunk_bytes(),
           .pair_bytes = 2 * tile_bytes,
           .rows = static_cast<int>(matrix.rows / parts),
           .columns = columns,
           .part_chunks = ceil_div(columns, kChunkColumns),
           .chunks = ceil_div(columns, kChunkColumns)},
          layout};
}

Matvec whole_linear(TaskList& to, const Linear& linear, const Input& input) {
  Matvec task = whole_matrix(to, linear.weight, 1, input, to.mailbox(linear.out));
  task.biases[0] = to.vector(linear.bias);
  task.scales[0] *= linear.scale;
  return task;
}

Matvec gated(Matvec gate, const MatvecTask& up, Activation activation, float* out) {
  gate.tiles[1] = up.tiles[0];
  gate.biases[1] = up.biases[0];
  gate.scales[1] = up.scales[0];
  gate.pair_bytes /= 2;
  gate.combine = combine_of(activation);
  gate.out = out;
  return gate;
}

// The chunks of a tile in one piece of the ring, which may take up to half of it.
int span_for(const MatvecTask& task, int ring_bytes) {
  const int chunk_bytes = std::min(2, task.tile_count) * task.chunk_bytes;
  int most = std::min(ring_bytes / 2 / chunk_bytes, kBatchChunks * kWorkerWarps);
  // Where it can, each warp gets equally many chunks and the ring holds more than two pieces.
  if (const int roomy = std::min(most, ring_bytes * 2 / 5 / chunk_bytes); roomy >= kWorkerWarps)
    most = round_down(roomy, kWorkerWarps);
  if (task.chunks == task.part_chunks) return most;
  // A piece is copied in equal runs, one for each lane, and no run may cross from one expert to the
  // next.
  if (most >= task.part_chunks)
    return std::min(most / task.part_chunks, kLanes / 2) * task.part_chunks;
  while (task.part_chunks % most != 0) --most;
  return most;
}

// The task for `count` tiles of output rows of a whole matrix, from tile `first` on.
MatvecTask some_tiles(MatvecTask task, int first, int count, int ring_bytes) {
  const bool has_up = is_gated(task.combine);
  const int row = first * kTileRows;
  for (const uint8_t*& tiles : task.tiles)
    tiles += static_cast<size_t>(first) * (task.pair_bytes / (has_up ? 1 : 2));
  for (const float** each : {&task.biases[0], &task.biases[1], &task.residual}) {
    if (*each != nullptr) *each += row;
  }
  task.out += row;
  task.rows = std::min(task.rows - row, count * kTileRows);
  task.tile_count = has_up ? 2 * count : count;
  task.span = span_for(task, ring_bytes);
  return task;
}

// Divides the rows of matrices that run at the same time between the blocks. Calls `on_block` for
// each block before it gets a task.
template <class OnBlock>
void distribute(TaskList& to, const std::vector<Matvec>& matrices, OnBlock on_block) {
  const auto tiles_of = [](const MatvecTask& task) { return ceil_div(task.rows, kTileRows); };
  const auto shares = [&](int each) {
    int count = 0;
    for (const Matvec& matrix : matrices) count += ceil_div(tiles_of(matrix), each);
    return count;
  };
  int each = 1;
  while (shares(each) > round_up(static_cast<int>(matrices.size()), to.blocks)) ++each;
  // One tile of 1-bit weights takes as long as a pair, so fewer blocks may as well do the work.
  if (matrices[0].layout == Layout::kBit1 && !is_gated(matrices[0].combine))
    each = round_up(each, 2);
  int share = 0;
  for (const Matvec& matrix : matrices) {
    const int task_tiles = is_gated(matrix.combine) ? kMaxTaskPairs : 2 * kMaxTaskPairs;
    for (int begin = 0; begin < tiles_of(matrix); begin += each, ++share) {
      const int end = std::min(begin + each, tiles_of(matrix));
      on_block(share % to.blocks);
      for (int first = begin; first < end; first += task_tiles) {
        MatvecTask task =
            some_tiles(matrix, first, std::min(task_tiles, end - first), to.ring_bytes);

        to.work_bytes = std::max(to.work_bytes,
                                 kTaskInputBytes + ceil_div(task.tile_count, 2) * kTaskPairBytes);
        to.add_task(share % to.blocks, TaskKind::kMatvec, task, task.out,
                    static_cast<int>(matrix.layout));
      }
    }
  }
}

void distribute(TaskList& to, const std::vector<Matvec>& matrices) {
  distribute(to, matrices, [](int) {});
}

Input normed_input(const TaskList& to, const MatmulInput& input) {
  return {to.floats(input.in), to.width(input.in), to.norm_weights(input.norm)};
}

// A rotation is done once, by a few blocks. A norm without one is left to each reader.
Input prepared_input(TaskList& to, const MatmulInput& given) {
  Input input = normed_input(to, given);
  if (!given.rotate) return input;
  input.rotation = {to.vector(given.rotate->signs), given.rotate->block};
  float* rotated = to.new_mailbox(input.columns);
  add_rotation(to, input, false, rotated);
  return {{rotated}, input.columns};
}

void add_skinny_tasks(TaskList& to, const MatmulStage& matmul) {
  const SkinnyArgs args = skinny_args(to, matmul);
  const int columns = args.input.columns;
  if (!to.require(columns <= kMaxHeldColumns && 2 * 4 * columns <= to.ring_bytes)) return;
  int rows = 0;
  for (const SkinnyMatrix& matrix : args.matrices) rows += matrix.rows;
  const int each = std::min(ceil_div(rows, to.blocks), kMaxSkinnyRows);
  int share = 0;
  for (const SkinnyMatrix& matrix : args.matrices) {
    for (int first = 0; first < matrix.rows; first += each) {
      const SkinnyMatrix own{matrix.weights + static_cast<size_t>(first) * columns,
                             matrix.bias != nullptr ? matrix.bias + first : nullptr,
                             std::min(each, matrix.rows - first),
                             matrix.scale,
                             {matrix.out.data + first}};
      to.add_task(share++ % to.blocks, TaskKind::kSkinny, SkinnyTask{args.input, own},
                  own.out.data);
    }
  }
}

}  // namespace

void add_tasks(TaskList& to, const MatmulStage& matmul) {
  const Input input = matmul.linears.empty() ? Input{} : prepared_input(to, matmul.input);
  if (!matmul.skinny.empty()) add_skinny_tasks(to, matmul);
  if (matmul.linears.empty()) return;
  std::vector<Matvec> matrices;
  matrices.reserve(matmul.linears.size());
  for (const Linear& linear : matmul.linears) matrices.push_back(whole_linear(to, linear, input));
  if (matmul.gated) {
    matrices = {
        gated(matrices[0], matrices[1], matmul.gated->activation, to.mailbox(matmul.gated->out))};
  } else if (matmul.sum != kNone) {
    matrices[0].residual = to.mailbox(matmul.residual);
    matrices[0].out = to.mailbox(matmul.sum);
  }
  distribute(to, matrices);
}

// The routing weights are applied to the experts' inner activations. Laid end to end, those are
// then the input of one matvec, whose columns come from each chosen expert's down matrix in turn.
void add_tasks(TaskList& to, const MoeStage& moe) {
  const Experts& op = moe.experts;
  const bool joined = op.up == kNone;  // each expert's gate is followed by its up
  const WeightId up_weight = joined ? op.gate : op.up;
  const auto inner_width = static_cast<int>(to.matrix(op.down).columns);
  if (!to.require(to.route && to.route->out == op.routes && inner_width % kChunkColumns == 0 &&
                  can_fuse_gate(op.activation, to.matrix(op.gate), to.matrix(up_weight)))) {
    return;
  }
  const RouteTask route{to.args_for<RouteArgs>(Op{*to.route}), op.experts};
  std::vector<bool> has_route(to.blocks);
  const auto add_route = [&](int block) {
    if (!has_route[block]) to.add_task(block, TaskKind::kRoute, route, nullptr);
    has_route[block] = true;
  };

  const int used = route.route.used;
  const int parts = joined ? 2 * op.experts : op.experts;
  const size_t part_bytes = to.placement.matrix(op.gate, parts).part_bytes;
  const Input input = prepared_input(to, moe.input);
  float* inner = to.new_mailbox(static_cast<size_t>(used) * inner_width);
  Matvec up = whole_matrix(to, up_weight, parts, input, nullptr);
  if (joined) up.tiles[0] += part_bytes;
  std::vector<Matvec> matrices(
      used, gated(whole_matrix(to, op.gate, parts, input, nullptr), up, op.activation, inner));
  for (int i = 0; i < used; ++i) {
    matrices[i].expert_bytes = joined ? 2 * part_bytes : part_bytes;
    matrices[i].out += static_cast<size_t>(i) * inner_width;
    matrices[i].first_route = i;
    matrices[i].weighted = true;
  }
  distribute(to, matrices, add_route);

  Matvec down = whole_matrix(to, op.down, op.experts, {{inner}}, to.mailbox(moe.out));
  down.expert_bytes = to.placement.matrix(op.down, op.experts).part_bytes;
  down.residual = to.mailbox(moe.residual);
  down.columns *= used;
  down.chunks *= used;
  distribute(to, {down}, add_route);
}

void add_tasks(TaskList& to, const HeadLinear& op) {
  const Matvec first =
      whole_matrix(to, op.weight, op.heads, {to.floats(op.in)}, to.mailbox(op.out));
  const size_t part_bytes = to.placement.matrix(op.weight, op.heads).part_bytes;
  std::vector<Matvec> heads(op.heads, first);
  for (size_t h = 0; h < heads.size(); ++h) {
    for (const uint8_t*& tiles : heads[h].tiles) tiles += h * part_bytes;
    heads[h].in += h * first.columns;
    heads[h].out += h * first.rows;
  }
  distribute(to, heads);
}

}  // namespace onebit::gpu

// Splits attention into tasks. A task is one AttentionTile: a few queries of one sequence that
// share a KV head.

#include <algorithm>

#include "backends/cpu/tasks/frame.h"

namespace onebit::cpu {
namespace {

int group_size(const Frame& frame, const Attention& op) {
  return op.heads / frame.program.caches[op.cache].kv_heads;
}

// Returns how many queries each task takes: kMaxQueries, or fewer if that would leave threads idle.
int tile_queries(const Frame& frame, const Attention& op) {
  return std::clamp(frame.count(Rows::kTokens) * op.heads / frame.threads, 1,
                    AttentionTile::kMaxQueries);
}

int query_tiles(const Frame& frame, const Attention& op, const Batch::Sequence& sequence) {
  return ceil_div(sequence.rows * group_size(frame, op), tile_queries(frame, op));
}

}  // namespace

int count_tasks(const Frame& frame, const Attention& op) {
  int tiles = 0;
  for (const Batch::Sequence& sequence : frame.batch->sequences)
    tiles += query_tiles(frame, op, sequence);
  return tiles * frame.program.caches[op.cache].kv_heads;
}

void run_task(Frame& frame, const Attention& op, Task task) {
  const KvCache& cache = frame.program.caches[op.cache];
  const Batch::Sequence* sequence = frame.batch->sequences.data();
  int index = task.index;
  int tiles = query_tiles(frame, op, *sequence);
  while (index >= tiles * cache.kv_heads) {  // find the task's sequence
    index -= tiles * cache.kv_heads;
    tiles = query_tiles(frame, op, *++sequence);
  }
  // The queries of a KV head are numbered [row][query head in the group].
  const int kv_head = index / tiles;
  const int group = group_size(frame, op);
  const int tile_size = tile_queries(frame, op);
  const int first = index % tiles * tile_size;
  const int queries_left = sequence->rows * group - first;

  AttentionTile tile{.count = std::min(tile_size, queries_left),
                     .head_size = cache.head_size,
                     .latent = cache.latent,
                     .scale = op.scale,
                     .soft_cap = op.soft_cap,
                     .head = frame.pages.head(op.cache, kv_head, 0),
                     .page_stride = frame.pages.page_stride(op.cache),
                     .pages = page_table(cache, *sequence).data(),
                     .work = task.workspace.floats};
  for (int i = 0; i < tile.count; ++i) {
    const int query = first + i;
    const int row = sequence->first_row + query / group;
    const int head = kv_head * group + query % group;
    tile.queries[i] = frame.floats(op.queries, row) + head * cache.head_size;
    tile.outputs[i] = frame.floats(op.out, row) + head * cache.value_size();
    tile.ends[i] =
        op.causal ? frame.places[row].position + 1 : sequence->first_position + sequence->rows;
    tile.starts[i] = cache.window != 0 ? std::max(0, tile.ends[i] - cache.window) : 0;
  }
  frame.pages.kernels().attend(tile);
}

}  // namespace onebit::cpu

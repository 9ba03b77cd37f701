// Splits attention into tasks. A task is one AttentionTile: queries of one sequence that share a KV
// head, numbered [row][query head in the group]. Large tiles read the KV cache fewer times. If they
// are too few for the threads, as in decode, a task takes one block of a tile's context, and a
// second stage merges each query's blocks. Otherwise a decode task has all of a KV head's queries,
// and first runs that head's part of the stage before (RoPE and the cache write), to save a
// barrier.

#include <algorithm>

#include "backends/cpu/tasks/frame.h"

namespace onebit::cpu {
namespace {

constexpr int kTasksPerThread = 4;  // enough for stealing to even out the threads
constexpr int kMinSplitBlocks = 3;

// The division of one step's attention.
class Division {
 public:
  Division(const Frame& frame, const AttentionStage& stage)
      : frame_(frame),
        op_(stage.op),
        cache_(frame.program.caches[op_.cache]),
        group_(op_.heads / cache_.kv_heads),
        partial_floats_(AttentionTile::partial_floats(cache_.value_size())) {
    const int ample = frame.kernels.attention->ample_queries;
    const int each_thread = ceil_div(frame.count(Rows::kTokens) * op_.heads, frame.threads);
    int tiles = 0;
    int most_blocks = 0;
    size_t floats = 0;
    for (const Batch::Sequence& sequence : frame.batch->sequences) {
      tiles += tiles_of(sequence) * cache_.kv_heads;
      most_blocks = std::max(most_blocks, blocks_of(sequence).count);
      floats += partials_of(sequence);
    }
    splits_ = stage.partials != kNone && frame.threads > 1 && most_blocks >= kMinSplitBlocks &&
              tiles < 2 * kTasksPerThread * frame.threads &&
              each_thread < kTasksPerThread * AttentionTile::kMaxQueries / 2 &&
              sizeof(float) * floats <= stage.partial_bytes;
    if (splits_) partials_ = frame.floats(stage.partials, 0);
    if (!splits_ && frame.threads > 1) {
      // Reading a KV head takes as long as a few queries' arithmetic, so those stay together.
      constexpr int kFewQueries = 4;
      const int least = std::max(std::min(group_, kFewQueries), std::min(each_thread, ample / 2));
      tile_size_ = std::max(least, std::min(each_thread / kTasksPerThread, ample));
      if (tile_size_ > 24) tile_size_ -= tile_size_ % 16;
    }
    runs_row_ops_ = stage.after_rows && !splits_ && tile_size_ >= group_ &&
                    frame.count(Rows::kTokens) == std::ssize(frame.batch->sequences);
  }

  bool runs_row_ops() const { return runs_row_ops_; }

  int count(bool merging) const {
    int tasks = 0;
    for (const Batch::Sequence& sequence : frame_.batch->sequences)
      tasks += tasks_of(sequence, merging);
    return tasks;
  }

  void run(Frame& frame, bool merging, Task task) const {
    const Batch::Sequence* sequence = frame_.batch->sequences.data();
    float* partials = partials_;
    int index = task.index;
    for (; index >= tasks_of(*sequence, merging); ++sequence) {
      index -= tasks_of(*sequence, merging);
      if (splits_) partials += partials_of(*sequence);
    }
    if (runs_row_ops_) {
      run_row(frame, std::get<RowStage>(frame.schedule.stages[task.stage - 1]), sequence->first_row,
              index, cache_.kv_heads, task.workspace.floats);
    }
    merging ? merge(*sequence, index, partials)
            : attend(*sequence, index, partials, task.workspace);
  }

 private:
  struct Blocks {
    int first;
    int count;
  };

  int queries_of(const Batch::Sequence& sequence) const { return sequence.rows * group_; }
  int tiles_of(const Batch::Sequence& sequence) const {
    return ceil_div(queries_of(sequence), tile_size_);
  }
  int end_of(const Batch::Sequence& sequence, int row) const {
    return sequence.first_position + (op_.causal ? row + 1 : sequence.rows);
  }
  int start_for(int end) const { return cache_.window != 0 ? std::max(0, end - cache_.window) : 0; }
  static Blocks blocks_between(int start, int end) {
    const int first = start / AttentionTile::kBlockTokens;
    return {first, ceil_div(end, AttentionTile::kBlockTokens) - first};
  }
  Blocks blocks_of(const Batch::Sequence& sequence) const {
    return blocks_between(start_for(end_of(sequence, 0)), end_of(sequence, sequence.rows - 1));
  }

  // A sequence's partial results are [KV head][block][query].
  size_t partials_of(const Batch::Sequence& sequence) const {
    return partial_floats_ * op_.heads * sequence.rows * blocks_of(sequence).count;
  }
  size_t partial_at(const Batch::Sequence& sequence, int kv_head, int block, int query) const {
    const Blocks blocks = blocks_of(sequence);
    const size_t row = static_cast<size_t>(kv_head) * blocks.count + block - blocks.first;
    return (row * queries_of(sequence) + query) * partial_floats_;
  }

  int tasks_of(const Batch::Sequence& sequence, bool merging) const {
    if (merging) return splits_ ? sequence.rows * op_.heads : 0;
    return tiles_of(sequence) * cache_.kv_heads * (splits_ ? blocks_of(sequence).count : 1);
  }

  AttentionTile::Query query_of(const Batch::Sequence& sequence, int kv_head, int query) const {
    const int row = sequence.first_row + query / group_;
    const int head = kv_head * group_ + query % group_;
    const int end = end_of(sequence, query / group_);
    return {frame_.floats(op_.queries, row) + head * cache_.head_size,
            frame_.floats(op_.out, row) + head * cache_.value_size(), start_for(end), end};
  }

  // Tasks are numbered [KV head][block, if split][tile]. The tiles come last one first, because
  // later rows attend to more, and short tasks at the end balance the threads.
  void attend(const Batch::Sequence& sequence, int index, float* partials,
              Workspace& workspace) const {
    const Blocks blocks = splits_ ? blocks_of(sequence) : Blocks{0, 1};
    const int tiles = tiles_of(sequence);
    const int kv_head = index / tiles / blocks.count;
    const int block = blocks.first + index / tiles % blocks.count;
    const int first = (tiles - 1 - index % tiles) * tile_size_;
    const int count = std::min(tile_size_, queries_of(sequence) - first);
    AttentionTile::Query queries[AttentionTile::kMaxQueries];
    for (int i = 0; i < count; ++i) queries[i] = query_of(sequence, kv_head, first + i);
    if (splits_) {
      const Blocks own = blocks_between(queries[0].start, queries[count - 1].end);
      if (block < own.first || block >= own.first + own.count) return;
      partials += partial_at(sequence, kv_head, block, first);
    }
    frame_.kernels.attention->attend({.queries = queries,
                                      .count = count,
                                      .format = frame_.pages.format(op_.cache),
                                      .scale = op_.scale,
                                      .soft_cap = op_.soft_cap,
                                      .head = frame_.pages.head(op_.cache, kv_head, 0),
                                      .page_stride = frame_.pages.page_stride(op_.cache),
                                      .pages = page_table(cache_, sequence).data(),
                                      .partials = partials,
                                      .block = block,
                                      .work = workspace.floats});
  }

  // Tasks are numbered [KV head][query].
  void merge(const Batch::Sequence& sequence, int index, float* partials) const {
    const int queries = queries_of(sequence);
    const AttentionTile::Query query = query_of(sequence, index / queries, index % queries);
    const Blocks own = blocks_between(query.start, query.end);
    frame_.kernels.attention->merge(
        frame_.pages.format(op_.cache),
        partials + partial_at(sequence, index / queries, own.first, index % queries),
        queries * partial_floats_, own.count, query.out);
  }

  const Frame& frame_;
  const Attention& op_;
  const KvCache& cache_;
  const int group_;  // query heads for each KV head
  const size_t partial_floats_;
  int tile_size_ = AttentionTile::kMaxQueries;
  bool splits_ = false;
  bool runs_row_ops_ = false;
  float* partials_ = nullptr;
};

}  // namespace

bool runs_row_ops(const Frame& frame, const AttentionStage& stage) {
  return Division(frame, stage).runs_row_ops();
}

int count_tasks(const Frame& frame, const AttentionStage& stage) {
  return Division(frame, stage).count(stage.merges);
}

void run_task(Frame& frame, const AttentionStage& stage, Task task) {
  Division(frame, stage).run(frame, stage.merges, task);
}

}  // namespace onebit::cpu

#pragma once

// The state that the tasks of a step share, and two functions for each kind of stage: count_tasks()
// splits the stage, and run_task() runs one task. Tasks of one stage write disjoint memory.

#include <vector>

#include "backends/cpu/kv_cache.h"
#include "backends/cpu/prefetcher.h"
#include "backends/cpu/schedule.h"
#include "backends/cpu/streamed_experts.h"

namespace onebit::cpu {

constexpr int kTileSums = kTileRows * kTileTokens;
// Batches of up to this many tokens count as decode: a matmul task is only kPanelRows weight rows,
// and threads prefetch weights at barriers.
constexpr int kMaxDecodeTokens = 4;

// One thread's scratch memory.
struct alignas(64) Workspace {
  float* floats;      // two tiles of matmul sums and one row; or attention or recurrent scratch
  uint8_t* prepared;  // matmul inputs that a task prepares for itself
  int prepared_for = kNone;  // the stage whose one-token input is in `prepared`
  Prefetcher* prefetcher = nullptr;
};

// The current layer's routes (pairs of a token and an expert), sorted by expert. A route's rank in
// this order is its row in the ExpertStage buffers.
struct SortedRoutes {
  struct Group {  // at most kTileTokens routes to one expert
    int expert;
    int first;
    int count;
    const ExpertCache::Entry* entry = nullptr;  // null unless experts are streamed
  };
  std::vector<Group> groups;
  std::vector<int> ranks;    // [token][its i-th expert]; kNone for a route to no expert
  std::vector<int> starts;   // each expert's next rank, during the counting sort
  int count = 0;             // the number of routes that have a rank
  std::vector<int> experts;  // when streaming, the experts in use; `entries` is parallel to it
  std::vector<const ExpertCache::Entry*> entries;
};

// Everything that a task reads: the program, its weights and buffers, and the current batch.
struct Frame {
  struct Place {
    int position;
    const Batch::Sequence* sequence;
  };

  const Program& program;
  const Kernels& kernels;
  const Weights& weights;
  const Schedule& schedule;
  const KvMemory& pages;
  uint8_t* arena;
  int threads;
  ExpertCache* streamed;  // null if experts are resident

  const Batch* batch = nullptr;
  std::vector<Place> places;    // each row's position and sequence
  std::vector<int32_t> argmax;  // each Argmax task's result; after finish_argmax(), each output's
  SortedRoutes routes;
  std::vector<Prefetcher> prefetchers;  // for each thread

  int width(ValueId value) const { return program.values[value].width; }
  int count(Rows rows) const {
    return static_cast<int>(rows == Rows::kTokens ? batch->tokens.size()
                                                  : batch->output_rows.size());
  }
  size_t stride(BufferId id) const { return schedule.buffers[id].stride; }
  uint8_t* bytes(BufferId id, int row) const {
    return arena + schedule.buffers[id].offset + row * stride(id);
  }
  float* floats(BufferId id, int row) const { return reinterpret_cast<float*>(bytes(id, row)); }
  const float* vector(WeightId id) const {
    return id == kNone ? nullptr : weights[id].values.data();
  }
};

struct Task {
  int stage;
  int index;
  Workspace& workspace;
};

// row_tasks.cpp
void normalise(const Frame& frame, const Norm& op, const float* in, int count, float* out);
void activate(const Kernels& kernels, const Activate& op, const float* in, int count, float* out);
int count_tasks(const Frame& frame, const RowStage& stage);
int count_tasks(const Frame& frame, Argmax stage);
void run_row(Frame& frame, const RowStage& stage, int row, int share, int shares, float* work);
void run_task(Frame& frame, const RowStage& stage, Task task);
void run_task(Frame& frame, Argmax stage, Task task);
void finish_argmax(Frame& frame);  // merges the Argmax tasks' results, after the last stage

// matmul_tasks.cpp
int count_tasks(const Frame& frame, const PrepareStage& stage);
int count_tasks(const Frame& frame, const MatmulStage& stage);
int count_tasks(const Frame& frame, const HeadLinear& op);
void run_task(Frame& frame, const PrepareStage& stage, Task task);
void run_task(Frame& frame, const MatmulStage& stage, Task task);
void run_task(Frame& frame, const HeadLinear& op, Task task);
Prefetcher plan_prefetch(const Frame& frame, int thread);

// expert_tasks.cpp
int count_tasks(const Frame& frame, const ExpertStage& stage);
void run_task(Frame& frame, const ExpertStage& stage, Task task);

// attention_tasks.cpp
bool runs_row_ops(const Frame& frame, const AttentionStage& stage);  // those of the stage before
int count_tasks(const Frame& frame, const AttentionStage& stage);
void run_task(Frame& frame, const AttentionStage& stage, Task task);

// recurrent_tasks.cpp
size_t recurrent_work_floats(const Op& op);
int count_tasks(const Frame& frame, const Convolve& op);
int count_tasks(const Frame& frame, const GatedDelta& op);
int count_tasks(const Frame& frame, const Scan& op);
void run_task(Frame& frame, const Convolve& op, Task task);
void run_task(Frame& frame, const GatedDelta& op, Task task);
void run_task(Frame& frame, const Scan& op, Task task);

}  // namespace onebit::cpu

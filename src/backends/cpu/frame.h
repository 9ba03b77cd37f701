#pragma once

// What the tasks of a step share, and the tasks of each kind of stage. Tasks of one stage write
// disjoint memory.

#include <vector>

#include "backends/cpu/kv_cache.h"
#include "backends/cpu/prefetcher.h"
#include "backends/cpu/schedule.h"
#include "backends/cpu/streamed_experts.h"

namespace onebit::cpu {

constexpr int kTileSums = kTileRows * kTileTokens;
constexpr int kMaxTokensForStrips = 4;  // up to which a task of a product is one strip

// One thread's own memory.
struct alignas(64) Workspace {
  float* floats;      // two tiles of sums and then a row, or what attention or a recurrence needs
  uint8_t* prepared;  // inputs of products that a task prepares for itself
  int prepared_for = kNone;  // the stage whose single row they hold
  Lookahead* lookahead = nullptr;
};

// The routes of the layer in hand, sorted by expert. A route's rank in this order is its row in the
// experts' buffers.
struct SortedRoutes {
  struct Group {  // at most kTileTokens routes to one expert
    int expert;
    int first;
    int count;
    const ExpertCache::Entry* entry = nullptr;  // if experts are streamed
  };
  std::vector<Group> groups;
  std::vector<int> ranks;    // [row][route]; kNone for a route to no expert
  std::vector<int> starts;   // for each expert, while sorting
  int count = 0;             // of ranks given
  std::vector<int> experts;  // those in use, and their entries
  std::vector<const ExpertCache::Entry*> entries;
};

struct Frame {
  struct Place {
    int position;
    const Batch::Sequence* sequence;
  };

  const Program& program;
  const Kernels& kernels;
  const Weights& weights;
  const Schedule& schedule;
  const Pages& pages;
  uint8_t* arena;
  int threads;
  ExpertCache* streamed;  // null if experts are resident

  const Batch* batch = nullptr;
  std::vector<Place> places;       // for each row
  std::vector<int32_t> likeliest;  // for each task of Choose, and then for each output
  SortedRoutes routes;
  std::vector<Lookahead> lookaheads;  // for each thread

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
int count_tasks(const Frame& frame, Choose stage);
void run_task(Frame& frame, const RowStage& stage, Task task);
void run_task(Frame& frame, Choose stage, Task task);
void finish_choosing(Frame& frame);  // after the last stage

// product_tasks.cpp
int count_tasks(const Frame& frame, const PrepareStage& stage);
int count_tasks(const Frame& frame, const ProductStage& stage);
int count_tasks(const Frame& frame, const HeadLinear& op);
void run_task(Frame& frame, const PrepareStage& stage, Task task);
void run_task(Frame& frame, const ProductStage& stage, Task task);
void run_task(Frame& frame, const HeadLinear& op, Task task);
Lookahead plan_lookahead(const Frame& frame, int thread);

// expert_tasks.cpp
int count_tasks(const Frame& frame, const ExpertStage& stage);
void run_task(Frame& frame, const ExpertStage& stage, Task task);

// attention_tasks.cpp
int count_tasks(const Frame& frame, const Attention& op);
void run_task(Frame& frame, const Attention& op, Task task);

// recurrent_tasks.cpp
size_t recurrent_work_floats(const Op& op);
int count_tasks(const Frame& frame, const Convolve& op);
int count_tasks(const Frame& frame, const GatedDelta& op);
int count_tasks(const Frame& frame, const Scan& op);
void run_task(Frame& frame, const Convolve& op, Task task);
void run_task(Frame& frame, const GatedDelta& op, Task task);
void run_task(Frame& frame, const Scan& op, Task task);

}  // namespace onebit::cpu

#pragma once

// The contract of the resident (persistent) decode kernel, which runs a whole token in one launch.
// The host gives each thread block a list of tasks. cuda_hip/resident/resident.cu describes the
// kernel.
//
// Activations pass between blocks through mailboxes in device memory. Each value of the program has
// its own, and each of its floats is written once in a step. A float's two lowest bits are replaced
// by the step's tag, which alternates between 1 and 2, so a reader can tell that it has arrived.

#include "backends/gpu/args/attention.h"
#include "backends/gpu/args/experts.h"
#include "backends/gpu/args/recurrent.h"
#include "backends/gpu/args/rows.h"

namespace onebit::gpu {

constexpr int kWorkerWarps = 16;
constexpr int kWorkers = kWorkerWarps * kLanes;      // the threads that run tasks
constexpr int kResidentThreads = kWorkers + kLanes;  // one more warp loads
constexpr int kControlBytes = 5 << 10;               // the start of a block's shared memory

// The widest row that the workers hold in registers, as four float4s each.
constexpr int kMaxHeldColumns = 16 * kWorkers;
constexpr int kMaxTaskPairs = 12;                          // pairs of weight tiles in a matvec task
constexpr int kTaskPairBytes = kWorkerWarps * kLanes * 4;  // the partial sums of one such pair
constexpr int kBatchChunks = 3;  // the most chunks of a matvec's input that a warp holds
constexpr int kTaskInputBytes =
    kWorkerWarps * kBatchChunks * (kMatvecInputBytes + kMatvecMetaBytes);
constexpr int kMaxSkinnyRows = 16;
constexpr int kMaxScanChannels = 256;
constexpr int kSmallWorkBytes = 19 << 10;  // enough for any task but a matvec or attention
constexpr int kDeltaStatePieces = 4;       // a head's state passes through the ring in these

enum class TaskKind {
  kEnd,
  kMatvec,       // MatvecTask
  kSkinny,       // SkinnyTask
  kRoute,        // RouteTask
  kAttention,    // AttentionTask
  kDeltaNet,     // DeltaNetTask
  kScan,         // ScanTask
  kNorm,         // ColumnsTask<NormArgs>, for one group
  kRotate,       // ColumnsTask<RotateTask>, for up to 4 * kWorkers columns
  kEmbed,        // ColumnsTask<EmbedArgs>
  kElementwise,  // ColumnsTask<ElementwiseArgs>
  kMap,          // ColumnsTask<MapArgs>
  kGather,       // ColumnsTask<GatherArgs>
  kConvolve,     // ColumnsTask<ConvolveArgs>
};

// The common attention shapes that have code of their own. They have no soft cap.
enum AttentionVariant : uint16_t { kHeads128, kQuantizedHeads128, kHeads64, kHeads256, kAnyHeads };

struct alignas(16) Task {
  uint8_t args[8 * kLanes - 8];
  TaskKind kind;
  int16_t variant;   // for a matvec, its Layout; or an AttentionVariant
  int16_t untagged;  // not 0 if the task writes the logits, which are plain floats
};

// Up to kMaxTaskPairs pairs of weight tiles: two neighbours, or a gate tile and its up tile. All
// pointers but `in` and the norm's are at the task's first row.
struct MatvecTask {
  const uint8_t* tiles[2];  // the first pair; for experts, of expert 0
  size_t expert_bytes;      // from one expert's tiles to the next's; 0 without experts
  const float* biases[2];   // may be null; the second is that of up
  const float* in;
  NormWeights norm;
  const float* residual;  // may be null
  float* out;
  float scales[2];
  Combine combine;
  int chunk_bytes;
  int pair_bytes;  // from one pair to the next
  int tile_count;  // gate and up counted together
  int rows;
  int columns;
  // With experts, the input is in runs of `part_chunks` chunks. Run i is multiplied by the expert
  // that the router ranked first_route + i, and the results are added.
  int first_route;
  int part_chunks;
  int chunks;     // of the whole input
  int span;       // the chunks of each tile in one piece of the ring
  bool weighted;  // the output is multiplied by the routing weight of first_route
};

// Up to kMaxSkinnyRows rows of an FP32 matrix. `matrix` starts at the first of them.
struct SkinnyTask {
  Input input;
  SkinnyMatrix matrix;
};

// Every block that multiplies by experts chooses them itself, and keeps the choice in shared
// memory.
struct RouteTask {
  RouteArgs route;
  int stored_experts;  // a route to an expert from this one on adds nothing
};

struct HeadInput {
  const float* in;
  const float* norm_weights;  // may be null
  float epsilon;
  int step;  // floats from one head to the next
  int rotation;
};

// Up to kSplitHeads query heads of one KV head, over one split of the context. With a null `cache`
// the task only prepares the queries, and writes them to `out` times the gate.
struct AttentionTask {
  HeadInput inputs[3];  // queries, key and value
  const float* gate;    // null without a gate
  RopeArgs rope;
  uint8_t* cache;  // this KV head's part of page 0
  float* out;
  // [split][head][value_size + 4]: the sums, the maximum score and the denominator. A split that
  // falls out of use has its tags cleared.
  float* partials;
  KvFormat format;
  int page_bytes;
  int gate_step;
  int heads;
  int head_size;
  int value_size;
  int window;
  float scale;  // this and `cap` are as in AttentionArgs
  float cap;
  int split;
  int max_splits;
  int pass_groups;  // KV groups that are in shared memory at once
  bool latent;
  bool writes;  // this task writes the new key and value to the cache, if its split has them

  // Byte offsets in the work area, which starts with a pass's softmax weights, maxima and sums.
  static constexpr int kQueriesAt =
      kWorkerWarps * (kLanes * 8 + kSplitHeads * 16 * 4) + kSplitHeads * 4;
  ONEBIT_ANYWHERE int padded_size() const { return (head_size + kLanes - 1) / kLanes * kLanes; }
  ONEBIT_ANYWHERE int gates_at() const { return kQueriesAt + kSplitHeads * head_size * 2; }
  ONEBIT_ANYWHERE int exchange_at() const {
    return gates_at() + (gate_step > 0 ? heads * head_size * 4 : 0);
  }
  ONEBIT_ANYWHERE int work_bytes() const {
    return exchange_at() +
           (rope.pairs > 0 || page_bytes == 0 ? (heads + 1) * padded_size() * 4 : 0);
  }
};

// One value head of a gated delta net, from the convolution to the gated norm. The arrays are for
// its query, key and value. States are those of slot 0.
struct DeltaNetTask {
  const float* inputs[3];
  const float* taps[3];
  float* conv_states[3];
  float* state;
  const float* raw_gates[2];  // alpha and beta
  const float* decay;
  const float* alpha_bias;
  NormWeights norm;
  const float* gate;
  float* out;
  int* counters;  // arrivals at the query's and the key's convolution states; zero between steps
  int sharers;    // the value heads that share those states
  int channels;
  int conv_stride;  // this and `state_stride` are floats from one slot to the next
  int state_stride;
  float epsilon;
};

// Columns [first, end) of an op's output.
template <class Args>
struct ColumnsTask {
  int first;
  int end;
  Args args;
};

using ScanTask = ColumnsTask<ScanArgs>;  // up to kMaxScanChannels channels of one group

struct RotateTask {
  Input input;
  bool inverse;
  float* out;
};

// What the kernel must know of a step before it has the packed step.
struct ResidentStep {
  int bytes;  // of the packed step; 0 cancels the launch
  int tag;
  RowInfo row;
  int previous_position;  // of the resident kernel's previous step, or -1
  int slot_in;
  int pages[kPools];  // the pages of the row's position
};

// A ResidentStep as it is sent: each of its ints, with the launch's number in the upper half.
struct Doorbell {
  static constexpr int kStepWords = sizeof(ResidentStep) / sizeof(int);
  alignas(128) uint64_t words[kStepWords];
};

// What the one block that listens to the host passes on to the others.
struct Broadcast {
  Doorbell step;
  uint64_t has_pages;  // the launch's number in the upper half, once the packed step is copied
};

// A launch may be queued before the host knows its step. It then prefetches weights and waits for
// its doorbell. If that does not come in time, the launch expires and changes nothing.
struct ResidentArgs {
  const Task* tasks;  // [block][tasks_per_block]; each list ends with kEnd
  int tasks_per_block;
  uint32_t number;
  const Doorbell* doorbell;  // this and the next two are in pinned host memory
  const uint8_t* host_step;
  uint32_t* expired;  // gets the launch's number if it expires
  Broadcast* broadcast;
  uint8_t* step;     // gets the packed step, or a count of no outputs if there is none
  const int* pages;  // the page table within `step`
  int work_at;       // this and `ring_at` are offsets in shared memory; RoPE's terms precede it
  int ring_at;
  int ring_bytes;
};

}  // namespace onebit::gpu

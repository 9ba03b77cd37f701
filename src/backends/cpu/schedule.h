#pragma once

// Turns a program into stages, with a barrier after each. Scheduling fuses ops and gives every
// buffer an offset in one arena. The tasks/ folder runs the stages.

#include <optional>
#include <vector>

#include "backends/cpu/kernels.h"
#include "graph/backend.h"

namespace onebit::cpu {

// A program value's ValueId is also its BufferId. The schedule's temporary buffers have later ids.
using BufferId = int;

struct Buffer {
  Rows rows = Rows::kTokens;
  size_t stride = 0;  // bytes from row to row
  size_t offset = 0;  // bytes from the start of the arena
};

// Rounds a row up to an odd number of cache lines, so that rows spread over the cache's sets.
constexpr size_t padded_stride(size_t row_bytes) { return (row_bytes + 63) / 64 * 64 | 64; }

constexpr int kHeadTokens = 32;  // most tokens in one task of a per-head matmul (HeadLinear)

// Computes the RoPE cosines and sines for a row's position, once for all layers.
struct RopeCosSin {
  RopeId table;
  BufferId out;
};
struct Argmax {};  // the argmax of each row of logits; always the last stage

// A Gather op (which picks columns from `a` and `b`), compiled to runs of consecutive columns that
// fill the output in order.
struct Copy {
  struct Run {
    int source;  // 0 for a, 1 for b
    int first;
    int count;
  };
  ValueId a;
  ValueId b;
  std::vector<Run> runs;
  ValueId out;
};

// The last phase of a mixture of experts: sums a token's expert outputs, weighted by the router.
struct MixExperts {
  ValueId routes;
  BufferId results;
  ValueId out;
};

using RowOp = std::variant<Embed, Norm, LayerNorm, GatedActivation, Activate, Affine, Add, Copy,
                           Rotate, Rope, CacheWrite, Route, MixExperts, SelectRows, RopeCosSin>;

// Consecutive row-wise ops, fused. One task takes a row, or some slices of it, through all of them.
struct RowStage {
  Rows rows;
  std::vector<RowOp> ops;
  int slices;  // Every op's columns split into this many equal, independent parts, such as heads.
  int attention = kNone;  // the next stage, if it is attention that can run these ops itself
};

// A buffer of activations in the format that a matmul kernel wants.
struct PreparedInput {
  const InputFormat* format;
  BufferId buffer;
};

// Applies an optional RMS norm to a value, then converts it to each input format that the next
// stage's matmuls need.
struct PrepareStage {
  Rows rows;
  ValueId in;
  std::optional<Norm> norm;
  std::vector<PreparedInput> prepared;
};

struct Projection {
  Linear linear;
  int input;  // an index into the preceding PrepareStage's `prepared`
};

// A matmul with its fused epilogue. `out` is one of: main, main + residual, activate(main), or
// activation(main) * up.
struct Matmul {
  Projection main;
  ValueId out;
  ValueId residual = kNone;
  std::optional<Projection> up;
  Activation activation = Activation::kSilu;
  std::optional<Activate> activate;
};

// Matmuls that share an input, such as Q, K and V. The stage before is always their PrepareStage.
struct MatmulStage {
  Rows rows;
  std::vector<Matmul> matmuls;
};

// One phase of a mixture of experts. The buffers have a row for each route, that is, each pair of a
// token and one of its experts.
struct ExpertStage {
  enum class Phase { kSort, kScatter, kUp, kPrepareInner, kDown };
  Phase phase;
  Experts op;
  // The gate matrix reads front() and the up matrix back(); often they are the same.
  std::vector<PreparedInput> inputs;
  BufferId inner;
  PreparedInput inner_input;
  BufferId results;
};

// Attention is two stages. The second has tasks only if the first split the context among threads.
struct AttentionStage {
  Attention op;
  bool merges;
  BufferId partials;  // the results of single blocks of the context; kNone if it is never split
  size_t partial_bytes;
  bool after_rows;  // the stage before is a RowStage that splits by KV head
};

using Stage = std::variant<RowStage, PrepareStage, MatmulStage, HeadLinear, ExpertStage,
                           AttentionStage, Convolve, GatedDelta, Scan, Argmax>;

struct Schedule {
  std::vector<Stage> stages;
  std::vector<Buffer> buffers;
  std::vector<BufferId> cos_sin;  // the RopeCosSin output of each RoPE table
  size_t arena_bytes = 0;
  size_t prepared_bytes = 0;  // each thread's scratch for matmul inputs (Workspace::prepared)
};

struct ScheduleOptions {
  bool fuse = true;   // if false, ops are never merged into one stage
  bool twos = false;  // whether any two-bit weight is +2; see MatmulKernel::pack
};

Schedule make_schedule(const Program& program, const Kernels& kernels, const Limits& limits,
                       ScheduleOptions options);

}  // namespace onebit::cpu

#pragma once

// Groups a program's ops into stages, between which the threads meet, and gives every buffer its
// place.

#include <optional>
#include <vector>

#include "backends/cpu/kernels.h"
#include "graph/backend.h"

namespace onebit::cpu {

// The program's values keep their ids as buffers; the schedule's own buffers come after them.
using BufferId = int;

struct Buffer {
  Rows rows = Rows::kTokens;
  size_t stride = 0;  // bytes from row to row
  size_t offset = 0;  // in the arena
};

// An odd number of cache lines, to spread rows over the cache's sets.
constexpr size_t padded_stride(size_t row_bytes) { return (row_bytes + 63) / 64 * 64 | 64; }

constexpr int kHeadTokens = 32;  // in one task of a HeadLinear

// Work that the program leaves implicit.
struct Turns {  // the cosines and sines of a row's position, which all layers share
  RopeId table;
  BufferId out;
};
struct Choose {};  // the likeliest token. It is the last stage

// A Gather, as runs of columns that fill the output in order.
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

// The last phase of Experts: the weighted sum of a row's results.
struct MixExperts {
  ValueId routes;
  BufferId results;
  ValueId out;
};

using RowOp = std::variant<Embed, Norm, LayerNorm, GatedActivation, Activate, Affine, Add, Copy,
                           Rotate, Rope, CacheWrite, Route, MixExperts, SelectRows, Turns>;

// A run of ops that need only their own row. One task takes a row, or some of its slices, through
// all of them.
struct RowStage {
  Rows rows;
  std::vector<RowOp> ops;
  int slices;  // every op's columns make this many equal parts, such as heads, that do not depend
               // on one another
};

struct Form {
  const InputFormat* format;
  BufferId buffer;
};

// Puts a value, perhaps normalised first, in the forms that the products of the next stage want.
struct PrepareStage {
  Rows rows;
  ValueId in;
  std::optional<Norm> norm;
  std::vector<Form> forms;
};

struct Factor {
  Linear linear;
  int form;  // among those of the stage before
};

// out = main, main + residual, activate(main), or activation(main) * up
struct Product {
  Factor main;
  ValueId out;
  ValueId residual = kNone;
  std::optional<Factor> up;
  Activation activation = Activation::kSilu;
  std::optional<Activate> activate;
};

// Products of the same value. It follows its PrepareStage.
struct ProductStage {
  Rows rows;
  std::vector<Product> products;
};

// One phase of Experts. Its buffers have a row for each route.
struct ExpertStage {
  enum class Phase { kSort, kSpread, kUp, kPrepareInner, kDown };
  Phase phase;
  Experts op;
  std::vector<Form> inputs;  // the gate's first and the up's last
  BufferId inner;
  Form inner_input;
  BufferId results;
};

using Stage = std::variant<RowStage, PrepareStage, ProductStage, HeadLinear, ExpertStage, Attention,
                           Convolve, GatedDelta, Scan, Choose>;

struct Schedule {
  std::vector<Stage> stages;
  std::vector<Buffer> buffers;
  std::vector<BufferId> turns;  // for each RoPE table
  size_t arena_bytes = 0;
  size_t prepared_bytes = 0;  // the most that a task prepares for itself
};

struct ScheduleOptions {
  bool fuse = true;   // without it, every op is a stage of its own
  bool twos = false;  // see ProductKernel::pack
};

Schedule make_schedule(const Program& program, const Kernels& kernels, const Limits& limits,
                       ScheduleOptions options);

}  // namespace onebit::cpu

#pragma once

// Groups a program's ops into stages, between which the threads meet, and gives every buffer its place.

#include <optional>
#include <vector>

#include "cpu/kernels.h"
#include "graph/backend.h"

namespace onebit::cpu {

// The program's values keep their ids as buffers; the schedule's own buffers come after them.
using BufferId = int;

struct Buffer {
  Rows rows = Rows::kTokens;
  size_t stride = 0;  // bytes from row to row
  size_t offset = 0;  // in the arena
};

// Work that the program leaves implicit.
struct Turns {  // the cosines and sines of a row's position, which all layers share
  RopeId table;
  BufferId out;
};
struct Choose {};  // the likeliest token

using RowOp = std::variant<Embed, Norm, GatedActivation, Add, Rope, CacheWrite, SelectRows, Turns, Choose>;

// A run of ops that need only their own row. One task takes a row through all of them.
struct RowStage {
  Rows rows;
  std::vector<RowOp> ops;
};

// Puts a value, perhaps normalised first, in the forms that the products of the next stage want.
struct PrepareStage {
  struct Form {
    const InputFormat* format;
    BufferId buffer;
  };
  Rows rows;
  ValueId in;
  std::optional<Norm> norm;
  std::vector<Form> forms;
};

struct Factor {
  Linear linear;
  int form;  // among those of the stage before
};

// out = main, main + residual, or activation(main) * up
struct Product {
  Factor main;
  ValueId out;
  ValueId residual = kNone;
  std::optional<Factor> up;
  Activation activation = Activation::kSilu;
};

// Products of the same value. It follows its PrepareStage.
struct ProductStage {
  Rows rows;
  std::vector<Product> products;
};

using Stage = std::variant<RowStage, PrepareStage, ProductStage, Attention>;

struct Schedule {
  std::vector<Stage> stages;
  std::vector<Buffer> buffers;
  std::vector<BufferId> turns;  // for each RoPE table
  size_t arena_bytes = 0;
  size_t prepared_row_bytes = 0;  // the most that one row takes in all the forms of a stage
};

struct ScheduleOptions {
  bool fuse = true;   // without it, every op is a stage of its own
  bool twos = false;  // see ProductKernel::pack
};

Schedule make_schedule(const Program& program, const Kernels& kernels, const Limits& limits, ScheduleOptions options);

}  // namespace onebit::cpu

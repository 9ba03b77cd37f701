#pragma once

// The arguments of the kernels that multiply by matrices.

#include "backends/gpu/kernels.h"

namespace onebit::gpu {

constexpr int kMatvecRows = 4;  // the most rows of activations that the matvec kernels take
constexpr int kMatvecWarps = 8;
constexpr int kGemmWarps = 8;  // at most
constexpr int kMaxSegments = 4;
constexpr int kMatvecInputBytes =
    2 * kChunkColumns;                // for each chunk of one row of activations, once rounded
constexpr int kMatvecNoteBytes = 32;  // likewise
constexpr int kMatvecSumBytes =
    48;  // for each output: a float for each warp, and a gap against bank conflicts
constexpr int kRoundedPairBytes = kMatvecWarps * kLanes * 16;  // of sums, for each pair of tiles

// The chunks of rounded activations that a warp keeps in registers.
ONEBIT_ANYWHERE constexpr int held_chunks(int bits) { return bits == 1 ? 5 : bits == 4 ? 1 : 3; }

// Rows of activations, and what they pass through first.
struct Input {
  Floats floats;
  int columns;
  NormWeights norm;
  Rotation rotation;
};

// Where a matrix has parts, each row of activations makes several jobs, and each job multiplies by
// one part.
struct Jobs {
  int per_row;  // 0 if the matrix has no parts
  const int* row_count;
  Floats routes;  // the parts of a row's jobs, then their weights; if null, job j of a row takes
                  // part j
  int parts;      // a job for any later part is left out
  int in_step;    // floats between the inputs of a row's jobs
  int out_step;
};

// Jobs for one part that make a tile of activations.
struct alignas(8) Group {
  int part;
  int rows;
};

struct Segment {
  const uint8_t* tiles;         // of the first part, if it has parts
  const uint8_t* const* parts;  // the tiles of part p are at parts[p * ProductArgs::part_step]
  const float* bias;            // may be null
  Floats out;
  Layout layout;
  int rows;
  int chunk_bytes;
  int tile_bytes;
  int first_block;
  float scale;
};

// Matrices that share an input. With a gated activation there are two, of one layout, and the first
// has the output.
struct ProductArgs {
  Segment segments[kMaxSegments];
  int segment_count;
  int part_step;
  int chunks;
  int block_tiles;  // tiles for each block; those of a gate and of its partner count alike
  int depth;        // stages in the ring
  int span;         // chunks of each tile in a stage
  int span_bytes;   // the room for them
  int barriers_at;  // the offset of the ring's barriers in shared memory
  Combine combine;
  Floats residual;  // for kAdd
};

// Rows of activations as an integer method takes them. Each list is [row][chunk], and follows the
// one before.
struct RoundedRows {
  uint8_t* inputs;
  uint8_t* notes;
  float* squares;
};

struct RoundArgs {
  Input input;
  RoundedRows out;
};

struct MatvecArgs {
  ProductArgs product;
  Input input;
  int rows;
  Jobs jobs;            // one for each blockIdx.y
  RoundedRows rounded;  // null unless an earlier kernel has rounded the input
  bool routes_ready;    // they were written before the previous kernel let this one start
  bool waits_first;     // the next kernel may start only when the previous one has ended
  bool refills;         // the ring cannot hold all of the block's tiles
  int window;           // stages on their way at a time while the previous kernel runs
  int inputs_at;        // offsets in shared memory, after the ring
  int notes_at;
  int sums_at;
  int squares_at;
};

// Rounds activations to half precision, each row scaled to fit, as [rows / tile_rows][half
// chunk][row][64 columns].
struct NarrowArgs {
  const int* count;
  Input input;
  int tile_rows;
  uint8_t* halves;
  float* factors;  // for each row, what undoes its scaling and applies the norm's divisor
  Jobs jobs;
  const int* places;  // for each job, its row of the halves, or -1
  bool placed;        // the input's rows are places too
};

struct GemmArgs {
  ProductArgs product;
  const int* count;
  const uint8_t* halves;
  const float* factors;
  float* partials;      // when the columns are split between blocks
  int* counters;        // zero between launches
  const Group* groups;  // if not null, one for each tile of activations, in place of `count`
};

// Matrices of few rows, in floats throughout.

constexpr int kThinWarps = 8;
constexpr int kThinOutputs = 8;  // of a warp
constexpr int kThinRows = 4;
constexpr int kThinMatrices = 2;

struct ThinMatrix {
  const float* weights;
  const float* bias;  // may be null
  int rows;
  float scale;
  Floats out;
};

struct ThinArgs {
  const int* count;
  Input input;  // not rotated
  ThinMatrix matrices[kThinMatrices];
  int slices;  // warps that share the columns
  bool aside;  // it needs nothing from the previous kernel, which let it start only when the one
               // before had ended
};

}  // namespace onebit::gpu

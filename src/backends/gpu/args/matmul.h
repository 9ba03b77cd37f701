#pragma once

// Arguments of the matmul kernels: matvec (GEMV) for decode, GEMM for prefill, and the skinny FP32
// matmul. layout.h defines tiles and chunks.

#include "backends/gpu/kernels.h"

namespace onebit::gpu {

constexpr int kMatvecRows = 4;     // the most rows of activations that a matvec block takes
constexpr int kMaxMatvecRows = 8;  // and that a launch of prequantized_matvec.cu takes
constexpr int kMatvecWarps = 8;
constexpr int kGemmWarps = 8;  // at most
constexpr int kMaxSegments = 4;
constexpr int kMaxSplits = 8;  // of a GEMM's columns
// Bytes of one chunk (128 columns) of one row of quantized activations.
constexpr int kMatvecInputBytes = 2 * kChunkColumns;
constexpr int kMatvecMetaBytes = 48;  // a quantized chunk's scale and sums
// Shared memory for each output: a float per warp, padded against bank conflicts.
constexpr int kMatvecSumBytes = 48;
// Bytes of shared memory for the partial sums of two 16-row weight tiles in prequantized_matvec.cu.
constexpr int kPairSumBytes = kMatvecWarps * kLanes * 16;

// How many chunks (128 columns each) of quantized activations a warp of prequantized_matvec.cu
// keeps in registers, for weights of `bits` bits and for each of its `runs` runs of tokens.
ONEBIT_ANYWHERE constexpr int held_chunks(int bits, int runs) {
  return bits == 1 ? 6 - runs : bits == 4 ? 1 : 3;
}

// A matmul's activations, with the RMS norm and Hadamard rotation that are fused before it.
struct Input {
  Floats floats;
  int columns;
  NormWeights norm;
  Rotation rotation;
};

// Describes a batched matmul. The weight is a stack of parts (experts, or heads), and a job is one
// token multiplied by one part.
struct Jobs {
  int per_row;  // jobs for each token; 0 for a plain matmul
  const int* row_count;
  // For each token, the ids of its experts, then their routing weights. If null, a token's job j
  // uses part (head) j.
  Floats routes;
  int parts;    // a job whose part is not below this is skipped
  int in_step;  // floats between the inputs of one token's jobs
  int out_step;
};

// One GEMM tile of activations in a batched matmul: `rows` tokens, which the expert or head `part`
// multiplies.
struct alignas(8) Group {
  int part;
  int rows;
};

// One weight matrix of a matmul launch, and its output.
struct Segment {
  const uint8_t* tiles;         // the repacked weights (the first matrix's, if batched)
  const uint8_t* const* parts;  // expert or head p is at parts[p * MatmulArgs::part_step]
  const float* bias;            // may be null
  Floats out;
  Layout layout;
  int rows;
  int chunk_bytes;
  int tile_bytes;
  int first_block;
  float scale;
};

// Weight matrices that share one input, such as Q, K and V. With a gated activation there are
// exactly two, gate and up, of one layout, and the first holds the output.
struct MatmulArgs {
  Segment segments[kMaxSegments];
  int segment_count;
  int part_step;
  int chunks;
  int block_tiles;  // weight tiles per thread block, gate and up tiles counted together
  int depth;        // pipeline stages in the shared-memory ring buffer
  int span;         // 128-column chunks of each weight tile in one pipeline stage
  int span_bytes;   // shared memory for `span` chunks of one weight tile
  int barriers_at;  // the offset of the ring's barriers in shared memory
  Combine combine;
  Floats residual;  // added to the output if `combine` is kAdd
};

// Activations quantized for the int8 matvec kernels. Each array is [row][chunk of 128 columns], and
// they are contiguous in this order.
struct QuantizedRows {
  uint8_t* inputs;
  uint8_t* metadata;
  float* squares;
};

struct QuantizeArgs {
  Input input;
  QuantizedRows out;
};

struct MatvecArgs {
  MatmulArgs matmul;
  Input input;
  int rows;                 // tokens in a run
  int total_rows;           // for prequantized_matvec.cu: the tokens in its one or two runs
  int block_runs = 1;       // and the runs that each block takes
  Jobs jobs;                // if batched, blockIdx.y is the (token, expert or head) pair
  QuantizedRows quantized;  // null unless an earlier kernel has quantized the input
  bool routes_ready;        // the experts are chosen before this kernel starts, so it can prefetch
  bool waits_first;         // hold the next kernel back until the previous one has ended
  bool refills;             // the ring buffer is smaller than the block's weights
  int window;               // pipeline stages to keep in flight while the previous kernel runs
  int inputs_at;            // this and the fields below are byte offsets in shared memory
  int metadata_at;
  int sums_at;
  int squares_at;
  int book_at;
  int book_stride;  // bytes for each entry of the codebook there: see BookCopy
};

// The partial sums that a split-K GEMM leaves for one of its outputs. A later kernel adds them in
// order, and applies the residual add or gated activation.
struct SplitSums {
  int splits;    // 0 if there is nothing to add
  int step;      // floats from one split's sums to the next's
  Floats parts;  // the first split's
  int columns;
  Combine combine;
  Floats other;  // the residual, or the first split's sums for the up matrix
  Floats out;
};

struct AddSplitsArgs {
  const int* count;  // null if every row of the grid exists
  SplitSums outputs[kMaxSegments];
};

// For the kernel that converts GEMM activations to FP16. Each row is scaled so that it cannot
// overflow. The output is [row / tile_rows][half chunk][row % tile_rows][64 columns].
struct ConvertArgs {
  const int* count;
  Input input;
  int tile_rows;
  uint8_t* fp16_inputs;
  float* factors;  // for each row, the RMS norm's factor divided by the row's scale
  Jobs jobs;
  // For each (token, expert or head) pair, its output row or -1; null unless batched.
  const int* places;
  bool placed;           // the input is already sorted by `places`
  SplitSums unfinished;  // the input, if this kernel must first add it up
};

struct GemmArgs {
  MatmulArgs matmul;
  const int* count;
  const uint8_t* fp16_inputs;
  const float* factors;
  int split_step;  // with split-K, each segment's `out` is SplitSums::parts, and this is its `step`
  const Group* groups;  // for a batched matmul, one per activation tile; replaces `count`
};

// The skinny matmul: weights with few rows, such as a router's, in FP32 throughout.

constexpr int kSkinnyWarps = 8;
constexpr int kSkinnyOutputs = 8;  // outputs per warp
constexpr int kSkinnyRows = 4;
constexpr int kSkinnyMatrices = 2;

struct SkinnyMatrix {
  const float* weights;
  const float* bias;  // may be null
  int rows;
  float scale;
  Floats out;
};

struct SkinnyArgs {
  const int* count;
  Input input;  // its rotation must be absent
  SkinnyMatrix matrices[kSkinnyMatrices];
  int slices;  // warps that split the columns between them
  // The input was complete before the previous kernel started, so there is no need to wait for
  // that.
  bool independent;
};

}  // namespace onebit::gpu

// What the host and the Vulkan shaders agree on: each shader's push constants, and the numbers in
// them. This file is both C++ and GLSL.
//
// Activations, small weights and the step's data share one buffer, the arena. A `uint` that locates
// something is an offset in it, counted in 4-byte words, and 0 means absent. A row of floats is
// padded to a multiple of four, and the padding holds garbage. A `uint64_t` is a device address.

#ifdef __cplusplus
#pragma once

#include <cstdint>

namespace onebit::gpu::vulkan {

using uint = uint32_t;
#endif

// Where the step's data (plan/step.h) begins in the arena, and the sizes of its structs in words.
const uint kStepAt = 64;
const uint kCountWords = 6;
const uint kRowWords = 6;
const uint kRunWords = 4;

// The shaders' numbers for Activation, in its order. kNoGate marks a matmul without a gate.
const uint kSilu = 0, kReluSquared = 1, kGelu = 2, kGeluTanh = 3, kSigmoid = 4, kTanh = 5;
const uint kRelu = 6, kIdentity = 7, kNoGate = 8;

// The shaders' numbers for the tensor types. weights.cpp maps Type to them.
const uint kF32 = 0, kF16 = 1, kBF16 = 2, kQ1_0 = 3, kQ2_0 = 4, kPQ2_0 = 5, kI2_S = 6, kTQ2_0 = 7;
const uint kPTQ1_0 = 8, kTQ1_0 = 9, kQ4_0 = 10, kQ4_1 = 11, kQ5_0 = 12, kQ5_1 = 13, kQ8_0 = 14;
const uint kQ2_K = 15, kQ3_K = 16, kQ4_K = 17, kQ5_K = 18, kQ6_K = 19, kIQ4_NL = 20, kIQ4_XS = 21;
const uint kMXFP4 = 22, kIQ1_S = 23, kIQ1_M = 24, kIQ2_XXS = 25, kIQ2_XS = 26, kIQ2_S = 27;
const uint kIQ3_XXS = 28, kIQ3_S = 29;

const uint kTile = 32;    // rows of a quantized matrix that are interleaved
const uint kChunk = 128;  // columns that a thread decodes at a time
// A chunk of int8 activations is 128 codes, then for each 32 a scale and the sum of their values.
const uint kChunkVectors = 10;  // of 16 bytes

struct ReadArgs {
  uint64_t data;
  uint vectors;
};

struct EmbedArgs {
  uint64_t weights;
  uint table;  // the type's codebook
  uint count;  // here and below, where the step's number of rows is
  uint index;  // the word of a row's RowInfo that selects the table's row
  uint last_row;
  uint columns;
  float scale;
  uint to;
};

// to = norm(from) * weights + bias, then times `column_weights`, then plus `other` or, with an
// activation, times activation(other).
struct NormArgs {
  uint count;
  uint from;
  uint width;
  uint group;
  uint weights;
  float epsilon;
  uint to;
  uint centred;  // subtract the mean first (LayerNorm)
  uint bias;
  uint column_weights;
  uint other;
  uint activation;
  uint order;  // the source column of each column, which permutes whole groups
};

// The operations of elementwise.comp.
const uint kAdd = 0;     // a + b
const uint kGate = 1;    // activation(a) * b; a's runs of `size` columns lie `step` apart
const uint kMap = 2;     // to_scale * activation(a_scale * a) * weights + bias
const uint kSelect = 3;  // the row of a that `list` names
const uint kGather = 4;  // the column of concat(a, b) that `list` names; a has `size` columns
const uint kMix = 5;  // b + the `size` rows of a for each token, weighted by the routes in `list`

struct ElementwiseArgs {
  uint operation;
  uint count;
  uint per_row;  // the rows are `count` times this
  uint width;
  uint to;
  uint a;
  uint a_stride;
  uint b;
  uint b_stride;
  uint activation;
  uint list;
  uint size;
  uint step;  // for kMix, the number of experts
  float a_scale;
  float to_scale;
  uint weights;
  uint bias;
};

// The forms in which prepare.comp writes a matmul's input.
const uint kAsFloats = 0, kAsInt8 = 1, kAsFp16 = 2;

struct PrepareArgs {
  uint count;
  uint per_row;
  uint from;
  uint columns;
  uint norm;  // the RMS norm's weights
  float epsilon;
  uint signs_before;  // of the Hadamard rotation
  uint signs_after;
  uint to;
  uint factors;  // kAsFp16: what each row's results must be multiplied by
};

// A job is one row of activations times one part of the weights: the whole matrix, a head's or an
// expert's. Job j of token t has the number t * per_row + j, which is also its row of the output.
const uint kPlain = 0;   // one part
const uint kHeads = 1;   // a token's job j uses part j
const uint kRouted = 2;  // `jobs` holds the router's output, and a workgroup takes one job
const uint kSorted = 3;  // `jobs` holds the tiles that sort_jobs.comp made

// What a matmul's pipeline is specialised for, besides its mode and its activation.
const uint kSharedInput = 1;  // the input has a row for each token, not for each job
const uint kJoined = 2;       // each expert's gate is followed by its up, in one tensor
const uint kNormed = 4, kBiased = 8, kResidual = 16, kOneToken = 32, kOneSegment = 64;

struct Segment {
  uint64_t weights;
  uint rows;  // of one part; 0 if this segment is absent
  uint to;
  uint bias;
  float scale;
};

// Up to three matrices of one type that share an input. With an activation they are gate and up,
// and the first holds the output.
struct MatmulArgs {
  Segment first;
  Segment second;
  Segment third;
  uint from;
  uint norm;  // the RMS norm's weights
  float epsilon;
  uint factors;  // PrepareArgs::factors
  uint count;
  uint residual;
  uint table;
  uint jobs;
  uint per_row;
  uint parts;
};

struct RouteArgs {
  uint count;
  uint logits;
  uint bias;
  uint expert_scales;
  uint used;
  uint softmax;
  uint normalise;
  float scale;
  uint groups;
  uint groups_used;
  uint group_merit;
  uint to;
};

struct SortArgs {
  uint count;
  uint routes;
  uint per_row;
  uint parts;
  uint tile_jobs;
  uint tile_count;
  uint tiles;  // for each: the part, where its jobs are in `order`, their number, and padding
  uint order;
};

// Heads that lie `step` floats apart, with an RMS norm for each.
struct HeadSource {
  uint at;
  uint step;
  uint norm;
  float epsilon;
};

const uint kBidirectional = 0xFFFFFFFFU;  // as a window: a row also sees the later rows
const uint kAttentionThreads = 256;

struct AttentionArgs {
  uint64_t key_cache;
  uint64_t value_cache;
  HeadSource queries;
  HeadSource keys;
  HeadSource values;
  uint gate;
  uint gate_step;
  uint frequencies;
  float magnitude;
  uint runs;
  uint pages;   // the step's page table, offset to this cache's pool
  uint window;  // 0 for none
  float scale;  // the softmax scale times log2(e)
  float cap;    // the soft cap times log2(e), or 0
  uint to;
  uint partials;  // for each run, head and split: the weighted values, the maximum and the sum
  uint splits;
};

struct ConvolveArgs {
  uint64_t states;
  uint state_stride;
  uint sequences;
  uint from;
  uint channels;
  uint weights;
  uint bias;
  uint activation;
  uint to;
};

struct DeltaArgs {
  uint64_t states;
  uint state_stride;
  uint sequences;
  uint qkv;
  uint alpha;
  uint beta;
  uint decay;
  uint alpha_bias;
  uint key_heads;
  uint value_heads;
  uint value_size;
  float epsilon;
  uint to;
};

struct ScanArgs {
  uint64_t states;
  uint state_stride;
  uint sequences;
  uint x;
  uint x_stride;
  uint b;
  uint b_stride;
  uint c;
  uint c_stride;
  uint step;
  uint step_bias;
  uint decay;
  uint skip;
  uint heads;
  uint head_size;
  uint groups;
  float min_step;
  uint gate;
  uint to;
};

const uint kTopKeys = 8192;  // logits for each workgroup of top_k.comp

// For argmax.comp and top_k.comp, which run twice: over `parts` parts of the logits, and then, with
// `results` set, over the finalists.
struct TopArgs {
  uint64_t results;  // in host memory
  uint logits;
  uint width;
  uint parts;
  uint finalists;
};

#ifdef __cplusplus
}  // namespace onebit::gpu::vulkan
#endif

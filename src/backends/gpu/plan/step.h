#pragma once

// Packs everything that changes from step to step into one buffer for the device, so that a
// captured graph can be replayed without patching it.

#include <compare>

#include "backends/gpu/kernels.h"
#include "graph/backend.h"

namespace onebit::gpu {

// A sequence with up to this many tokens in a step uses split (decode) attention for each. Longer
// ones use tile (prefill) attention.
constexpr int kMaxSplitRows = 4;

// A step's sizes, rounded up. All steps in one bucket have the same launches, and share a graph.
struct Bucket {
  int rows = 0;
  int outputs = 0;
  int split_rows = 0;     // tokens that use decode attention
  int tiles = 0;          // runs of tokens that use prefill attention
  bool decoding = false;  // every sequence has one row
  int sequences = 0;      // 0 unless the model has recurrent state
  bool candidates = false;
  bool drafting = false;

  auto operator<=>(const Bucket&) const = default;
};

// Byte offsets of the arrays that follow the StepCounts in the step's buffer.
struct StepOffsets {
  size_t rows;        // RowInfo
  size_t split_rows;  // RowRun, padded with empty runs
  size_t tiles;       // RowRun, padded with empty runs
  size_t sequences;   // SequenceInfo, padded with empty sequences
  size_t outputs;     // int
  size_t pages;       // the page table: kPools ints for each page

  explicit StepOffsets(const Bucket& bucket);
};

int bucket_size(int count);

// The bucket that no step within the limits exceeds in any size. No such step's buffer needs more
// than `step_capacity` bytes.
Bucket largest_bucket(const Limits& limits);
size_t step_capacity(const Limits& limits);

struct PackedStep {
  Bucket bucket;
  size_t bytes = 0;
};

PackedStep pack_step(const Batch& batch, int candidates, uint8_t* buffer);

}  // namespace onebit::gpu

#pragma once

// All that changes from step to step, as one buffer for the device.

#include <compare>

#include "backends/gpu/kernels.h"
#include "graph/backend.h"

namespace onebit::gpu {

// With so few rows of a sequence, splitting the context for each beats one block that walks all of
// it.
constexpr int kMaxSingleRows = 4;

// The sizes of a step, rounded up. Steps in one bucket make the same launches.
struct Bucket {
  int rows = 0;
  int outputs = 0;
  int singles = 0;        // rows that attend alone, each with its context split between blocks
  int tiles = 0;          // runs of rows that attend together
  bool decoding = false;  // every sequence has one row
  int sequences = 0;      // if they have slots
  bool candidates = false;
  bool drafting = false;

  auto operator<=>(const Bucket&) const = default;
};

// Offsets in bytes of the lists that follow the StepCounts.
struct StepOffsets {
  size_t rows;       // RowInfo
  size_t singles;    // RowRun; those past the count have no rows
  size_t tiles;      // likewise
  size_t sequences;  // SequenceInfo; likewise
  size_t outputs;    // int
  size_t pages;      // kPools ints

  explicit StepOffsets(const Bucket& bucket);
};

int bucket_size(int count);

// No step within the limits exceeds this in any size, or needs more than `step_capacity` bytes.
Bucket largest_bucket(const Limits& limits);
size_t step_capacity(const Limits& limits);

struct PackedStep {
  Bucket bucket;
  size_t bytes = 0;
};

PackedStep pack_step(const Batch& batch, int candidates, uint8_t* buffer);

}  // namespace onebit::gpu

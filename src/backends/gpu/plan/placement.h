#pragma once

// Assigns every tensor and buffer an offset in one of three device allocations: weights, caches and
// scratch.

#include <map>
#include <vector>

#include "backends/gpu/args/rows.h"
#include "backends/gpu/plan/plan.h"
#include "backends/gpu/plan/tiling.h"
#include "graph/backend.h"

namespace onebit::gpu {

constexpr size_t kAbsent = ~size_t{0};

// A repacked matrix. Its parts (experts or heads) are contiguous, and each starts on a tile
// boundary.
struct PlacedMatrix {
  size_t tiles = 0;
  size_t part_bytes = 0;
  size_t table = 0;  // the offset of an array of pointers to the parts
};

// Where each tensor and buffer is, as a byte offset in its device allocation.
struct Placement {
  MemoryNeeds needs;

  // Offsets in the weights allocation.
  std::map<std::pair<WeightId, int>, PlacedMatrix> matrices;  // by weight and count of parts
  std::vector<size_t> vectors;  // by weight; kAbsent unless some op wants it as floats
  std::vector<size_t> ropes;
  // The cache of streamed experts, if any. Their matrices then get no room of their own, only a
  // table of pointers into this cache.
  size_t expert_cache = kAbsent;

  // Offsets in the caches allocation.
  std::vector<size_t> caches;

  std::vector<size_t> states;

  // Offsets in the scratch allocation.
  std::vector<size_t> values;
  size_t step = 0;
  size_t fp16_inputs = 0;
  size_t factors = 0;
  size_t partials = 0;
  size_t counters = 0;
  size_t rotated_queries = 0;  // for a cache of 4-bit keys
  size_t best = 0;
  size_t finalists = 0;
  size_t groups = 0;  // this and the next three serve batched matmuls
  size_t places = 0;
  size_t inner = 0;
  size_t results = 0;

  const PlacedMatrix& matrix(WeightId weight, int parts = 1) const {
    return matrices.at({weight, parts});
  }
};

Placement place(const Program& program, const std::vector<Stage>& stages, const Limits& limits,
                const Card& card);

size_t packed_bytes(const Matrix& matrix, int parts = 1);
int value_stride(const Value& value);  // in floats
int state_stride(const SlotState& state);
int planes_of(const KvCache& cache);

int widest_logits(const Program& program);

// The largest k for which the device can compute the top-k logits.
int max_candidates(const Program& program);

// Describes `rows` rows of the matrix for the repacking kernel, with their bytes at `data`.
FileRows file_rows(const Matrix& matrix, int64_t rows, const uint8_t* data);

}  // namespace onebit::gpu

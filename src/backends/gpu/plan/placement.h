#pragma once

// Where everything lies in the device's three allocations: weights, caches and scratch.

#include <map>
#include <vector>

#include "backends/gpu/args/rows.h"
#include "backends/gpu/plan/plan.h"
#include "backends/gpu/plan/tiling.h"
#include "graph/backend.h"

namespace onebit::gpu {

constexpr size_t kAbsent = ~size_t{0};

// Each part of a matrix begins a tile, and the parts follow one another.
struct PlacedMatrix {
  size_t tiles = 0;
  size_t part_bytes = 0;
  size_t table = 0;  // of pointers to the parts
};

// Offsets in bytes.
struct Placement {
  MemoryNeeds needs;

  // In the weights.
  std::map<std::pair<WeightId, int>, PlacedMatrix> matrices;  // by weight and count of parts
  std::vector<size_t> vectors;  // by weight; kAbsent unless some op wants it as floats
  std::vector<size_t> ropes;
  size_t expert_cache =
      kAbsent;  // if experts are streamed; their matrices then have only tables of their own

  // In the caches.
  std::vector<size_t> caches;
  size_t stage = kAbsent;  // for 8-bit caches: one cache of halves that all layers share
  std::vector<size_t> states;

  // In the scratch.
  std::vector<size_t> values;
  size_t step = 0;
  size_t halves = 0;
  size_t factors = 0;
  size_t partials = 0;
  size_t counters = 0;
  size_t best = 0;
  size_t finalists = 0;
  size_t groups = 0;  // these four are for jobs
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

// The most candidates that the device can choose for an output.
int max_candidates(const Program& program);

// Rows of the matrix as the repacking kernel takes them, when their bytes are at `data`.
FileRows file_rows(const Matrix& matrix, int64_t rows, const uint8_t* data);

}  // namespace onebit::gpu

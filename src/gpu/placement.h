#pragma once

// Where everything lies in the device's three allocations: weights, caches and scratch.

#include <vector>

#include "gpu/plan.h"
#include "gpu/tiling.h"
#include "graph/backend.h"

namespace onebit::gpu {

constexpr size_t kAbsent = ~size_t{0};

// Offsets in bytes.
struct Placement {
  MemoryNeeds needs;

  // In the weights.
  std::vector<size_t> matrices;  // by weight; kAbsent unless it is a table or a matrix
  std::vector<size_t> vectors;   // by weight, as floats; kAbsent unless it is a norm's weight or a bias
  std::vector<size_t> ropes;

  // In the caches.
  std::vector<size_t> caches;
  size_t stage = kAbsent;  // for 8-bit caches: one cache of halves that all layers share

  // In the scratch.
  std::vector<size_t> values;
  size_t step = 0;
  size_t halves = 0;
  size_t factors = 0;
  size_t partials = 0;
  size_t counters = 0;
  size_t best = 0;
};

Placement place(const Program& program, const std::vector<Stage>& stages, const Limits& limits, const Card& card);

size_t packed_bytes(const Matrix& matrix);
int value_stride(const Value& value);  // in floats

// Rows of the matrix as the repacking kernel takes them, when their bytes are at `data`.
FileRows file_rows(const Matrix& matrix, int64_t rows, const uint8_t* data);

}  // namespace onebit::gpu

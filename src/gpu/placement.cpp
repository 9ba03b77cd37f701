#include "gpu/placement.h"

#include <algorithm>
#include <bit>

#include "base/memory.h"
#include "gpu/step.h"
#include "graph/scratch.h"

namespace onebit::gpu {
namespace {

size_t take(size_t& used, size_t bytes) { return std::exchange(used, used + round_up<size_t>(bytes, 256)); }

void place_weights(const Program& program, Placement& placement) {
  size_t& used = placement.needs.weights;
  placement.matrices.assign(program.weights.size(), kAbsent);
  placement.vectors.assign(program.weights.size(), kAbsent);
  const auto add_matrix = [&](WeightId id) {
    if (placement.matrices[id] == kAbsent)
      placement.matrices[id] = take(used, packed_bytes(program.weights[id]->matrix));
  };
  const auto add_vector = [&](WeightId id) {
    if (id == kNone || placement.vectors[id] != kAbsent) return;
    placement.vectors[id] = take(used, program.weights[id]->matrix.columns * sizeof(float));
  };
  for (const Node& node : program.nodes) {
    if (const auto* embed = std::get_if<Embed>(&node.op)) add_matrix(embed->table);
    if (const auto* norm = std::get_if<Norm>(&node.op)) add_vector(norm->weight);
    if (const auto* linear = std::get_if<Linear>(&node.op)) {
      add_matrix(linear->weight);
      add_vector(linear->bias);
    }
  }
  for (const RopeTable& rope : program.ropes)
    placement.ropes.push_back(take(used, rope.frequencies.size() * sizeof(float)));
}

void place_caches(const Program& program, const Limits& limits, Placement& placement) {
  const bool in_bytes = limits.cache_type == CacheType::kQ8;
  size_t largest = 0;
  for (const PagedCache& cache : program.caches) {
    const size_t groups = static_cast<size_t>(limits.pages) * cache.kv_heads * (kPageTokens / 16);
    const size_t as_halves = groups * 2 * 16 * cache.head_size * sizeof(uint16_t);
    largest = std::max(largest, as_halves);
    placement.caches.push_back(
        take(placement.needs.cache, in_bytes ? groups * byte_group_bytes(cache.head_size) : as_halves));
  }
  if (in_bytes) placement.stage = take(placement.needs.cache, largest);
}

int rows_of(const Value& value, const Bucket& bucket) {
  return value.rows == Rows::kTokens ? bucket.rows : bucket.outputs;
}

void place_values(const Program& program, const std::vector<Stage>& stages, const Limits& limits,
                  Placement& placement) {
  std::vector<Lifetime> lifetimes(program.values.size());
  for (int i = 0; i < std::ssize(stages); ++i) {
    for (const ValueId id : stage_values(stages[i])) {
      const Value& value = program.values[id];
      if (lifetimes[id].bytes == 0) {
        const int rows = std::max(1, value.rows == Rows::kTokens ? limits.rows : limits.outputs);
        lifetimes[id] = {sizeof(float) * rows * value_stride(value), i};
      }
      lifetimes[id].last = i;
    }
  }
  lifetimes[program.logits].last = static_cast<int>(stages.size());
  ScratchPlan plan = plan_scratch(lifetimes);
  placement.values = std::move(plan.offsets);
  placement.needs.scratch = plan.bytes;
}

}  // namespace

size_t packed_bytes(const Matrix& matrix) {
  const Format format = format_of(layout_of(matrix.type));
  const size_t tile_bytes = format.tile_bytes(static_cast<int>(matrix.columns));
  return ceil_div<size_t>(matrix.rows, kTileRows) * tile_bytes + tile_bytes % format.chunk_bytes();
}

int value_stride(const Value& value) { return round_up(value.width, 4); }

FileRows file_rows(const Matrix& matrix, int64_t rows, const uint8_t* data) {
  const TypeInfo& info = type_info(matrix.type);
  return {data,
          matrix.type,
          static_cast<int>(rows),
          static_cast<int>(matrix.columns),
          static_cast<int>(row_bytes(matrix.type, matrix.columns)),
          std::countr_zero(static_cast<unsigned>(info.block_weights)),
          info.block_bytes};
}

Placement place(const Program& program, const std::vector<Stage>& stages, const Limits& limits, const Card& card) {
  Placement placement;
  place_weights(program, placement);
  place_caches(program, limits, placement);
  place_values(program, stages, limits, placement);

  const Bucket largest = largest_bucket(limits);
  size_t halves = 0;
  size_t staging = 0;  // loading passes at least one tile at a time through the scratch
  for (const Node& node : program.nodes) {
    const auto* linear = std::get_if<Linear>(&node.op);
    if (linear == nullptr) continue;
    const Value& in = program.values[linear->in];
    halves =
        std::max(halves, sizeof(uint16_t) * std::max(rows_of(in, largest), 16) * round_up(in.width, kChunkColumns));
  }
  for (const Tensor* weight : program.weights) {
    staging = std::max(staging, kTileRows * row_bytes(weight->matrix.type, weight->matrix.columns));
  }
  size_t& used = placement.needs.scratch;
  placement.step = take(used, step_capacity(limits));
  placement.halves = take(used, halves);
  placement.factors = take(used, sizeof(float) * std::max({16, largest.rows, largest.outputs}));
  placement.partials = take(used, partial_bytes(card));
  placement.counters = take(used, sizeof(int) * std::max(most_split_blocks(card) * kGemmWarps, largest.outputs));
  placement.best = take(used, sizeof(uint64_t) * largest.outputs);
  used = std::max(used, staging);
  return placement;
}

}  // namespace onebit::gpu

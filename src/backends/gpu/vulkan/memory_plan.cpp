#include "backends/gpu/vulkan/memory_plan.h"

#include <algorithm>
#include <numeric>

#include "backends/gpu/plan/placement.h"
#include "backends/gpu/plan/step.h"
#include "backends/gpu/vulkan/saved_state.h"
#include "backends/gpu/vulkan/weights.h"
#include "base/memory.h"

namespace onebit::gpu::vulkan {
namespace {

// The offset wraps if the arena outgrows 32 bits, but such an arena is never allocated.
uint reserve_words(MemoryPlan& plan, uint64_t words) {
  return static_cast<uint>(
      std::exchange(plan.arena_words, plan.arena_words + round_up<uint64_t>(words, 64)));
}

void place_weights(MemoryPlan& plan) {
  const Program& program = plan.program;
  const auto add_matrix = [&](WeightId id, int parts) {
    const Matrix& matrix = program.weights[id]->matrix;
    if (!plan.matrices.contains({id, parts}))
      plan.matrices[{id, parts}] = plan.weights.reserve(parts * part_bytes(matrix, parts));
    plan.codebooks[matrix.type] = 0;
  };
  const uint64_t first_word = plan.arena_words;
  plan.vectors.assign(program.weights.size(), 0);
  for (const Node& node : program.nodes) {
    if (const auto* embed = std::get_if<Embed>(&node.op)) add_matrix(embed->table, 1);
    for (const auto [id, parts] : op_matrices(node.op)) add_matrix(id, parts);
    for (const WeightId id : op_vectors(node.op)) {
      const Matrix& matrix = program.weights[id]->matrix;
      if (plan.vectors[id] == 0)
        plan.vectors[id] = reserve_words(plan, matrix.rows * matrix.columns);
    }
  }
  for (const RopeTable& rope : program.ropes)
    plan.ropes.push_back(reserve_words(plan, rope.frequencies.size()));
  plan.needs.weights = plan.weights.bytes() + 4 * (plan.arena_words - first_word);
  for (auto& [type, at] : plan.codebooks) at = reserve_words(plan, codebook_of(type).size());
}

void place_caches(MemoryPlan& plan) {
  const Limits& limits = plan.limits;
  for (const KvCache& cache : plan.program.caches) {
    const uint64_t pages = cache.window > 0 ? limits.window_pages : limits.pages;
    std::vector<Slot>& slots = plan.planes.emplace_back();
    for (const Plane& plane : planes_of(cache, limits.cache_types))
      slots.push_back(plan.caches.reserve(pages * plane.page_bytes()));
  }
  for (const SlotState& state : plan.program.states)
    plan.states.push_back(plan.caches.reserve(sizeof(float) * limits.slots * state_stride(state)));
  plan.needs.cache = plan.caches.bytes();
}

// Finds the size, in words, of each buffer that the stages share: the most that any needs.
struct SharedSizes {
  const MemoryPlan& plan;
  uint64_t prepared = 0, factors = 0, rotated = 0, inner = 0, results = 0, tiles = 0, partials = 0;

  static void grow(uint64_t& size, uint64_t wanted) { size = std::max(size, wanted); }
  int width(ValueId value) const { return plan.program.values[value].width; }
  const Matrix& matrix(WeightId weight) const { return plan.program.weights[weight]->matrix; }

  uint64_t rows(ValueId value) const {
    return plan.program.values[value].rows == Rows::kTokens ? plan.limits.rows
                                                            : plan.limits.outputs;
  }

  void add_input(uint64_t count, int64_t columns) {
    grow(prepared, count * round_up<int64_t>(columns, kChunk) / 2);
    grow(factors, count);
  }

  void add(const Op& op) {
    if (const auto* linear = std::get_if<Linear>(&op)) {
      add_input(rows(linear->in), width(linear->in));
    } else if (const auto* heads = std::get_if<HeadLinear>(&op)) {
      add_input(rows(heads->in) * heads->heads, width(heads->in) / heads->heads);
    } else if (const auto* experts = std::get_if<Experts>(&op)) {
      const int used = width(experts->routes) / 2;
      const uint64_t jobs = rows(experts->in) * used;
      const auto inner_width = static_cast<int>(matrix(experts->down).columns);
      add_input(rows(experts->in), width(experts->in));
      add_input(jobs, inner_width);
      grow(inner, jobs * value_stride({inner_width}));
      grow(results, jobs * value_stride({std::max(inner_width, width(experts->out))}));
      // Each expert's last tile may be nearly empty, and tiles have room for at least two jobs.
      grow(tiles,
           bucket_size(static_cast<int>(rows(experts->in))) * used / 2 + experts->experts + 1);
    } else if (const auto* attention = std::get_if<Attention>(&op)) {
      constexpr uint64_t kOverreadRows = 64;  // by the last workgroup of flash_attention.comp
      grow(prepared, (rows(attention->queries) + kOverreadRows) * width(attention->queries) / 2);
      grow(partials, static_cast<uint64_t>(plan.traits.cores) * kSplitBlocksPerCore *
                         kMaxBlockQueries *
                         (plan.program.caches[attention->cache].value_size() + 4));
    }
  }

  void add(const MatmulStage& matmul) {
    const ValueId in = matmul.input.in;
    for (const Linear& linear : matmul.linears) {
      const WeightLayout layout = weight_layout(matrix(linear.weight).type);
      if (matmul.input.rotate && layout.is_float())
        grow(rotated, rows(in) * value_stride({width(in)}));
      if (matmul.gated && layout != weight_layout(matrix(matmul.linears[0].weight).type))
        grow(results, rows(in) * value_stride({width(linear.out)}));
    }
  }
};

void place_shared_buffers(MemoryPlan& plan) {
  SharedSizes sizes{plan};
  for (const Node& node : plan.program.nodes) sizes.add(node.op);
  for (const Stage& stage : plan.stages) {
    if (const auto* matmul = std::get_if<MatmulStage>(&stage)) sizes.add(*matmul);
  }
  const int vocabulary = widest_logits(plan.program);
  const uint64_t finalists =
      std::max(argmax_parts(vocabulary), top_k_parts(vocabulary) * max_candidates(plan.program));
  plan.prepared = reserve_words(plan, sizes.prepared);
  plan.factors = reserve_words(plan, sizes.factors);
  plan.rotated = reserve_words(plan, sizes.rotated);
  plan.inner = reserve_words(plan, sizes.inner);
  plan.results = reserve_words(plan, sizes.results);
  plan.tiles = reserve_words(plan, 4 * sizes.tiles);
  plan.order = reserve_words(plan, kMaxExpertTile * sizes.tiles);
  plan.partials = reserve_words(plan, sizes.partials);
  plan.finalists = reserve_words(plan, 2 * finalists * plan.limits.outputs);
}

}  // namespace

Slot Pool::reserve(uint64_t bytes) {
  constexpr uint64_t kBufferBytes = uint64_t{1} << 30;  // which every driver allows
  bytes = round_up<uint64_t>(bytes, 256);
  if (buffer_bytes.empty() || buffer_bytes.back() + bytes > kBufferBytes) buffer_bytes.push_back(0);
  return {buffer_bytes.size() - 1, std::exchange(buffer_bytes.back(), buffer_bytes.back() + bytes)};
}

uint64_t Pool::bytes() const {
  return std::accumulate(buffer_bytes.begin(), buffer_bytes.end(), uint64_t{0});
}

uint64_t part_bytes(const Matrix& matrix, int parts) {
  return ceil_div<uint64_t>(matrix.rows / parts, kTile) * tile_bytes(matrix.type, matrix.columns);
}

int argmax_parts(int vocabulary) { return ceil_div(vocabulary, 2048); }
int top_k_parts(int vocabulary) { return ceil_div<int>(vocabulary, kTopKeys); }

MemoryPlan plan_memory(const Program& program, const Limits& limits, const Traits& traits,
                       bool fuse) {
  MemoryPlan plan{program, limits, traits, plan_stages(part_of(program, false), fuse)};
  plan.main_stages = plan.stages.size();
  if (program.draft_start != kNone)
    std::ranges::move(plan_stages(part_of(program, true), fuse), std::back_inserter(plan.stages));
  plan.arena_words = kStepAt;
  reserve_words(plan, ceil_div<uint64_t>(step_capacity(limits), 4));
  place_weights(plan);
  place_caches(plan);
  place_shared_buffers(plan);
  // The shared placement puts the values first in its scratch, and the step's data after them.
  const Placement shared = place(program, plan.stages, limits, {traits.cores, 64 << 10, 64 << 10});
  const uint first_value = reserve_words(plan, shared.step / 4 + 1);
  for (const size_t offset : shared.values)
    plan.values.push_back(first_value + static_cast<uint>(offset / 4));
  plan.needs.scratch = plan.weights.bytes() + 4 * plan.arena_words - plan.needs.weights;
  return plan;
}

}  // namespace onebit::gpu::vulkan

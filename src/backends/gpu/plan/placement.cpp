#include "backends/gpu/plan/placement.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/kv_transfer.h"
#include "backends/gpu/plan/step.h"
#include "base/memory.h"
#include "graph/scratch.h"

namespace onebit::gpu {
namespace {

// Bump-allocates `bytes` from an allocation of which `used` are taken, and returns the offset.
size_t reserve(uint64_t& used, size_t bytes) {
  return std::exchange(used, used + round_up<size_t>(bytes, 256));
}

size_t part_bytes(const Matrix& matrix, int parts) {
  return ceil_div<size_t>(matrix.rows / parts, kTileRows) *
         format_of(layout_of(matrix.type)).tile_bytes(static_cast<int>(matrix.columns));
}

void place_weights(const Program& program, const std::vector<Stage>& stages, const Limits& limits,
                   Placement& placement) {
  uint64_t& used = placement.needs.weights;
  if (limits.expert_bytes > 0) placement.expert_cache = reserve(used, limits.expert_bytes);
  placement.vectors.assign(program.weights.size(), kAbsent);
  const auto add_matrix = [&](WeightId id, int parts, bool streamed = false) {
    const Matrix& matrix = program.weights[id]->matrix;
    if (placement.matrices.contains({id, parts})) return;
    placement.matrices[{id, parts}] = {
        streamed ? placement.expert_cache : reserve(used, packed_bytes(matrix, parts)),
        part_bytes(matrix, parts), reserve(used, parts * sizeof(void*))};
  };
  const auto add_vector = [&](WeightId id) {
    const Matrix& matrix = program.weights[id]->matrix;
    if (placement.vectors[id] == kAbsent)
      placement.vectors[id] = reserve(used, sizeof(float) * matrix.rows * matrix.columns);
  };
  std::vector<bool> skinny(program.values.size());
  for (const Stage& stage : stages) {
    const auto* net = std::get_if<DeltaNet>(&stage);
    if (const auto* matmul = net != nullptr ? &net->gates : std::get_if<MatmulStage>(&stage)) {
      for (const Linear& linear : matmul->skinny) skinny[linear.out] = true;
    }
  }
  for (const Node& node : program.nodes) {
    if (const auto* embed = std::get_if<Embed>(&node.op)) add_matrix(embed->table, 1);
    for (const WeightId id : op_vectors(node.op)) add_vector(id);
    const bool streamed = limits.expert_bytes > 0 && std::holds_alternative<Experts>(node.op);
    for (const auto [id, parts] : op_matrices(node.op))
      skinny[op_output(node.op)] ? add_vector(id) : add_matrix(id, parts, streamed);
  }
  for (const RopeTable& rope : program.ropes)
    placement.ropes.push_back(reserve(used, rope.frequencies.size() * sizeof(float)));
}

void place_caches(const Program& program, const Limits& limits, Placement& placement) {
  uint64_t& used = placement.needs.cache;

  for (const KvCache& cache : program.caches) {
    const size_t pages = cache.window > 0 ? limits.window_pages : limits.pages;

    placement.caches.push_back(reserve(used, pages * page_bytes(cache, limits.cache_types)));
  }

  for (const SlotState& state : program.states)
    placement.states.push_back(reserve(used, sizeof(float) * limits.slots * state_stride(state)));
}

int rows_of(const Value& value, const Bucket& bucket) {
  return value.rows == Rows::kTokens ? bucket.rows : bucket.outputs;
}

void place_values(const Program& program, const std::vector<Stage>& stages, const Limits& limits,
                  Placement& placement) {
  std::vector<Lifetime> lifetimes(program.values.size());
  for (const Port& input : program.inputs)
    lifetimes[input.value].bytes =
        sizeof(float) * limits.rows * value_stride(program.values[input.value]);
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
  for (const ValueId logits : {program.logits, program.draft_logits}) {
    if (logits != kNone) lifetimes[logits].last = static_cast<int>(stages.size());
  }
  for (const Port& output : program.outputs)
    lifetimes[output.value].last = static_cast<int>(stages.size());
  ScratchPlan plan = plan_scratch(lifetimes);
  placement.values = std::move(plan.offsets);
  placement.needs.scratch = plan.bytes;
}

// Finds the size, in elements, of each buffer that all stages share: the most that any op needs.
struct BufferSizes {
  const Program& program;
  const Card& card;
  Bucket largest;
  size_t rows = 16;  // of FP16 activations
  size_t fp16_inputs = 0;
  size_t jobs = 0;
  size_t inner = 0;
  size_t results = 0;
  size_t counters = 0;
  size_t queries = 0;

  int width(ValueId value) const { return program.values[value].width; }

  void add_fp16_inputs(size_t count, int columns) {
    rows = std::max(rows, count);
    fp16_inputs = std::max(fp16_inputs, count * round_up(columns, kChunkColumns));
  }

  void add_jobs(ValueId in, int per_row, int parts, int columns, int inner_width, int outputs) {
    const int count = rows_of(program.values[in], largest) * per_row;
    const Grouping grouping = group_jobs(card, count, parts);
    const size_t places = static_cast<size_t>(grouping.tiles) * grouping.tile_rows;
    add_fp16_inputs(places, std::max(columns, inner_width));
    jobs = std::max<size_t>(jobs, count);
    inner = std::max(inner, places * value_stride({inner_width}));
    results = std::max(results, places * value_stride({std::max(outputs, inner_width)}));
  }

  void operator()(const Linear& op) {
    add_fp16_inputs(std::max(rows_of(program.values[op.in], largest), 16), width(op.in));
  }

  void operator()(const HeadLinear& op) {
    add_jobs(op.in, op.heads, op.heads, width(op.in) / op.heads, 0, width(op.out) / op.heads);
  }

  void operator()(const Experts& op) {
    const auto inner_width = static_cast<int>(program.weights[op.down]->matrix.columns);
    add_jobs(op.in, width(op.routes) / 2, op.experts, width(op.in), inner_width, width(op.out));
  }

  void operator()(const Attention& op) {
    queries = std::max<size_t>(queries, value_stride(program.values[op.queries]));
  }

  void operator()(const GatedDelta& op) {
    counters = std::max(counters, static_cast<size_t>(largest.sequences) * op.shape.key_heads);
  }

  void operator()(
      const OneOf<Embed, Norm, GatedActivation, Add, Rope, CacheWrite, SelectRows, LayerNorm,
                  Activate, Affine, Gather, Rotate, Route, Convolve, Scan> auto& /*op*/) {}
};

void place_shared_buffers(const Program& program, const Limits& limits, const Card& card,
                          Placement& placement) {
  BufferSizes sizes{program, card, largest_bucket(limits)};
  for (const Node& node : program.nodes) std::visit(sizes, node.op);
  const size_t outputs = sizes.largest.outputs;
  const size_t candidate_blocks = ceil_div(widest_logits(program), kCandidateKeys);
  const size_t split_warps = static_cast<size_t>(max_split_blocks(card)) * kGemmWarps;
  uint64_t& used = placement.needs.scratch;
  placement.step = reserve(used, step_capacity(limits));
  placement.fp16_inputs = reserve(used, sizeof(uint16_t) * sizes.fp16_inputs);
  placement.factors = reserve(used, sizeof(float) * sizes.rows);
  placement.partials = reserve(used, partial_bytes(card));
  placement.counters =
      reserve(used, sizeof(int) * std::max({split_warps, outputs, sizes.counters}));
  if (limits.cache_types.keys == KvCacheType::kQ4)
    placement.rotated_queries = reserve(used, sizeof(float) * limits.rows * sizes.queries);
  placement.best = reserve(used, sizeof(uint64_t) * outputs);
  placement.finalists =
      reserve(used, sizeof(uint64_t) * outputs * candidate_blocks * max_candidates(program));
  placement.groups = reserve(used, sizeof(Group) * sizes.jobs);
  placement.places = reserve(used, sizeof(int) * sizes.jobs);
  placement.inner = reserve(used, sizeof(float) * sizes.inner);
  placement.results = reserve(used, sizeof(float) * sizes.results);
}

}  // namespace

size_t packed_bytes(const Matrix& matrix, int parts) {
  const Format format = format_of(layout_of(matrix.type));
  return parts * part_bytes(matrix, parts) +
         format.tile_bytes(static_cast<int>(matrix.columns)) % format.chunk_bytes();
}

int value_stride(const Value& value) { return round_up(value.width, 4); }

int state_stride(const SlotState& state) { return round_up(state.floats, 4); }
int planes_of(const KvCache& cache) { return cache.latent != 0 ? 1 : 2; }

int widest_logits(const Program& program) {
  const int drafted =
      program.draft_logits != kNone ? program.values[program.draft_logits].width : 0;
  return std::max(program.values[program.logits].width, drafted);
}

int max_candidates(const Program& program) {
  const int vocabulary = widest_logits(program);
  return std::min(
      {kMaxCandidates, vocabulary, kCandidateKeys / ceil_div(vocabulary, kCandidateKeys)});
}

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

Placement place(const Program& program, const std::vector<Stage>& stages, const Limits& limits,
                const Card& card) {
  Placement placement;
  place_weights(program, stages, limits, placement);
  place_caches(program, limits, placement);
  place_values(program, stages, limits, placement);
  place_shared_buffers(program, limits, card, placement);
  // Weights are uploaded through the scratch buffer, so it must hold at least one tile (16 rows).
  for (const auto& [key, placed] : placement.matrices) {
    const Matrix& matrix = program.weights[key.first]->matrix;
    placement.needs.scratch = std::max<uint64_t>(
        placement.needs.scratch, kTileRows * row_bytes(matrix.type, matrix.columns));
  }
  return placement;
}

}  // namespace onebit::gpu

#pragma once

// Fuses a program, and gives every tensor and buffer its place in device memory. Drivers limit the
// size of an allocation, so the weights and the caches each take a pool of buffers. All else is in
// one buffer, the arena: see shaders/args.h.

#include <map>

#include "backends/gpu/plan/plan.h"
#include "backends/gpu/vulkan/shaders/args.h"
#include "backends/gpu/vulkan/traits.h"
#include "graph/backend.h"

namespace onebit::gpu::vulkan {

struct Slot {
  size_t buffer = 0;  // its index in the pool
  uint64_t offset = 0;
};

struct Pool {
  std::vector<uint64_t> buffer_bytes;

  Slot reserve(uint64_t bytes);
  uint64_t bytes() const;
};

// Decode attention has at most this many workgroups for each core, and query heads in each.
constexpr int kSplitBlocksPerCore = 4;
constexpr int kMaxBlockQueries = 8;
// The most jobs in a tile of an expert's matmul.
constexpr int kMaxExpertTile = 64;

struct MemoryPlan {
  const Program& program;
  Limits limits;
  Traits traits;
  std::vector<Stage> stages;  // the model's stages, then those of its draft head
  size_t main_stages = 0;
  MemoryNeeds needs;

  Pool weights;
  std::map<std::pair<WeightId, int>, Slot> matrices;  // by weight and count of parts

  Pool caches;
  std::vector<std::vector<Slot>> planes;  // for each KV cache, its keys and any values
  std::vector<Slot> states;

  // Offsets in the arena, in words.
  uint64_t arena_words = 0;
  std::vector<uint> vectors;  // by weight; 0 unless some op wants it as floats
  std::vector<uint> ropes;
  std::map<Type, uint> codebooks;
  std::vector<uint> values;
  // Each of these serves one stage at a time.
  uint prepared = 0;  // a matmul's int8 or FP16 input, or attention's FP16 queries
  uint factors = 0;
  uint rotated = 0;  // a float matmul's rotated input
  uint inner = 0;    // for each expert's job, its activation
  uint results = 0;  // for each expert's job, its output; or an `up` that could not be fused
  uint tiles = 0;
  uint order = 0;
  uint partials = 0;
  uint finalists = 0;
};

MemoryPlan plan_memory(const Program& program, const Limits& limits, const Traits& traits,
                       bool fuse);

// The bytes of one part (an expert or a head) of a repacked matrix.
uint64_t part_bytes(const Matrix& matrix, int parts);

// The parts into which the first pass of argmax, and that of top-k, cut a row of logits.
int argmax_parts(int vocabulary);
int top_k_parts(int vocabulary);

}  // namespace onebit::gpu::vulkan

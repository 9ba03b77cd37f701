#pragma once

// Internal to the *dispatches.cpp files: the state and helpers that turn stages into dispatches.

#include <cstring>

#include "backends/gpu/vulkan/dispatches.h"
#include "base/memory.h"

namespace onebit::gpu::vulkan {

constexpr int kRowThreads = 256;

// Converts a count or an index for a struct of shaders/args.h.
constexpr uint u(int64_t value) { return static_cast<uint>(value); }

struct Dispatcher {
  const MemoryPlan& plan;
  const Program& program;
  const Traits& traits;
  const Addresses& addresses;
  Bucket bucket;
  StepOffsets offsets;
  int context;
  std::vector<Dispatch> dispatches;

  template <class Args>
  Dispatch& add(Variant variant, std::array<int, 3> grid, const Args& args) {
    static_assert(sizeof args <= kMaxArgBytes);
    Dispatch& dispatch = dispatches.emplace_back(Dispatch{std::move(variant), grid});
    std::memcpy(dispatch.args.data(), &args, sizeof args);
    return dispatch;
  }

  static uint step(size_t offset) { return kStepAt + static_cast<uint>(offset / 4); }

  bool per_token(ValueId value) const { return program.values[value].rows == Rows::kTokens; }
  int rows(ValueId value) const { return per_token(value) ? bucket.rows : bucket.outputs; }
  int width(ValueId value) const { return program.values[value].width; }
  uint stride(ValueId value) const { return value == kNone ? 0 : round_up(width(value), 4); }
  uint at(ValueId value) const { return value == kNone ? 0 : plan.values[value]; }
  uint vector(WeightId weight) const { return weight == kNone ? 0 : plan.vectors[weight]; }
  const Matrix& matrix(WeightId weight) const { return program.weights[weight]->matrix; }

  uint count(ValueId value) const {
    return step(per_token(value) ? offsetof(StepCounts, rows) : offsetof(StepCounts, outputs));
  }

  uint64_t weights(WeightId weight, int parts = 1) const {
    const Slot& slot = plan.matrices.at({weight, parts});
    return addresses.weights[slot.buffer] + slot.offset;
  }

  uint64_t cache(const Slot& slot) const { return addresses.caches[slot.buffer] + slot.offset; }
};

uint activation_of(Activation activation);

// `rows` is an upper bound on the rows, for the grid.
void add_elementwise(Dispatcher& to, int rows, const ElementwiseArgs& args);
// `block` is that of the Hadamard rotation, or 1 for none.
void add_prepare(Dispatcher& to, int rows, uint form, int block, const PrepareArgs& args);

void dispatch(Dispatcher& to, const NormStage& stage);

// In matmul_dispatches.cpp.
void dispatch(Dispatcher& to, const MatmulStage& stage);
void dispatch(Dispatcher& to, const MoeStage& moe);
void dispatch(Dispatcher& to, const HeadLinear& op);

// In attention_dispatches.cpp.
void dispatch(Dispatcher& to, const Rope& op);
void dispatch(Dispatcher& to, const CacheWrite& op);
void dispatch(Dispatcher& to, const Attention& op);
void dispatch(Dispatcher& to, const AttentionStage& stage);

}  // namespace onebit::gpu::vulkan

#pragma once

// Internal to the *launches.cpp files: the state and helpers that turn stages into launches.

#include "backends/gpu/plan/launches.h"

namespace onebit::gpu {

constexpr int kRowThreads = 256;

// Collects the launches for one bucket (a step's rounded-up sizes), and resolves values and weights
// to device addresses.
struct Launcher {
  const LoadedProgram& loaded;
  const Program& program;
  const Placement& placement;
  const Card& card;
  Bucket bucket;
  StepOffsets offsets;
  std::vector<Launch> launches;
  // If not empty, where each value is in place of the scratch buffer.
  std::vector<float*> mailboxes;

  Launcher(const LoadedProgram& its_loaded, const Bucket& its_bucket)
      : loaded(its_loaded),
        program(*loaded.program),
        placement(loaded.placement),
        card(loaded.card),
        bucket(its_bucket),
        offsets(bucket) {}

  template <class Args>
  void add(const Geometry& geometry, const Args& args) {
    launches.emplace_back(geometry, args);
  }

  template <class T>
  T* scratch(size_t offset) const {
    return reinterpret_cast<T*>(loaded.scratch + offset);
  }

  template <class T>
  const T* step(size_t offset) const {
    return scratch<T>(placement.step + offset);
  }

  bool per_token(ValueId value) const { return program.values[value].rows == Rows::kTokens; }
  int rows(ValueId value) const { return per_token(value) ? bucket.rows : bucket.outputs; }
  int width(ValueId value) const { return program.values[value].width; }
  Floats floats(ValueId value) const {
    if (value == kNone) return {};
    return mailboxes.empty() ? loaded.floats(value) : Floats{mailboxes[value], 0};
  }
  const Matrix& matrix(WeightId weight) const { return program.weights[weight]->matrix; }

  const int* count(ValueId value) const {
    return step<int>(per_token(value) ? offsetof(StepCounts, rows) : offsetof(StepCounts, outputs));
  }

  const float* vector(WeightId weight) const {
    return weight == kNone
               ? nullptr
               : reinterpret_cast<const float*>(loaded.weights + placement.vectors[weight]);
  }

  NormWeights norm_weights(const std::optional<Norm>& norm) const {
    return norm ? NormWeights{vector(norm->weight), norm->epsilon} : NormWeights{};
  }
};

Combine combine_of(Activation activation);
Geometry by_columns(Kernel kernel, int rows, int width);

// The smallest block size of at least `wanted` threads that covers whole Hadamard blocks, at four
// columns per thread.
int rotating_threads(const Rotation& rotation, int wanted);

void add_stage(Launcher& to, const Stage& stage);
void add_argmax_and_top_k(Launcher& to);
void launch(Launcher& to, const NormStage& stage);

// In matmul_launches.cpp.
SkinnyArgs skinny_args(const Launcher& to, const MatmulStage& matmul);
void add_skinny(Launcher& to, const MatmulStage& matmul, bool independent);
void launch(Launcher& to, const MatmulStage& matmul);
void launch(Launcher& to, const MoeStage& moe);
void launch(Launcher& to, const HeadLinear& op);
void launch(Launcher& to, const Route& op);

// In state_launches.cpp.
HeadSource head_source(const Launcher& to, const Heads& heads, int rotation = 0);
// The stage's queries, keys, values and KV cache, without its gate and output.
HeadsArgs attention_heads(const Launcher& to, const AttentionStage& attend);
void launch(Launcher& to, const Rope& op);
void launch(Launcher& to, const CacheWrite& op);
void launch(Launcher& to, const Attention& op);
void launch(Launcher& to, const AttentionStage& attend);
void launch(Launcher& to, const Convolve& op);
void launch(Launcher& to, const GatedDelta& op);
void launch(Launcher& to, const DeltaNet& net);
void launch(Launcher& to, const Scan& op);
void launch(Launcher& to, const ScanStage& stage);

}  // namespace onebit::gpu

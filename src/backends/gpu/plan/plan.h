#pragma once

// Kernel fusion: groups a program's ops into stages, each of which becomes one or a few launches.

#include <optional>
#include <variant>
#include <vector>

#include "graph/program.h"

namespace onebit::gpu {

// A matmul's input value, with an optional RMS norm and then Hadamard rotation. Each matmul that
// reads the value applies them itself.
struct MatmulInput {
  ValueId in = kNone;
  std::optional<Norm> norm;
  std::optional<Rotate> rotate;
};

// Up to four matmuls of one input. Two may end in a gated activation, or one in a residual add.
struct MatmulStage {
  MatmulInput input;
  std::vector<Linear> linears;
  std::vector<Linear> skinny;  // FP32 matmuls with few outputs; they skip the rotation
  std::optional<GatedActivation> gated;
  ValueId residual = kNone;
  ValueId sum = kNone;
  bool shares_input = false;  // has both `linears` and `skinny`, whose launches can overlap
};

// The experts of a mixture-of-experts layer, with an optional residual add.
struct MoeStage {
  MatmulInput input;
  Experts experts;
  ValueId residual = kNone;
  ValueId out = kNone;
};

// An RMS norm. It may end in a weight for each column, in a residual add, or in a gated activation
// and a permutation of its groups.
struct NormStage {
  Norm norm;
  ValueId out = kNone;
  ValueId other = kNone;  // the residual or the gate
  std::optional<Activation> activation;
  WeightId order = kNone;
  WeightId column_weights = kNone;
};

// Heads that lie `step` columns apart in a value, from column `first` on.
struct Heads {
  ValueId value = kNone;
  int first = 0;
  int step = 0;
  std::optional<Norm> norm;
};

// A KV cache write and attention, with optional per-head norms and RoPE before them and a sigmoid
// gate after.
struct AttentionStage {
  Heads queries;  // before RoPE, as are the keys
  Heads keys;
  Heads values;
  Heads gate;
  RopeId rope = kNone;
  Attention attention;  // its `out` is the value after the gate
};

// Everything between a gated delta net's input and output projections.
struct DeltaNet {
  Convolve convolve;
  GatedDelta delta;
  NormStage normalise;
  MatmulStage gates;  // the alpha and beta projections, if they are fused in as skinny matmuls
};

// A selective scan that reads x, B and C as slices of other values, with an optional SiLU gate.
struct ScanStage {
  Scan scan;  // its `out` is the value after the gate
  Heads x;
  Heads b;
  Heads c;
  ValueId gate = kNone;
};

using Stage =
    std::variant<Op, MatmulStage, MoeStage, NormStage, AttentionStage, DeltaNet, ScanStage>;

std::vector<Stage> plan_stages(const Program& program, bool fuse);

// The values that the stage reads or writes in memory. The stage has as many rows as the first.
std::vector<ValueId> stage_values(const Stage& stage);

// Whether a matmul kernel can compute activation(gate) * up as its epilogue.
bool can_fuse_gate(Activation activation, const Matrix& gate, const Matrix& up);

bool needs_wide_attention(const KvCache& cache);

}  // namespace onebit::gpu

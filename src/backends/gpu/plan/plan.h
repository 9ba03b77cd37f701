#pragma once

// Groups a program's ops into stages, each of which becomes one or a few launches.

#include <optional>
#include <variant>
#include <vector>

#include "graph/program.h"

namespace onebit::gpu {

// The input of a product: a value [, its norm] [, its rotation]. Each stage that takes it works
// them out for itself.
struct Feed {
  ValueId in = kNone;
  std::optional<Norm> norm;
  std::optional<Rotate> rotate;
};

// Up to four products of one input [, a gated activation of two, or a sum with one]
struct Product {
  Feed feed;
  std::vector<Linear> linears;
  std::vector<Linear> thin;  // of few rows, in floats, and of the feed before its rotation
  std::optional<GatedActivation> gated;
  ValueId residual = kNone;
  ValueId sum = kNone;
  bool shares_input = false;  // with the next launch, which reads it while the linears run
};

// Experts [, a sum]
struct Mixture {
  Feed feed;
  Experts experts;
  ValueId residual = kNone;
  ValueId out = kNone;
};

// A norm [, a sum, or a gated activation [, a reordering of its groups]]
struct Normalise {
  Norm norm;
  ValueId out = kNone;
  ValueId other = kNone;  // the residual or the gate
  std::optional<Activation> activation;
  WeightId order = kNone;
};

// Heads that lie `step` columns apart in a value, from column `first` on.
struct Heads {
  ValueId value = kNone;
  int first = 0;
  int step = 0;
  std::optional<Norm> norm;
};

// [norms of the query and key heads,] [their rotation,] cache write, attention [, a sigmoid gate]
struct Attend {
  Heads queries;  // before the rotation, as are the keys
  Heads keys;
  Heads values;
  Heads gate;
  RopeId rope = kNone;
  Attention attention;  // its output is the gated one
};

struct DeltaNet {
  Convolve convolve;
  GatedDelta delta;
  Normalise normalise;
  Product gates;  // if it has thin products, alpha and beta, whose input the stage before shares
};

using Stage = std::variant<Op, Product, Mixture, Normalise, Attend, DeltaNet>;

std::vector<Stage> plan_stages(const Program& program, bool fuse);

// The values that the stage reads or writes in memory. The first has a row for each that it works
// on.
std::vector<ValueId> stage_values(const Stage& stage);

// Whether a product's kernel can apply the activation to one matrix's result and multiply by the
// other's.
bool gates_in_product(Activation activation, const Matrix& gate, const Matrix& up);

bool needs_wide_attention(const KvCache& cache);

}  // namespace onebit::gpu

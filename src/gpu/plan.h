#pragma once

// Groups a program's ops into stages, each of which becomes one or a few launches.

#include <optional>
#include <variant>
#include <vector>

#include "graph/program.h"

namespace onebit::gpu {

// [norm,] up to three products of one input [, a gated activation of two, or a sum with one]
struct Product {
  std::optional<Norm> norm;
  std::vector<Linear> linears;
  std::optional<GatedActivation> gated;
  ValueId residual = kNone;
  ValueId sum = kNone;

  ValueId in() const { return norm ? norm->in : linears[0].in; }
};

// [norms of the query and key heads,] [their rotation,] cache write, attention
struct Attend {
  ValueId queries = kNone;  // before the norm and the rotation, as are the keys
  ValueId keys = kNone;
  ValueId values = kNone;
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;
  RopeId rope = kNone;
  Attention attention;
};

using Stage = std::variant<Embed, Norm, Product, GatedActivation, Add, Rope, CacheWrite, Attention, Attend, SelectRows>;

std::vector<Stage> plan_stages(const Program& program, bool fuse);

// The values that the stage reads or writes in memory. The first has a row for each that it works on.
std::vector<ValueId> stage_values(const Stage& stage);

}  // namespace onebit::gpu

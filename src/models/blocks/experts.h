#pragma once

// The graph of a mixture-of-experts feed-forward block, as the expert_* keys describe it.

#include "models/blocks/layers.h"

namespace onebit::models {

class MixtureOfExperts {
 public:
  MixtureOfExperts(Layers& layers, Routing defaults = {});

  const int count;
  const int width;  // the width of one expert's feed-forward block
  Routing routing;

  // score() gives the router's logits. run() applies the experts that `routes` chose to `x`.
  ValueId score(ValueId x) { return layers_.linear(x, "ffn_gate_inp", count); }
  ValueId run(ValueId x, ValueId routes, Activation activation = Activation::kSilu);

  // Builds the whole block: the router, then the chosen experts. A nonzero `shared_width` adds a
  // shared expert, which every row uses, times its sigmoid gate if it has one. `factor` multiplies
  // the result.
  ValueId feed_forward(ValueId x, int shared_width = 0, float factor = 1);

 private:
  Layers& layers_;
};

}  // namespace onebit::models

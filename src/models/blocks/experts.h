#pragma once

#include "models/blocks/layers.h"

namespace onebit::models {

// A mixture of experts, as the expert_* keys describe it.
class Mixture {
 public:
  Mixture(Layers& layers, Routing defaults = {});

  const int count;
  const int width;  // within an expert
  Routing routing;

  ValueId score(ValueId x) { return layers_.linear(x, "ffn_gate_inp", count); }
  ValueId run(ValueId x, ValueId routes, Activation activation = Activation::kSilu);

  // Routes and runs. With a `shared_width`, it adds an expert that every row uses, behind its gate
  // if it has one.
  ValueId feed_forward(ValueId x, int shared_width = 0);

 private:
  Layers& layers_;
};

}  // namespace onebit::models

#include "models/blocks/dense.h"

namespace onebit::models {

// ffn_up holds the gate's rows and then its own.
Body phi3(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  dense.use_windows(0);
  const auto feed_forward = [&](ValueId x) {
    const int width = dense.feed_forward_width();
    const std::vector<ValueId> parts = dense.split(x, "ffn_up", {width, width});
    return dense.linear(graph.gated(parts[0], parts[1], Activation::kSilu), "ffn_down",
                        dense.hidden);
  };
  return dense.stack({[&](ValueId x) { return dense.attend(dense.project(x)); }, feed_forward});
}

}  // namespace onebit::models

// Phi-3 and Phi-4.

#include "models/blocks/transformer.h"

namespace onebit::models::phi3 {
namespace {

// ffn_up is fused: the gate's rows come first, then the up projection's.
Body build_phi3(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kHalves);
  layers.use_windows(0);
  const auto feed_forward = [&](ValueId x) {
    const int width = layers.feed_forward_width();
    const std::vector<ValueId> parts = layers.split(x, "ffn_up", {width, width});
    return layers.linear(graph.gated(parts[0], parts[1], Activation::kSilu), "ffn_down",
                         layers.hidden);
  };
  return layers.stack({[&](ValueId x) { return layers.attend(layers.project(x)); }, feed_forward});
}

}  // namespace

Family family() {
  return {{{.name = "phi3",
            .build = build_phi3,
            .summary = "Phi-3, 3.5 and 4. Fused projections, a sliding window and LongRoPE"}},
          classes()};
}

}  // namespace onebit::models::phi3

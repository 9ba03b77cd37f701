// LFM2.

#include "models/blocks/transformer.h"

namespace onebit::models::lfm2 {
namespace {

// A layer with no KV heads has a short convolution between two gates in place of attention.
Body build_lfm2(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kHalves);
  layers.use_windows(0);
  const int hidden = layers.hidden;
  const int taps = model.count("shortconv.l_cache", kMaxTaps);
  const auto mixer = [&](ValueId x) -> Transformer::Mixed {
    if (layers.kv_heads() != 0) return layers.attend(layers.norm_heads(layers.project(x)));
    const std::vector<ValueId> parts =
        layers.split(x, "shortconv.in_proj", {hidden, hidden, hidden});
    const Tensor& weight = layers.tensor("shortconv.conv.weight", {taps, hidden});
    const ValueId mixed =
        graph.convolve(graph.multiply(parts[0], parts[2]), weight,
                       layers.optional("shortconv.conv.bias", {hidden}), Activation::kIdentity);
    return {graph.multiply(parts[1], mixed), "shortconv.out_proj"};
  };
  return layers.stack({.mixer = mixer,
                       .feed_forward = [&](ValueId x) { return layers.feed_forward(x); },
                       .last_norm = "token_embd_norm"});
}

}  // namespace

Family family() {
  return {
      {{.name = "lfm2",
        .build = build_lfm2,
        .summary =
            "LFM2 and 2.5, the dense ones. Gated short convolutions between layers of attention"}},
      classes()};
}

}  // namespace onebit::models::lfm2

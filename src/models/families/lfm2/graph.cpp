// LFM2 and its mixture of experts.

#include "models/blocks/experts.h"
#include "models/blocks/transformer.h"

namespace onebit::models::lfm2 {
namespace {

// A layer with no KV heads has a short convolution between two gates in place of attention.
Body lfm2_stack(Transformer& layers, const std::function<ValueId(ValueId)>& feed_forward) {
  Builder& graph = layers.graph;
  layers.use_rope(RopeTable::Pairing::kHalves);
  layers.use_windows(0);
  const int hidden = layers.hidden;
  const int taps = layers.model.count("shortconv.l_cache", kMaxTaps);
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
  return layers.stack(
      {.mixer = mixer, .feed_forward = feed_forward, .last_norm = "token_embd_norm"});
}

Body build_lfm2(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  return lfm2_stack(layers, [&](ValueId x) { return layers.feed_forward(x); });
}

Body build_lfm2moe(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  MixtureOfExperts experts(layers, {.scoring = Routing::Scoring::kSigmoid});
  const int dense_layers = model.count_or_zero("leading_dense_block_count", 1024);
  return lfm2_stack(layers, [&](ValueId x) {
    return layers.index() < dense_layers ? layers.feed_forward(x) : experts.feed_forward(x);
  });
}

}  // namespace

Family family() {
  return {
      {{.name = "lfm2",
        .build = build_lfm2,
        .summary =
            "LFM2 and 2.5, the dense ones. Gated short convolutions between layers of attention"},
       {.name = "lfm2moe",
        .build = build_lfm2moe,
        .summary = "LFM2-8B-A1B and 24B-A2B. lfm2 with experts after its first layers"}},
      classes()};
}

}  // namespace onebit::models::lfm2

#include "models/blocks/dense.h"

namespace onebit::models {

// A layer with no key heads has a short convolution between two gates in place of attention.
Body lfm2(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  const int hidden = dense.hidden;
  const int taps = model.count("shortconv.l_cache", kMaxTaps);
  const auto mixer = [&](ValueId x) -> Dense::Mixed {
    if (dense.kv_heads() != 0) return dense.attend(dense.norm_heads(dense.project(x)));
    const std::vector<ValueId> parts =
        dense.split(x, "shortconv.in_proj", {hidden, hidden, hidden});
    const Tensor& weight = dense.tensor("shortconv.conv.weight", {taps, hidden});
    const ValueId mixed =
        graph.convolve(graph.multiply(parts[0], parts[2]), weight,
                       dense.optional("shortconv.conv.bias", {hidden}), Activation::kIdentity);
    return {graph.multiply(parts[1], mixed), "shortconv.out_proj"};
  };
  return dense.stack({.mixer = mixer,
                      .feed_forward = [&](ValueId x) { return dense.feed_forward(x); },
                      .last_norm = "token_embd_norm"});
}

}  // namespace onebit::models

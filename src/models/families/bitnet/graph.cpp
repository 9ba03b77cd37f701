#include "models/blocks/dense.h"

namespace onebit::models {
namespace {

// BitNet normalises the input of every matrix, so it has two more norms a layer.
Body with_sub_norms(Reader& model, Builder& graph, Activation activation) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  const auto feed_forward = [&](ValueId x) {
    return dense.linear(dense.norm(dense.gate(x, activation), "ffn_sub_norm"), "ffn_down",
                        dense.hidden);
  };
  return dense.stack(
      {[&](ValueId x) { return dense.norm(dense.attend(dense.project(x)), "attn_sub_norm"); },
       feed_forward});
}

}  // namespace

Body bitnet(Reader& model, Builder& graph) {
  return with_sub_norms(model, graph, Activation::kSilu);
}

// The published file names no activation. SiLU would give plausible, wrong text.
Body bitnet_b158(Reader& model, Builder& graph) {
  return with_sub_norms(model, graph, Activation::kReluSquared);
}

}  // namespace onebit::models

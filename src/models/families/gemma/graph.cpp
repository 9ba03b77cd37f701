#include <cmath>
#include "models/blocks/dense.h"

namespace onebit::models {
namespace {

// Both blocks of a layer have a norm after them as well as before.
Body sandwich(Dense& dense, int layers_of_27b, bool head_norms) {
  Builder& graph = dense.graph;
  // The 27B models scale by a size that is not their heads', and files from other converters do not
  // say so.
  if (dense.count == layers_of_27b && !dense.model.has("attention.scale")) {
    dense.scale = std::sqrt(static_cast<float>(dense.heads) / static_cast<float>(dense.hidden));
  }
  ValueId x = graph.scale(dense.embed(), std::sqrt(static_cast<float>(dense.hidden)));
  dense.each([&] {
    const Dense::Heads heads = dense.project(dense.norm(x, "attn_norm"));
    const ValueId mixed = dense.prune(dense.attend(head_norms ? dense.norm_heads(heads) : heads));
    x = dense.prune(x);
    x = graph.add(
        x, dense.norm(dense.linear(mixed, "attn_output", dense.hidden), "post_attention_norm"));
    x = graph.add(x,
                  dense.norm(dense.feed_forward(dense.norm(x, "ffn_norm"), Activation::kGeluTanh),
                             "post_ffw_norm"));
  });
  return dense.with_head(dense.norm(x, "output_norm"));
}

}  // namespace

Body gemma2(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  dense.use_windows(2, 4096);
  dense.soft_cap = static_cast<float>(model.real("attn_logit_softcapping").value_or(50));
  Body body = sandwich(dense, 46, false);
  body.soft_cap = static_cast<float>(model.real("final_logit_softcapping").value_or(30));
  return body;
}

Body gemma3(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  dense.use_windows(6);
  dense.use_window_rope();
  Body body = sandwich(dense, 62, true);
  body.soft_cap = static_cast<float>(model.real("final_logit_softcapping").value_or(0));
  return body;
}

}  // namespace onebit::models

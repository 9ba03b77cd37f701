// Gemma 2 and Gemma 3.

#include <cmath>

#include "models/blocks/transformer.h"

namespace onebit::models::gemma {
namespace {

// Builds a decoder in which attention and the feed-forward block each have a norm before and after.
// `layers_of_27b` is the layer count that identifies the family's 27B model.
Body sandwich_norm_stack(Transformer& layers, int layers_of_27b, bool head_norms) {
  Builder& graph = layers.graph;
  // The 27B models scale scores by hidden / heads, not by their head size. Files from other
  // converters do not record that.
  if (layers.count == layers_of_27b && !layers.model.has("attention.scale")) {
    layers.scale = std::sqrt(static_cast<float>(layers.heads) / static_cast<float>(layers.hidden));
  }
  ValueId x = graph.scale(layers.embed(), std::sqrt(static_cast<float>(layers.hidden)));
  layers.each([&] {
    const Transformer::Heads heads = layers.project(layers.norm(x, "attn_norm"));
    const ValueId mixed =
        layers.keep_output_rows(layers.attend(head_norms ? layers.norm_heads(heads) : heads));
    x = layers.keep_output_rows(x);
    x = graph.add(
        x, layers.norm(layers.linear(mixed, "attn_output", layers.hidden), "post_attention_norm"));
    x = graph.add(
        x, layers.norm(layers.feed_forward(layers.norm(x, "ffn_norm"), Activation::kGeluTanh),
                       "post_ffw_norm"));
  });
  return layers.with_head(layers.norm(x, "output_norm"));
}

Body build_gemma2(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kHalves);
  layers.use_windows(2, 4096);
  layers.soft_cap = static_cast<float>(model.real("attn_logit_softcapping").value_or(50));
  Body body = sandwich_norm_stack(layers, 46, false);
  body.soft_cap = static_cast<float>(model.real("final_logit_softcapping").value_or(30));
  return body;
}

Body build_gemma3(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kHalves);
  layers.use_windows(6);
  layers.use_window_rope();
  Body body = sandwich_norm_stack(layers, 62, true);
  body.soft_cap = static_cast<float>(model.real("final_logit_softcapping").value_or(0));
  return body;
}

}  // namespace

Family family() {
  return {{{.name = "gemma2",
            .build = build_gemma2,
            .summary = "Gemma 2. Sliding windows, soft caps and post-norms"},
           {.name = "gemma3",
            .build = build_gemma3,
            .summary = "Gemma 3's text model. Sliding-window layers have their own RoPE"}},
          classes()};
}

}  // namespace onebit::models::gemma
